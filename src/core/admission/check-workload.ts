import { type Appraisal, checkAssurance } from '../attestation/appraisal.js';
import { AcleError, asAcleError } from '../errors/errors.js';
import type { Lease } from '../lease/lease.js';
import type { Boundary } from '../policy/boundary.js';
import type { Instances, Serving, Trust } from './context.js';

/** A restart, a swap or a violation voids a lease at once, whatever the freshness window. */
export function leasedInstance<I extends Serving>(lease: Lease, instances: Instances<I>): I {
  const instance = instances.leased(lease.claims.workload.instance);
  if (instance) return instance;
  throw mismatch('The instance that the lease names has ended, or serves another client');
}

export async function checkWorkload(
  instance: Serving,
  lease: Lease | undefined,
  boundary: Boundary,
  arrivedAt: number,
  trust: Trust,
): Promise<Appraisal> {
  const appraisal = await instance.appraisal(boundary.assurance.freshnessMs, arrivedAt);
  // After the appraisal, which may have taken a while.
  if (!instance.isUnchanged()) throw mismatch('The workload is not the process that was launched');
  if (lease && appraisal.state !== lease.claims.workload.state) {
    throw mismatch("The workload's state is not the one that the lease was issued for");
  }
  checkAssured(appraisal, boundary, trust);
  return appraisal;
}

/** The appraisal is as strong as the boundary demands. A refusal names the rule that demands it. */
export function checkAssured(appraisal: Appraisal, boundary: Boundary, trust: Trust): void {
  try {
    checkAssurance(appraisal, boundary.assurance, trust.policy().ref);
  } catch (error) {
    const { code, message, details } = asAcleError(error);
    const term = details['rule'];
    const rule = term === 'evidence' || term === 'confinement' ? boundary.why?.[term] : undefined;
    throw rule === undefined ? error : new AcleError(code, `${message} Rule: ${rule}.`, { rule });
  }
}

function mismatch(why: string): AcleError {
  return new AcleError('workload_mismatch', `${why}. Ask for a new lease.`);
}
