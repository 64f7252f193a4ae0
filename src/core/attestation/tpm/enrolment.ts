import { randomBytes } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';

import { digestJson } from '../../json/digest.js';
import { closed, Shape } from '../../json/shape.js';
import { checkEndorsement, type Endorsers } from './certificate.js';
import { makeCredential } from './credential.js';
import { type Enrolment, FORMAT } from './enrolment-file.js';
import { attestationKey, endorsementKey } from './public-area.js';
import { Base64, readQuote, verifyQuote } from './quote.js';
import { refusal } from './wire.js';

/** The first message, from the TPM's machine to the Verifier. */
export const EnrolmentRequest = closed({
  format: Type.Literal(1),
  attestationKey: Base64,
  endorsementKey: Base64,
  certificate: Type.Optional(Base64),
});
export type EnrolmentRequest = Static<typeof EnrolmentRequest>;
const requestShape = new Shape(EnrolmentRequest);

/** The second message, from the Verifier. The third is a quote over {@link answerBinding}. */
export const EnrolmentChallenge = closed({ format: Type.Literal(1), blob: Base64, seed: Base64 });
export type EnrolmentChallenge = Static<typeof EnrolmentChallenge>;
const challengeShape = new Shape(EnrolmentChallenge);

export interface PendingEnrolment {
  readonly challenge: EnrolmentChallenge;
  /** Checks the answer. The PCR values that it quotes become the reference values. */
  finish(answer: unknown): Omit<Enrolment, 'names'>;
}

/** The Verifier's side of an enrolment. It needs no TPM and no TPM tools. */
export function beginEnrolment(
  request: unknown,
  endorsers: Endorsers,
  now: number,
): PendingEnrolment {
  if (!requestShape.matches(request)) {
    throw refusal(`The enrolment request is malformed (${requestShape.explain(request)}).`);
  }
  const key = attestationKey(request.attestationKey);
  const endorsement = endorsementKey(request.endorsementKey);
  const maker = checkEndorsement(endorsement, request.certificate, endorsers, now);
  const secret = randomBytes(32);
  const { blob, seed } = makeCredential(endorsement, key, secret);
  const unproven = 'The answer lacks the secret, so the attestation key may not be in that TPM.';
  return {
    challenge: { format: 1, blob: blob.toString('base64'), seed: seed.toString('base64') },
    finish(answer) {
      const quote = readQuote(answer);
      return {
        format: FORMAT,
        key: request.attestationKey,
        endorsementKey: request.endorsementKey,
        maker,
        enrolledAt: new Date(now).toISOString(),
        pcrs: verifyQuote(quote, key, answerBinding(secret), [], unproven),
        simulated: quote.simulated,
      };
    },
  };
}

export function readChallenge(value: unknown): EnrolmentChallenge {
  if (challengeShape.matches(value)) return value;
  throw refusal(`The enrolment challenge is malformed (${challengeShape.explain(value)}).`);
}

/** One quote shows that the TPM recovered the secret, and what its PCRs hold. */
export function answerBinding(secret: Buffer): string {
  return digestJson({ enrolment: secret.toString('hex') });
}
