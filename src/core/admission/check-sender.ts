import { createHash } from 'node:crypto';

import { AcleError } from '../errors/errors.js';
import { proofHash, type VerifiedProof, verifyProof } from '../identity/proof.js';
import type { Lease } from '../lease/lease.js';
import { eachSlice, runInSlices } from '../platform/turn.js';
import type { Caller, Credentials, Presented, Trust } from './context.js';

const SMALL_BYTES = 1024 * 1024;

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
  const bodyHash = body.length > SMALL_BYTES ? await hashInSlices(body) : proofHash(body);
  const expect = ({ key, claims }: VerifiedProof): void => {
    if (lease && (key !== lease.claims.cnf.jkt || lease.claims.host)) {
      throw mismatch('The lease is bound to another key. Use it from the home that asked for it.');
    }
    if (lease && claims.lth !== proofHash(lease.jws)) {
      throw mismatch('The DPoP proof does not cover this lease (lth).');
    }
    if (claims.bdh !== bodyHash) {
      throw mismatch("The DPoP proof does not cover this request's body (bdh).");
    }
  };
  if (caller.proof) expect(caller.proof);
  return (caller.proof ?? (await checkProof(caller.credentials, caller.token, trust, expect))).key;
}

/** Gives what `proofHash` would. */
async function hashInSlices(body: Uint8Array): Promise<string> {
  const hash = createHash('sha256');
  await runInSlices(eachSlice([body], (slice) => hash.update(slice)));
  return hash.digest('base64url');
}

function mismatch(why: string): AcleError {
  return new AcleError('sender_mismatch', why);
}

/** Verifies a request's proof, lets `expect` refuse it, and only then uses it up. */
export async function checkProof(
  { proof: jws, method }: Credentials,
  token: string,
  { urls, clock, proofWindowMs: windowMs, ledger }: Trust,
  expect: (proof: VerifiedProof) => void,
): Promise<VerifiedProof> {
  if (jws === undefined) {
    const advice = 'Call through "acle invoke" or "acle connect", which make one.';
    throw new AcleError('sender_mismatch', `The request has no DPoP proof. ${advice}`);
  }
  const proof = await verifyProof(jws, { method, urls, token, now: clock(), windowMs });
  expect(proof);
  // Keyed on what was verified, since different JWS strings can decode alike.
  const id = `${proof.key}.${proof.claims.jti}`;
  if (!(await ledger.useProof(id, proof.expiresAt, proof.claims.iat * 1000))) {
    const cause =
      'The DPoP proof was used before, or the ledger has lost its data since it was made.';
    throw new AcleError('proof_replayed', `${cause} Make a new one for each request.`);
  }
  return proof;
}
