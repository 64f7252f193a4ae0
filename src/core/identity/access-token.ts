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
