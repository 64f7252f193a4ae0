import { type Static, type TSchema, Type } from '@sinclair/typebox';

import { Evidence } from '../attestation/evidence.js';
import { EnrolmentChallenge, EnrolmentRequest } from '../attestation/tpm/enrolment.js';
import { Quote } from '../attestation/tpm/quote.js';
import { AcleError } from '../errors/errors.js';
import type { Json, JsonObject } from '../json/json.js';
import { AnyObject, closed, Shape } from '../json/shape.js';
import { Application } from '../lease/lease.js';

export type ServiceName = 'Verifier' | 'Issuer';

/** One POST route. Server, client and OpenAPI description are all made from this. */
export class ServiceRoute<In extends TSchema = TSchema, Out extends TSchema = TSchema> {
  readonly request: Shape<In>;
  readonly response: Shape<Out>;

  constructor(
    readonly path: string,
    readonly summary: string,
    request: In,
    response: Out,
  ) {
    this.request = new Shape(request);
    this.response = new Shape(response);
  }

  servedBy(serve: (input: Static<In>) => Promise<Static<Out> & JsonObject>): Handler {
    return {
      route: this,
      serve: (input) => {
        if (this.request.matches(input)) return serve(input);
        const cause = `The request is malformed (${this.request.explain(input)}).`;
        throw new AcleError('protocol_mismatch', `${cause} Run one version of acle in every role.`);
      },
    };
  }
}

export interface Handler {
  readonly route: ServiceRoute;
  serve(input: Json): Promise<JsonObject>;
}

/** The body of every answer but a 200. */
export const failureShape = new Shape(
  Type.Object({ code: Type.String(), message: Type.String(), details: Type.Optional(AnyObject) }),
);

export const ISSUE = new ServiceRoute(
  '/v1/lease',
  "Apply for a lease with the caller's access token and an appraisal. The lease is a JWS.",
  Application,
  Type.Object({ lease: Type.String() }),
);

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
