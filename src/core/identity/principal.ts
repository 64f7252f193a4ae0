import { type JsonObject, objectOf, own } from '../json/json.js';
import { pointerSegments } from '../json/pointer.js';

/** Who is calling, as a verified access token states it. */
export interface Principal {
  /** Issuer and subject together. It stays the same when the token is refreshed. */
  readonly id: string;
  readonly issuer: string;
  readonly subject: string;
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
