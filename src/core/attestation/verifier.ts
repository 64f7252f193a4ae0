import { LRUCache } from 'lru-cache';

import { AcleError } from '../errors/errors.js';
import type { SigningKey } from '../identity/keys.js';
import { randomId } from '../json/digest.js';
import type { VerifiedManifest } from '../manifest/load.js';
import type { Clock } from '../platform/clock.js';
import type { Policy } from '../policy/load.js';
import { workloadRefusal } from '../policy/settings.js';
import { quote } from '../text/text.js';
import { APPRAISAL } from './appraisal.js';
import {
  bindingOf,
  type Evidence,
  type EvidenceChecker,
  type Verifier,
  type WorkloadClaims,
} from './evidence.js';

const NONCE_LIFETIME_MS = 60_000;
const APPRAISAL_LIFETIME_MS = 300_000;

export interface VerifierOptions {
  readonly key: SigningKey;
  /** The only kinds of evidence that are accepted. */
  readonly checkers: readonly EvidenceChecker[];
  readonly policy: () => Policy;
  /** The manifest as the Verifier read it, if the gate is another process and read its own. */
  readonly signed?: VerifiedManifest;
  readonly clock: Clock;
}

export class LocalVerifier implements Verifier {
  readonly #issuedAt = new LRUCache<string, number>({ max: 10_000 });

  constructor(private readonly options: VerifierOptions) {}

  challenge(): Promise<string> {
    const nonce = randomId();
    this.#issuedAt.set(nonce, this.options.clock());
    return Promise.resolve(nonce);
  }

  async appraise({ kind, nonce, claims, proof }: Evidence): Promise<string> {
    const issuedAt = this.#redeem(nonce);
    const checker = this.options.checkers.find((candidate) => candidate.kind === kind);
    if (checker === undefined) {
      const message = `This Verifier does not accept ${quote(kind, 20)} evidence.`;
      throw new AcleError('assurance_too_low', message);
    }
    const found = await checker.check(proof, bindingOf(nonce, claims));

    // However well the gate is attested, that says nothing of a server that it did not launch.
    const evidence = claims.code === undefined ? 'none' : checker.kind;
    const simulatedTpm = evidence === 'tpm' ? found?.simulatedTpm : undefined;
    const policy = this.options.policy();
    const { code: digest, confinement } = claims;
    const reason =
      this.#departure(claims) ??
      workloadRefusal(policy, { digest, evidence, simulatedTpm, confinement });
    return APPRAISAL.sign(
      {
        format: 1,
        nonce,
        iat: issuedAt / 1000,
        exp: (issuedAt + APPRAISAL_LIFETIME_MS) / 1000,
        workload: claims,
        evidence,
        simulatedTpm,
        policy: policy.ref,
        verdict: reason === undefined ? 'pass' : 'fail',
        reason,
      },
      this.options.key,
    );
  }

  #departure({ name, manifest, code }: WorkloadClaims): string | undefined {
    const { signed } = this.options;
    if (!signed) return undefined;
    if (manifest !== signed.digest || name !== signed.manifest.name) {
      return "It runs under another manifest than the Verifier's. Give both the same --manifest.";
    }
    const departs = code !== undefined && code !== signed.manifest.workload?.digest;
    return departs ? 'Its code is not what the manifest names.' : undefined;
  }

  #redeem(nonce: string): number {
    const issuedAt = this.#issuedAt.get(nonce);
    this.#issuedAt.delete(nonce);
    if (issuedAt === undefined || this.options.clock() - issuedAt > NONCE_LIFETIME_MS) {
      throw new AcleError('appraisal_stale', "The evidence's nonce is unknown, used or too old.");
    }
    return issuedAt;
  }
}
