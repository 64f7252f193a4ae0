import {
  type JsonObject,
  objectOf,
  own,
  pointerSegments,
  stringsOf,
  textOf,
} from '../json/json.js';
import { tryParseJson } from '../json/parse-json.js';
import type { Clock } from '../platform/clock.js';

/** Who is calling, as a verified access token states it. */
export interface Principal {
  /** Issuer and subject together. It stays the same when the token is refreshed. */
  readonly id: string;
  readonly issuer: string;
  readonly subject: string;
  /** For people to read. Nothing is decided by it. */
  readonly name?: string;
  readonly client?: string;
  readonly scopes: readonly string[];
  readonly groups: readonly string[];
  /** The token says that its groups were left out, so the caller may be in any. */
  readonly groupsUnknown?: boolean;
  readonly tenant?: string;
}

export function principalId(issuer: string, subject: string): string {
  return JSON.stringify([issuer, subject]);
}

/**
 * Whether a token says that the claim with its groups was left out. OpenID Connect Core 5.6.2 lists
 * such a claim in `_claim_names`. Entra does that above 200 groups, or sends one of the other marks.
 */
export function leavesOutGroups(claims: JsonObject, groupsClaim = 'groups'): boolean {
  const name = groupsClaim.startsWith('/') ? (pointerSegments(groupsClaim)[0] ?? '') : groupsClaim;
  if (own(objectOf(claims['_claim_names']), name) !== undefined) return true;
  const marked = claims['hasgroups'] === true || claims['hasgroups'] === 'true';
  return name === 'groups' && (marked || 'groups:src1' in claims);
}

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
  /** For a readiness check. @throws `unreachable` if no token could be checked now */
  readonly check?: () => Promise<void>;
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
  /** This token lacks a scope. True if the user has since logged in again, and there is another. */
  isReplaced?(value: string): Promise<boolean>;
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

/**
 * Whom a Host's own token says it is, for the conditions of Host policy. Nothing is verified, and
 * nothing needs to be: that policy binds only this Host, and the gate reads the token for itself.
 */
export function claimedPrincipal(token: string): Principal {
  const claims = objectOf(tryParseJson(Buffer.from(token.split('.')[1] ?? '', 'base64url')));
  const { scope, scp, groups, tenant, tid } = claims;
  const [issuer = '', subject = ''] = [textOf(claims, 'iss'), textOf(claims, 'sub')];
  return {
    id: principalId(issuer, subject),
    issuer,
    subject,
    scopes: stringsOf([scope ?? scp].flat()).flatMap((words) => words.split(' ')),
    groups: stringsOf([groups].flat()),
    groupsUnknown: leavesOutGroups(claims) || undefined,
    tenant: stringsOf([tenant ?? tid])[0],
  };
}
