import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { type KeySet, TokenKind } from '../identity/jws.js';
import { digestBytes, digestJson } from '../json/digest.js';
import { closed, oneOf } from '../json/shape.js';
import {
  type Boundary,
  confinementMeets,
  EvidenceKind,
  evidenceMeets,
  PolicyRef,
} from '../policy/boundary.js';
import { WorkloadClaims } from './evidence.js';

/** The paper's equation 4. */
const Claims = closed({
  format: Type.Literal(1),
  nonce: Type.String(),
  /** When the nonce was issued: the evidence is no older than this. */
  iat: Type.Number(),
  exp: Type.Number(),
  workload: WorkloadClaims,
  evidence: EvidenceKind,
  /** With `tpm` evidence: whether the TPM is a simulator or measured no boot. */
  simulatedTpm: Type.Optional(Type.Boolean()),
  policy: PolicyRef,
  verdict: oneOf(['pass', 'fail']),
  reason: Type.Optional(Type.String()),
});

export const APPRAISAL = new TokenKind(
  'acle-appraisal+jwt',
  Claims,
  'appraisal',
  'workload_mismatch',
);

/** An appraisal that a trusted Verifier signed, with the verdict `pass`. */
export interface Appraisal {
  readonly jws: string;
  readonly digest: string;
  /** Equal for all appraisals of one unchanged instance. */
  readonly state: string;
  readonly claims: Static<typeof Claims>;
}

export function verifyAppraisal(jws: string, verifierKeys: KeySet, now: number): Appraisal {
  const claims = APPRAISAL.verify(jws, verifierKeys);
  if (claims.verdict !== 'pass') {
    const reason = claims.reason ?? 'no reason was given';
    throw new AcleError('assurance_too_low', `The Verifier refused the workload: ${reason}`);
  }
  if (now >= claims.exp * 1000) {
    const advice = "Compare this machine's clock with the Verifier's.";
    throw new AcleError('appraisal_stale', `The appraisal has expired. ${advice}`);
  }
  const state = digestJson({ workload: claims.workload, evidence: claims.evidence });
  return { jws, digest: digestBytes(jws), state, claims };
}

/** The appraisal was made under the policy in force, and is as strong as the call demands. */
export function checkAssurance(
  { claims }: Appraisal,
  needed: Boundary['assurance'],
  policy: PolicyRef,
): void {
  if (claims.policy.digest !== policy.digest) {
    const cause = `The Verifier appraised under provider policy ${describePolicy(claims.policy)}`;
    const advice = 'Give every role the same policy file.';
    throw new AcleError('policy_conflict', `${cause}, not ${describePolicy(policy)}. ${advice}`);
  }
  if (!evidenceMeets(claims.evidence, needed.evidence)) {
    throw tooLow('evidence', needed.evidence, claims.evidence);
  }
  if (needed.evidence === 'tpm' && claims.simulatedTpm && !needed.simulatedTpm) {
    const cause = 'Policy demands evidence "tpm", and this TPM is simulated or measured no boot.';
    const advice =
      'To take it for a test, give each policy that demands it "workload: { simulatedTpm: true }".';
    throw new AcleError('assurance_too_low', `${cause} ${advice}`, { rule: 'evidence' });
  }
  if (!confinementMeets(claims.workload.confinement, needed.confinement)) {
    throw tooLow('confinement', needed.confinement, claims.workload.confinement);
  }
}

export function describePolicy({ id, version, digest }: PolicyRef): string {
  return `${JSON.stringify(id)} version ${version} (${digest.slice(7, 15)})`;
}

function tooLow(what: string, needed: string, actual: string): AcleError {
  const cause = `Policy demands ${what} "${needed}", and this workload has "${actual}".`;
  const advice = 'Run the gate so that it is met ("acle doctor" helps), or lower the demand.';
  return new AcleError('assurance_too_low', `${cause} ${advice}`, { rule: what });
}
