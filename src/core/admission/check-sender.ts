import { AcleError } from '../errors/errors.js';
import { proofHash, type VerifiedProof } from '../identity/proof.js';
import type { Lease } from '../lease/lease.js';
import { checkProof } from './check-proof.js';
import type { Caller } from './check-token.js';
import type { Presented, Trust } from './context.js';

/**
 * The request comes with an unused proof that covers its body and, if there is a lease, is by the
 * lease's key and covers the lease. Returns the thumbprint of the key that was proved.
 */
export async function checkSender(
  caller: Caller,
  { body }: Pick<Presented, 'body'>,
  lease: Lease | undefined,
  trust: Trust,
): Promise<string> {
  const expect = ({ key, claims }: VerifiedProof): void => {
    if (lease && key !== lease.claims.cnf.jkt) {
      throw mismatch('The lease is bound to another key. Use it from the home that asked for it.');
    }
    if (lease && claims.lth !== proofHash(lease.jws)) {
      throw mismatch('The DPoP proof does not cover this lease (lth).');
    }
    if (claims.bdh !== proofHash(body)) {
      throw mismatch("The DPoP proof does not cover this request's body (bdh).");
    }
  };
  if (caller.proof) expect(caller.proof);
  return (caller.proof ?? (await checkProof(caller.credentials, caller.token, trust, expect))).key;
}

function mismatch(why: string): AcleError {
  return new AcleError('sender_mismatch', why);
}
