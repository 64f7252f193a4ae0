import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { randomId } from '../json/digest.js';
import type { Clock } from '../platform/clock.js';
import { quote } from '../text/text.js';
import {
  type Principal,
  principalId,
  renewedTokens,
  type TokenAuthority,
  type TokenSource,
  type VerifiedToken,
} from './access-token.js';
import { keySet, TokenKind } from './jws.js';
import type { PublicKey, SigningKey } from './keys.js';

/*
 * The built-in OAuth authority. It has no endpoint: a token is minted by whoever can read the
 * home's authority key, so being on loopback grants nothing.
 */

/** RFC 9068 §2.2. */
const Claims = Type.Object({
  iss: Type.String(),
  sub: Type.String({ minLength: 1 }),
  aud: Type.String(),
  exp: Type.Number(),
  iat: Type.Number(),
  jti: Type.String(),
  client_id: Type.String(),
  scope: Type.Optional(Type.String()),
  groups: Type.Optional(Type.Array(Type.String())),
  tenant: Type.Optional(Type.String()),
});
const ACCESS_TOKEN = new TokenKind('at+jwt', Claims, 'access token', 'token_invalid');

export const DEFAULT_SUBJECT = 'local';
const RENEWED_LIFETIME_SECONDS = 300;

export interface Grant {
  readonly audience: string;
  readonly subject: string;
  readonly lifetimeSeconds: number;
  readonly scopes?: readonly string[];
  readonly groups?: readonly string[];
  readonly tenant?: string;
}

export function mintToken(grant: Grant, key: SigningKey, now: number): string {
  const iat = Math.floor(now / 1000);
  const claims = {
    iss: issuerOf(key),
    sub: grant.subject,
    aud: grant.audience,
    exp: iat + grant.lifetimeSeconds,
    iat,
    jti: randomId(),
    client_id: 'acle',
    scope: grant.scopes?.join(' '),
    groups: grant.groups && [...grant.groups],
    tenant: grant.tenant,
  };
  return ACCESS_TOKEN.sign(claims, key);
}

/** Short-lived tokens, renewed at half their life. */
export function mintedTokens(
  grant: Omit<Grant, 'lifetimeSeconds'>,
  key: SigningKey,
  clock: Clock,
): TokenSource {
  const lifetimeSeconds = RENEWED_LIFETIME_SECONDS;
  const mint = (now: number): string => mintToken({ ...grant, lifetimeSeconds }, key, now);
  return renewedTokens(mint, lifetimeSeconds * 500, clock);
}

export function builtInAuthority(
  key: PublicKey,
  audiences: readonly string[],
  clock: Clock,
): TokenAuthority {
  const keys = keySet(key);
  const issuer = issuerOf(key);
  const check = (token: string): VerifiedToken => {
    const claims = ACCESS_TOKEN.verify(token, keys);
    if (claims.iss !== issuer) throw refuse('names another issuer');
    if (!audiences.includes(claims.aud)) {
      throw refuse(`is for ${quote(claims.aud)}, and this gate is ${audiences[0] ?? ''}`);
    }
    if (clock() >= claims.exp * 1000) throw refuse('has expired');
    return { principal: principalOf(claims), expiresAt: claims.exp * 1000 };
  };
  return { issuer, verify: (token) => Promise.resolve(token).then(check) };
}

function principalOf(claims: Static<typeof Claims>): Principal {
  return {
    id: principalId(claims.iss, claims.sub),
    issuer: claims.iss,
    subject: claims.sub,
    client: claims.client_id,
    scopes: claims.scope?.split(' ') ?? [],
    groups: claims.groups ?? [],
    tenant: claims.tenant,
  };
}

function issuerOf(key: PublicKey): string {
  return `urn:acle:authority:${key.id}`;
}

function refuse(why: string): AcleError {
  return new AcleError('token_invalid', `The access token ${why}. Get one with "acle token".`);
}
