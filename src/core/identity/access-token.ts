import type { Clock } from '../platform/clock.js';
import type { Principal } from './principal.js';

export interface VerifiedToken {
  readonly principal: Principal;
  /** Milliseconds since the epoch. */
  readonly expiresAt: number;
  /** `cnf.jkt`: the token is good only beside a proof by this key. */
  readonly boundKey?: string;
}

/** The authorization server whose access tokens a gate accepts. */
export interface TokenAuthority {
  readonly issuer: string;
  /** The scopes to advertise to clients. */
  readonly scopes?: readonly string[];
  /**
   * Checks issuer, signature, audience, expiry, subject, client and scope.
   *
   * @throws `token_invalid`, with `details.scope` naming the scopes needed if only they are missing
   */
  verify(token: string): Promise<VerifiedToken>;
}

export interface AccessToken {
  readonly value: string;
  readonly scheme: 'Bearer' | 'DPoP';
}

/** Where a caller gets its access token. */
export interface TokenSource {
  /** Called for every request, so it answers from memory until the token nears its end. */
  token(): Promise<AccessToken>;
  /** The server rejected this token; the next one should be new. */
  discard(value: string): void;
}

export function fixedToken(value: string): TokenSource {
  return { token: () => Promise.resolve({ value, scheme: 'Bearer' }), discard: () => undefined };
}

/** Makes a token when one is first needed, and a new one after `renewAfterMs` or a rejection. */
export function renewedTokens(
  mint: (now: number) => string,
  renewAfterMs: number,
  clock: Clock,
): TokenSource {
  let value = '';
  let renewAt = 0;
  return {
    token: () => {
      const now = clock();
      if (now >= renewAt) [value, renewAt] = [mint(now), now + renewAfterMs];
      return Promise.resolve({ value, scheme: 'Bearer' });
    },
    discard: () => (renewAt = 0),
  };
}

/** The unverified token in an `Authorization` header (RFC 6750 §2.1, RFC 9449 §7.1). */
export function parseAuthorization(header: string | undefined): AccessToken | undefined {
  const [, bearer, value] = /^(?:(Bearer)|DPoP) +(\S+)$/i.exec(header ?? '') ?? [];
  return value === undefined ? undefined : { value, scheme: bearer ? 'Bearer' : 'DPoP' };
}

/** For a receiver that checks no DPoP proof, and so must not accept that scheme. */
export function bearerToken(header: string | undefined): string | undefined {
  const token = parseAuthorization(header);
  return token?.scheme === 'Bearer' ? token.value : undefined;
}
