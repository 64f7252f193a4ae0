import { AcleError } from '../errors/errors.js';
import type { KeySet } from '../identity/jws.js';
import { sameJson } from '../json/json.js';
import type { Clock } from '../platform/clock.js';
import type { Policy } from '../policy/load.js';
import { type Appraisal, verifyAppraisal } from './appraisal.js';
import { type Attester, bindingOf, type WorkloadClaims } from './evidence.js';
import type { Verifier } from './verifier.js';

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
