import { LRUCache } from 'lru-cache';

import { AcleError } from '../errors/errors.js';
import {
  parseAuthorization,
  type TokenAuthority,
  type VerifiedToken,
} from '../identity/access-token.js';
import type { Clock } from '../platform/clock.js';
import { checkProof } from './check-sender.js';
import type { Caller, Credentials, Trust } from './context.js';

export async function checkToken(credentials: Credentials, trust: Trust): Promise<Caller> {
  const { scheme, token } = tokenIn(credentials.authorization);
  const { principal, boundKey } = await trust.authority.verify(token);
  if (boundKey === undefined) return { principal, token, credentials, proof: undefined };

  // RFC 9449 §7.2: the token's binding decides whether a proof is needed, not the caller.
  if (scheme !== 'DPoP') {
    const why = 'The access token is bound to a key. Send it with the DPoP scheme and a proof.';
    throw new AcleError('token_invalid', why);
  }
  const proof = await checkProof(credentials, token, trust, (candidate) => {
    if (candidate.key === boundKey) return;
    throw new AcleError('sender_mismatch', 'The access token is bound to another key.');
  });
  return { principal, token, credentials, proof };
}

/** Unverified. @throws `token_invalid` if the header holds none */
export function tokenIn(authorization: string | undefined): { scheme: string; token: string } {
  const sent = parseAuthorization(authorization);
  if (sent) return { scheme: sent.scheme, token: sent.value };
  const advice = 'Get one with "acle token" or "acle login".';
  throw new AcleError('token_invalid', `The request has no access token. ${advice}`);
}

/** How long a token is believed without its authority's keys being consulted again. */
const RECHECK_MS = 60_000;

export function cachedAuthority(authority: TokenAuthority, clock: Clock): TokenAuthority {
  const known = new LRUCache<string, { verified: VerifiedToken; until: number }>({ max: 5000 });
  return {
    issuer: authority.issuer,
    scopes: authority.scopes,
    check: authority.check,
    async verify(token) {
      const entry = known.get(token);
      if (entry && clock() < entry.until) return entry.verified;
      const verified = await authority.verify(token);
      known.set(token, { verified, until: Math.min(verified.expiresAt, clock() + RECHECK_MS) });
      return verified;
    },
  };
}
