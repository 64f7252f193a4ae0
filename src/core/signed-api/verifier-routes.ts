import { Type } from '@sinclair/typebox';

import { Evidence } from '../attestation/evidence.js';
import { EnrolmentChallenge, EnrolmentRequest } from '../attestation/tpm/enrolment.js';
import { Quote } from '../attestation/tpm/quote.js';
import { closed } from '../json/shape.js';
import { ServiceRoute } from './route.js';

const Text = Type.String();

export const CHALLENGE = new ServiceRoute(
  '/v1/challenge',
  'Get a nonce that is good for one piece of evidence.',
  closed({}),
  Type.Object({ nonce: Text }),
);

export const APPRAISE = new ServiceRoute(
  '/v1/appraise',
  'Have evidence appraised. The appraisal is a JWS.',
  Evidence,
  Type.Object({ appraisal: Text }),
);

export const BEGIN_ENROLMENT = new ServiceRoute(
  '/v1/enrolment/begin',
  "Present a TPM's keys and EK certificate, and get a credential that only it can activate.",
  EnrolmentRequest,
  Type.Object({ session: Text, challenge: EnrolmentChallenge }),
);

export const FINISH_ENROLMENT = new ServiceRoute(
  '/v1/enrolment/finish',
  "Answer with a quote. The enrolment then waits for the Verifier's operator.",
  closed({ session: Text, answer: Quote }),
  Type.Object({ request: Type.String({ pattern: '^[0-9a-f]{32}$' }) }),
);
