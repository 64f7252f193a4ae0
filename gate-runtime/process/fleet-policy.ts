import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import { BUILT_IN, type Policy } from '../../src/core/policy/policy.js';

const POLL_MS = 1000;

interface Followed {
  readonly server: string;
  readonly ledger: Ledger;
  readonly policy: () => Policy;
  /** What the policy's file holds now. */
  readonly peek: () => Promise<Policy>;
  readonly reload: () => Promise<boolean>;
}

/**
 * Keeps a replica from serving under a provider policy that the fleet has left behind. It takes
 * the newer one from its own file if that has it, and denies until it does.
 */
export class FleetPolicy {
  readonly #timer = setInterval(
    () => void this.check(true).catch(() => undefined),
    POLL_MS,
  ).unref();
  #behind: { digest: string; error: AcleError } | undefined;
  #catchingUp: Promise<void> | undefined;

  constructor(private readonly followed: Followed) {}

  /** Without `ask` it goes by the last answer, for calls that otherwise need no ledger. */
  async check(ask: boolean): Promise<void> {
    const { policy } = this.followed;
    if (ask && (await this.#isBehind())) {
      await (this.#catchingUp ??= this.#catchUp().finally(() => (this.#catchingUp = undefined)));
    }
    if (this.#behind?.digest === policy().ref.digest) throw this.#behind.error;
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  async #isBehind(): Promise<boolean> {
    const { server, ledger, policy } = this.followed;
    const { ref } = policy();
    if (ref.id === BUILT_IN) return false;
    try {
      await ledger.notePolicy(server, 'provider', ref);
      this.#behind = undefined;
      return false;
    } catch (error) {
      if (asAcleError(error).code !== 'policy_downgrade') throw error;
      const cause = `This replica has version ${ref.version} of the provider policy ${ref.id}`;
      const message = `${cause}, and the fleet a later one. Update the replica's policy file.`;
      this.#behind = { digest: ref.digest, error: new AcleError('policy_downgrade', message) };
      return true;
    }
  }

  async #catchUp(): Promise<void> {
    const { policy, peek, reload } = this.followed;
    const saved = await peek().catch(() => undefined);
    if (saved && saved.ref.version > policy().ref.version) await reload();
  }
}
