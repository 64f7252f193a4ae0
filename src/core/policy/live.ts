import { messageOf } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import { Mutex } from '../platform/mutex.js';
import type { Policy } from './policy.js';

/** The policy in force in a long-running process. */
export class LivePolicy {
  readonly #mutex = new Mutex();

  /** `load` reads the file and has the ledger note its version, so a downgrade fails it too. */
  static async open(load: () => Promise<Policy>, log: Log): Promise<LivePolicy> {
    return new LivePolicy(await load(), load, log);
  }

  private constructor(
    public current: Policy,
    private readonly load: () => Promise<Policy>,
    private readonly log: Log,
  ) {}

  /** Whether the file was taken. If it wasn't, the log says why and the old policy stays. */
  reload(): Promise<boolean> {
    // One at a time, or a slow read of an older file could finish last.
    return this.#mutex.run(() => this.#replace());
  }

  async #replace(): Promise<boolean> {
    const name = ({ owner, ref }: Policy): string =>
      `The ${owner} policy ${ref.id}, version ${ref.version},`;
    try {
      this.current = await this.load();
      this.log.info(`${name(this.current)} is in force.`);
      return true;
    } catch (error) {
      this.log.warn(`${messageOf(error)} ${name(this.current)} stays in force.`);
      return false;
    }
  }
}
