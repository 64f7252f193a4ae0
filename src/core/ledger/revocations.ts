import type { LeaseFacts, Revocation } from './ledger.js';

/** Every revocation that could void a lease. */
export function revocationsFor({ id, subject, workload, instance }: LeaseFacts): Revocation[] {
  return [{ lease: id }, { subject }, { workload }, { workload: instance }];
}

/** Whether one of those, last made at `at`, does. */
export function covers(revocation: Revocation, at: number, lease: LeaseFacts): boolean {
  return 'lease' in revocation || lease.issuedAt <= at;
}
