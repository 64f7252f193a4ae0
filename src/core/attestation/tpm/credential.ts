import { createCipheriv, createHmac, publicEncrypt, randomBytes } from 'node:crypto';

import type { TpmKey } from './public-area.js';
import { sized, uint } from './wire.js';

export interface Credential {
  /** TPM2B_ID_OBJECT */
  readonly blob: Buffer;
  /** TPM2B_ENCRYPTED_SECRET */
  readonly seed: Buffer;
}

/**
 * TPM2_MakeCredential, from "Credential Protection" in Part 1. Only a TPM that holds both keys
 * can recover the secret.
 */
export function makeCredential(endorsement: TpmKey, subject: TpmKey, secret: Buffer): Credential {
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
    blob: sized(Buffer.concat([sized(integrity), identity])),
    seed: sized(publicEncrypt(oaep, seed)),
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
