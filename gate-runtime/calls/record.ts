import type { Admitted } from '../../src/core/admission/admit.js';
import type { Trust } from '../../src/core/admission/context.js';
import { digestBytes } from '../../src/core/json/digest.js';
import type { ReceiptClaims } from '../../src/core/receipt/receipt.js';
import type { Instance } from '../instances/instance.js';

/** What a receipt says of a call's admission, as against what was seen while it ran. */
export function admittedClaims(
  { principal, claim, tool, boundary, lease, appraisal }: Admitted<Instance>,
  trust: Trust,
): Omit<ReceiptClaims, 'request' | 'findings' | 'outcome' | 'audit'> {
  const { name, code, instance, manifest, confinement, isolation, ownFiles, relaxed } =
    appraisal.claims.workload;
  return {
    format: 1,
    iss: trust.urls[0],
    sub: principal.subject,
    jti: claim.call,
    iat: trust.clock() / 1000,
    tool,
    risk: boundary.risk,
    lease: lease && { id: lease.claims.jti, digest: digestBytes(lease.jws) },
    appraisal: appraisal.digest,
    manifest,
    workload: { name, code, instance },
    evidence: appraisal.claims.evidence,
    simulatedTpm: appraisal.claims.simulatedTpm,
    confinement,
    isolation,
    ownFiles,
    relaxed,
    effects: boundary.effects,
  };
}
