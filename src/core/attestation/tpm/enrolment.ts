import { createCipheriv, createHmac, publicEncrypt, randomBytes } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';

import { digestJson } from '../../json/digest.js';
import { closed, Shape } from '../../json/shape.js';
import { checkEndorsement, type Endorsers } from './certificate.js';
import { type Enrolment, FORMAT } from './enrolment-file.js';
import { attestationKey, endorsementKey, type TpmKey } from './public-area.js';
import { Base64, readQuote, verifyQuote } from './quote.js';
import { refusal, sized, uint } from './wire.js';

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
  const unproven = 'The answer lacks the secret, so the attestation key may not be in that TPM.';
  return {
    challenge: makeCredential(endorsement, key, secret),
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

/**
 * TPM2_MakeCredential, from "Credential Protection" in Part 1. Only a TPM that holds both keys
 * can recover the secret.
 */
function makeCredential(endorsement: TpmKey, subject: TpmKey, secret: Buffer): EnrolmentChallenge {
  const seed = randomBytes(32);
  const oaep = { key: endorsement.publicKey, oaepHash: 'sha256', oaepLabel: label('IDENTITY') };
  // The zero IV is the specification's: each seed is used once.
  const key = deriveKey(seed, 'STORAGE', subject.name, 128);
  const cipher = createCipheriv('aes-128-cfb', key, Buffer.alloc(16));
  const identity = Buffer.concat([cipher.update(sized(secret)), cipher.final()]);
  const integrity = createHmac('sha256', deriveKey(seed, 'INTEGRITY', Buffer.alloc(0), 256))
    .update(identity)
    .update(subject.name)
    .digest();
  return {
    format: 1,
    blob: sized(Buffer.concat([sized(integrity), identity])).toString('base64'), // TPM2B_ID_OBJECT
    seed: sized(publicEncrypt(oaep, seed)).toString('base64'), // TPM2B_ENCRYPTED_SECRET
  };
}

/** KDFa, for no more bits than one round gives. */
function deriveKey(seed: Buffer, use: string, context: Buffer, bits: 128 | 256): Buffer {
  const input = Buffer.concat([uint(4, 1), label(use), context, uint(4, bits)]);
  return createHmac('sha256', seed)
    .update(input)
    .digest()
    .subarray(0, bits / 8);
}

function label(text: string): Buffer {
  return Buffer.from(`${text}\0`);
}
