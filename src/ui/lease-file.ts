import { readUserText } from '../core/config/user-file.js';
import { AcleError, asAcleError } from '../core/errors/errors.js';
import { LEASE, type Lease } from '../core/lease/lease.js';

/** Reads what `lease issue` saved. Only a gate can tell whether the lease is good. */
export async function readLeaseFile(path: string): Promise<Lease> {
  const advice = 'Get one with "acle lease issue".';
  const jws = (await readUserText(path, 'lease', advice)).trim();
  if (jws === '')
    throw new AcleError('input_invalid', `${path} is empty, and should hold a lease. ${advice}`);
  try {
    return { jws, claims: LEASE.peek(jws) };
  } catch (error) {
    throw new AcleError('lease_invalid', `${path}: ${asAcleError(error).message} ${advice}`);
  }
}
