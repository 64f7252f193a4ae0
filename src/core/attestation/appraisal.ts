import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { type KeySet, TokenKind } from '../identity/jws.js';
import { digestBytes, digestJson } from '../json/digest.js';
import { sameJson } from '../json/json.js';
import { closed, oneOf } from '../json/shape.js';
import type { Clock } from '../platform/clock.js';
import {
  type Boundary,
  confinementMeets,
  EvidenceKind,
  evidenceMeets,
  PolicyRef,
} from '../policy/boundary.js';
import type { Policy } from '../policy/load.js';
import { type Attester, bindingOf, type Verifier, WorkloadClaims } from './evidence.js';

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

/** Past this share of the allowed age, a call starts the next appraisal without waiting for it. */
const REFRESH_AHEAD = 0.6;

export interface Attestation {
  readonly attester: Attester;
  readonly verifier: Verifier;
  readonly verifierKeys: KeySet;
  /** An appraisal under another policy is not kept: a separate Verifier may soon catch up. */
  readonly policy?: () => Policy;
  readonly clock: Clock;
}

/** Ages count from just before the nonce was asked for, on the gate's own clock. */
interface Timed {
  readonly askedAt: number;
  readonly appraisal: Appraisal;
}

/** Keeps one instance appraised: a cache, with one request to the Verifier in flight at most. */
export class Appraiser {
  #latest: Timed | undefined;
  #inFlight: Promise<Timed> | undefined;

  constructor(
    private readonly measure: () => WorkloadClaims,
    private readonly attestation: Attestation,
  ) {}

  /**
   * An appraisal no older than `maxAgeMs`. One that was asked for after the request arrived is
   * fresh for that request, so a slow Verifier delays a call and does not deny it.
   */
  async fresh(maxAgeMs: number, arrivedAt: number): Promise<Appraisal> {
    const latest = this.#latest;
    if (latest && this.#isFresh(latest, maxAgeMs, arrivedAt)) {
      const age = this.attestation.clock() - latest.askedAt;
      // Past the allowed age it serves only stragglers, which say nothing of the traffic to come.
      if (age > maxAgeMs * REFRESH_AHEAD && age <= maxAgeMs) {
        // A failure here has emptied the cache, so the next call meets it.
        this.#refresh().catch(() => undefined);
      }
      return latest.appraisal;
    }
    if (this.#inFlight) {
      const joined = await this.#inFlight;
      if (this.#isFresh(joined, maxAgeMs, arrivedAt)) return joined.appraisal;
    }
    return (await this.#refresh()).appraisal;
  }

  /** Of the latest appraisal, if there is one. */
  get ageMs(): number | undefined {
    return this.#latest && this.attestation.clock() - this.#latest.askedAt;
  }

  /** For a change that only a new appraisal reflects, such as a new policy. */
  forget(): void {
    this.#latest = undefined;
  }

  #isFresh({ askedAt, appraisal }: Timed, maxAgeMs: number, arrivedAt: number): boolean {
    const { clock, policy } = this.attestation;
    if (policy && policy().ref.digest !== appraisal.claims.policy.digest) return false;
    const now = clock();
    // A clock that was set back must not make an old appraisal young.
    if (now < askedAt || now >= appraisal.claims.exp * 1000) return false;
    return askedAt > arrivedAt || now - askedAt <= maxAgeMs;
  }

  #refresh(): Promise<Timed> {
    return (this.#inFlight ??= this.#appraise()
      .then(
        (timed) => (this.#latest = timed),
        (error: unknown) => {
          this.forget();
          throw error;
        },
      )
      .finally(() => (this.#inFlight = undefined)));
  }

  async #appraise(): Promise<Timed> {
    const { attester, verifier, verifierKeys, clock } = this.attestation;
    const askedAt = clock();
    const nonce = await verifier.challenge();
    const claims = this.measure();
    const proof = await attester.attest(bindingOf(nonce, claims));
    const jws = await verifier.appraise({ kind: attester.kind, nonce, claims, proof });
    const appraisal = verifyAppraisal(jws, verifierKeys, clock());
    if (appraisal.claims.nonce !== nonce || !sameJson(appraisal.claims.workload, claims)) {
      throw new AcleError('appraisal_stale', 'The Verifier answered with another appraisal.');
    }
    return { askedAt, appraisal };
  }
}
