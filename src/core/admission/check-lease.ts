import { LRUCache } from 'lru-cache';

import { describePolicy } from '../attestation/appraisal.js';
import { AcleError, type ErrorCode } from '../errors/errors.js';
import type { Principal } from '../identity/access-token.js';
import type { KeySet } from '../identity/jws.js';
import { LEASE, type Lease, ISSUER_PREFIX } from '../lease/lease.js';
import type { LeaseFacts } from '../ledger/ledger.js';
import { quote } from '../text/text.js';
import type { Trust } from './context.js';

export async function checkLease(jws: string, principal: Principal, trust: Trust): Promise<Lease> {
  const lease = verifyLease(jws, trust.issuerKeys);
  const { aud, exp, sub, sub_iss: subjectIssuer } = lease.claims;
  if (aud !== trust.urls[0]) throw refuse('lease_invalid', `is for another gate, ${quote(aud)}`);
  if (trust.clock() >= exp * 1000) throw refuse('lease_expired', 'has expired');
  if (sub !== principal.subject || subjectIssuer !== principal.issuer) {
    throw refuse('lease_invalid', "is for another subject than the access token's");
  }
  await checkStanding(lease, principal, trust);
  return lease;
}

/** What can change after issuance: both policies are still the lease's, and it is not revoked. */
export async function checkStanding(
  { claims }: Lease,
  principal: Principal,
  { policy, ledger, signed }: Trust,
): Promise<void> {
  const { provider, host } = claims.policies;
  if (provider.digest !== policy().ref.digest) {
    const policies = `${describePolicy(provider)}, not ${describePolicy(policy().ref)}`;
    throw refuse('lease_invalid', `was issued under provider policy ${policies}`);
  }
  const server = signed.manifest.name;
  await ledger.notePolicy(server, principal.id, host);
  const revocation = await ledger.revocationOf(server, leaseFacts(claims));
  if (revocation) throw refuse('lease_revoked', `was revoked by ${Object.keys(revocation).join()}`);
}

/** What a revocation can name of a lease. */
export function leaseFacts({ jti, sub, workload, iat }: Lease['claims']): LeaseFacts {
  const { code = '', instance } = workload;
  return { id: jti, subject: sub, workload: code, instance, issuedAt: Math.round(iat * 1000) };
}

export function checkSameLease(presented: string | undefined, admitted: Lease): void {
  if (presented === admitted.jws) return;
  const code = presented === undefined ? 'lease_required' : 'lease_invalid';
  throw new AcleError(code, 'A call goes on only under the lease that it began with.');
}

/** Reusable leases whose signature was checked, for each set of keys. */
const verified = new WeakMap<KeySet, LRUCache<string, Lease>>();

function verifyLease(jws: string, issuerKeys: KeySet): Lease {
  const cache = verified.get(issuerKeys) ?? new LRUCache<string, Lease>({ max: 500 });
  verified.set(issuerKeys, cache);
  const known = cache.get(jws);
  // A separate Issuer's key can be unpinned while the gate runs.
  if (known && issuerKeys.get(known.claims.iss.slice(ISSUER_PREFIX.length))) return known;

  const lease = { jws, claims: LEASE.verify(jws, issuerKeys) };
  const { kid } = LEASE.header(jws);
  if (typeof kid !== 'string' || lease.claims.iss !== ISSUER_PREFIX + kid) {
    throw refuse('lease_invalid', 'names an unknown Issuer');
  }
  if (lease.claims.boundary.calls > 1) cache.set(jws, lease);
  return lease;
}

function refuse(code: ErrorCode, why: string): AcleError {
  return new AcleError(code, `The lease ${why}. Ask for a new one.`);
}
