import { AcleError } from '../errors/errors.js';
import { type VerifiedProof, verifyProof } from '../identity/proof.js';
import type { Credentials, Trust } from './context.js';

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
