import { hash, randomUUID } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';
import { LRUCache } from 'lru-cache';

import { AcleError } from '../errors/errors.js';
import { isObject } from '../json/json.js';
import { quote } from '../text/text.js';
import { TokenKind } from './jws.js';
import { importPublicKey, type PublicKey, type SigningKey } from './keys.js';

/** RFC 9449 §4.2, with two more hashes that tie a proof to one lease and one request body. */
const Claims = Type.Object({
  jti: Type.String({ minLength: 1, maxLength: 128 }),
  htm: Type.String(),
  htu: Type.String(),
  iat: Type.Number(),
  ath: Type.String(),
  lth: Type.Optional(Type.String()),
  bdh: Type.Optional(Type.String()),
  nonce: Type.Optional(Type.String()),
});
const PROOF = new TokenKind('dpop+jwt', Claims, 'DPoP proof', 'sender_mismatch');

export interface ProofSubject {
  readonly method: string;
  readonly url: string;
  readonly token: string;
  readonly lease?: string;
  readonly body?: string | Uint8Array;
  /** For a remote server that demands one. A gate never does. */
  readonly nonce?: string;
  /** Set for a gate in this process, which needs no signature to know who made the proof. */
  readonly staysHere?: boolean | undefined;
}

export function makeProof(subject: ProofSubject, key: SigningKey, now: number): string {
  const { method, url, token, lease, body, nonce } = subject;
  const claims = {
    jti: randomUUID(),
    htm: method,
    htu: withoutQuery(url),
    iat: Math.floor(now / 1000),
    ath: proofHash(token),
    lth: lease === undefined ? undefined : proofHash(lease),
    bdh: body === undefined ? undefined : proofHash(body),
    nonce,
  };
  return PROOF[subject.staysHere ? 'signForSelf' : 'sign'](claims, key, { jwk: key.jwk });
}

export interface VerifiedProof {
  /** The thumbprint of the key that signed it. */
  readonly key: string;
  readonly claims: Static<typeof Claims>;
  /** When it can no longer be accepted, and so how long its id must be remembered. */
  readonly expiresAt: number;
}

export interface ProofExpectation {
  readonly method: string;
  /** The gate's own URLs. Forwarded headers are never consulted. */
  readonly urls: readonly string[];
  readonly token: string;
  readonly now: number;
  /** How far the proof's time may lie from ours, either way. */
  readonly windowMs: number;
}

/** RFC 9449 §4.3. It does not check for a replay, nor the hashes of lease and body. */
export async function verifyProof(jws: string, expected: ProofExpectation): Promise<VerifiedProof> {
  const header = jws.slice(0, jws.indexOf('.'));
  const key = keysByHeader.get(header) ?? (await importHeaderKey(jws, header));
  const claims = PROOF.verifyWith(jws, key);
  if (claims.htm !== expected.method) throw refuse('was made for another HTTP method.');
  if (!expected.urls.includes(claims.htu) && !expected.urls.includes(withoutQuery(claims.htu))) {
    const urls = `${quote(claims.htu)}, and this gate is ${expected.urls[0] ?? ''}`;
    throw refuse(`was made for ${urls}. Behind a proxy, set --public-url.`);
  }
  if (claims.ath !== proofHash(expected.token)) throw refuse('was made for another access token.');
  const madeAt = claims.iat * 1000;
  if (Math.abs(madeAt - expected.now) > expected.windowMs) {
    const times = `${claims.iat}, and the gate's clock says ${Math.floor(expected.now / 1000)}`;
    throw refuse(`is dated ${times}. Correct the clock, or raise limits.proofWindowSeconds.`);
  }
  return { key: key.id, claims, expiresAt: madeAt + expected.windowMs + 1 };
}

export function proofHash(data: string | Uint8Array): string {
  return hash('sha256', data, 'base64url');
}

/** A sender's header never changes, and an entry is made only for a header that passed. */
const keysByHeader = new LRUCache<string, PublicKey>({ max: 2000 });

async function importHeaderKey(jws: string, header: string): Promise<PublicKey> {
  const { jwk } = PROOF.header(jws);
  if (isObject(jwk) && jwk['d'] !== undefined) throw refuse('holds a private key.');
  const key = await importPublicKey(jwk).catch(() => {
    throw refuse('holds no P-256 public key.');
  });
  keysByHeader.set(header, key);
  return key;
}

function withoutQuery(url: string): string {
  const end = url.search(/[?#]/);
  const bare = end < 0 ? url : url.slice(0, end);
  return bare.endsWith('/mcp/') ? bare.slice(0, -1) : bare;
}

function refuse(why: string): AcleError {
  return new AcleError('sender_mismatch', `The DPoP proof ${why}`);
}
