import { createPublicKey, hash, type JsonWebKey, type KeyObject } from 'node:crypto';

import { ALG, Reader, refusal, uint } from './wire.js';

/** TPMA_OBJECT: Part 2, section 8.3. */
const FIXED_TPM = 1 << 1;
const FIXED_PARENT = 1 << 4;
const MADE_INSIDE = 1 << 5;
const RESTRICTED = 1 << 16;
const DECRYPT = 1 << 17;
const SIGN = 1 << 18;

const RESIDENT = FIXED_TPM | FIXED_PARENT | MADE_INSIDE;
const NIST_P256 = 3;

export interface TpmKey {
  /** The TPM's name for the key. It covers the attributes, so an activation vouches for them. */
  readonly name: Buffer;
  /** The name's digest, in hex. */
  readonly id: string;
  readonly publicKey: KeyObject;
}

/** Only a restricted key refuses to sign outside data that looks like a quote. */
export function attestationKey(encoded: string): TpmKey {
  const noun = 'attestation key';
  const { reader, type, attributes, ...naming } = open(encoded, noun);
  if ((attributes & (RESTRICTED | SIGN | DECRYPT)) !== (RESTRICTED | SIGN)) {
    throw refusal(`The ${noun} is not a restricted signing key, so it can sign a forged quote.`);
  }
  if (type !== ALG.ecc || !reader.follows(ALG.null, ALG.ecdsa, ALG.sha256, NIST_P256, ALG.null)) {
    throw refusal(`The ${noun} is not for ECDSA with P-256 and SHA-256.`);
  }
  const x = reader.scalar().toString('base64url');
  const y = reader.scalar().toString('base64url');
  reader.end();
  return { ...naming, publicKey: importKey({ kty: 'EC', crv: 'P-256', x, y }, noun) };
}

/** The TCG EK Credential Profile's template L-1. */
export function endorsementKey(encoded: string): TpmKey {
  const noun = 'endorsement key';
  const { reader, type, attributes, ...naming } = open(encoded, noun);
  const standard =
    type === ALG.rsa &&
    (attributes & (RESTRICTED | SIGN | DECRYPT)) === (RESTRICTED | DECRYPT) &&
    reader.follows(ALG.aes, 128, ALG.cfb, ALG.null, 2048) &&
    [0, 65537].includes(reader.uint(4));
  const modulus = standard ? reader.sized() : undefined;
  if (modulus?.length !== 256) throw refusal(`The ${noun} is not the standard RSA 2048 one.`);
  reader.end();
  const jwk = { kty: 'RSA', e: 'AQAB', n: modulus.toString('base64url') };
  return { ...naming, publicKey: importKey(jwk, noun) };
}

interface Opened extends Omit<TpmKey, 'publicKey'> {
  /** At the key's parameters. */
  readonly reader: Reader;
  readonly type: number;
  readonly attributes: number;
}

/** TPM2B_PUBLIC: Part 2, section 12.2.5. */
function open(encoded: string, noun: string): Opened {
  const outer = new Reader(Buffer.from(encoded, 'base64'), noun);
  const area = outer.sized();
  outer.end();
  const reader = new Reader(area, noun);
  const type = reader.uint(2);
  if (!reader.follows(ALG.sha256)) throw refusal(`The ${noun} is not named with SHA-256.`);
  const attributes = reader.uint(4);
  if ((attributes & RESIDENT) !== RESIDENT) {
    throw refusal(`The ${noun} was not made in its TPM, or can leave it.`);
  }
  reader.sized(); // authPolicy
  const digest = hash('sha256', area, 'buffer');
  const name = Buffer.concat([uint(2, ALG.sha256), digest]);
  return { reader, type, attributes, name, id: digest.toString('hex') };
}

function importKey(key: JsonWebKey, noun: string): KeyObject {
  try {
    return createPublicKey({ key, format: 'jwk' });
  } catch {
    throw refusal(`The ${noun} is not a valid public key.`);
  }
}
