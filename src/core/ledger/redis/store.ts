import { AcleError } from '../../errors/errors.js';
import type { Log } from '../../errors/log.js';
import { randomId } from '../../json/digest.js';
import type { Clock } from '../../platform/clock.js';
import { Mutex } from '../../platform/mutex.js';
import type { Home } from '../../storage/home.js';
import { Mirror } from '../mirror.js';
import type { RedisAddress } from './address.js';
import { JOIN, PULL, RAISE } from './epoch-scripts.js';
import { Link, type Script } from './link.js';
import { KEYS } from './prelude.js';

const PAGE = 500;
const PULL_MS = 1000;

/** A word for how a script ended, and then whatever that script gives. */
export type Reply<T> = [status: string, ...values: T[]];

/** Runs scripts within one epoch of Redis's data, and keeps Redis and the disk in step. */
export class Store {
  /** When this process learnt that data was lost, by its own clock. */
  lossSeenAt = -Infinity;
  /** Of the budgets in this gate's policies. A loss closes them for that long. */
  longestWindowMs = 0;
  #epoch = '';
  #serial = 0;
  #spendSerial = 0;
  #joining: Promise<void> | undefined;
  #nextPull: Promise<void> | undefined;
  readonly #mutex = new Mutex();
  #timer: NodeJS.Timeout | undefined;
  #closed = false;
  readonly #keys: readonly string[];

  private constructor(
    private readonly address: RedisAddress,
    private readonly link: Link,
    readonly mirror: Mirror,
    readonly clock: Clock,
    private readonly log: Log,
  ) {
    this.#keys = KEYS.map((key) => this.#key(key));
  }

  static async open(home: Home, address: RedisAddress, clock: Clock, log: Log): Promise<Store> {
    const mirror = await Mirror.open(home, address.name);
    let link: Link | undefined;
    try {
      link = await Link.open(address, `{${address.name}}`, log);
      const store = new Store(address, link, mirror, clock, log);
      await store.#join();
      await store.pull();
      store.#keepUp();
      return store;
    } catch (error) {
      link?.close();
      mirror.close();
      throw error;
    }
  }

  /** One round trip, unless the epoch has changed. `extra` names a last key for the script. */
  async run<T = string>(script: Script, input: object, extra?: string): Promise<Reply<T>> {
    for (let tries = 0; tries < 3; tries += 1) {
      const epoch = this.#epoch;
      const reply = await this.#send<T>(script, { now: this.clock(), ...input, epoch }, extra);
      if (reply[0] !== 'epoch') return reply;
      if (epoch !== this.#epoch) continue;
      await (this.#joining ??= this.#join().finally(() => (this.#joining = undefined)));
    }
    throw this.#refuse('keeps losing its data', 'Check that the URL leads to one primary.');
  }

  /** Copies to disk what any replica has changed. Callers share a pull that has not begun yet. */
  pull(): Promise<void> {
    return (this.#nextPull ??= this.#mutex.run(async () => {
      await Promise.resolve();
      this.#nextPull = undefined;
      await this.#pull();
    }));
  }

  async close(): Promise<void> {
    // The home's next gate may have no --ledger, and then goes by this copy.
    await this.pull().catch(() => undefined);
    this.#closed = true;
    clearTimeout(this.#timer);
    this.link.close();
    await Promise.allSettled([this.#mutex.idle(), this.#joining]);
    this.mirror.close();
  }

  /** An idle replica too must notice a loss, and give back what only its disk holds. */
  #keepUp(): void {
    if (this.#closed) return;
    const again = (): void => this.#keepUp();
    this.#timer = setTimeout(() => void this.pull().then(again, again), PULL_MS).unref();
  }

  async #pull(): Promise<void> {
    while (!this.#closed) {
      const epoch = this.#epoch;
      const input = {
        after: this.#serial,
        afterSpend: this.#spendSerial,
        limit: PAGE,
        window: this.longestWindowMs,
      };
      const [, changes = [], spends = []] = await this.run<[string, string, string][]>(PULL, input);
      if (epoch !== this.#epoch) continue;
      await this.mirror.put(changes.map(([, field, value]) => [field, Number(value)]));
      await this.mirror.putSpends(
        spends.map(([, field, parts]) => [field, parts]),
        this.clock(),
      );
      if (epoch !== this.#epoch) continue;
      this.#serial = Number(changes.at(-1)?.[0] ?? this.#serial);
      this.#spendSerial = Number(spends.at(-1)?.[0] ?? this.#spendSerial);
      if (changes.length < PAGE && spends.length < PAGE) return;
    }
  }

  /** The epoch counts as joined only once the disk's rows are back, so no call sees less. */
  async #join(): Promise<void> {
    const { emptyIsLost, wait } = this.address;
    const known = this.mirror.epoch;
    const input = { known, fresh: randomId(), emptyIsLost, waits: wait > 0, now: this.clock() };
    const [status, epoch = '', lostAt] = await this.#send<string>(JOIN, input);
    if (status === 'evicts') {
      throw this.#refuse('may evict what was spent', 'Set its maxmemory-policy to noeviction.');
    }
    if (status === 'format') throw this.#refuse('was written by a newer acle', 'Upgrade acle.');
    if (epoch !== known) {
      for (let rows = this.mirror.page('', PAGE); rows.length > 0;) {
        if ((await this.#send(RAISE, { epoch, rows }))[0] !== 'ok') return;
        rows = this.mirror.page(rows.at(-1)?.[0] ?? '', PAGE);
      }
      this.mirror.epoch = epoch;
    }
    if (epoch === this.#epoch) return;
    if (lostAt && (this.#epoch !== '' || epoch !== known)) this.#warnOfLoss(Number(lostAt));
    if (this.#epoch !== '') this.lossSeenAt = this.clock();
    [this.#epoch, this.#serial, this.#spendSerial] = [epoch, 0, 0];
  }

  #warnOfLoss(at: number): void {
    const cause = `The ledger at ${this.address.shown} lost its data (${new Date(at).toISOString()}).`;
    const effect = 'Budgets count as spent for their window, unless "acle ledger reset" is run.';
    this.log.warn(`${cause} ${effect}`);
  }

  async #send<T>(script: Script, input: object, extra?: string): Promise<Reply<T>> {
    const keys = extra === undefined ? this.#keys : [...this.#keys, this.#key(extra)];
    return (await this.link.run(script, keys, JSON.stringify(input))) as Reply<T>;
  }

  #key(name: string): string {
    return `{${this.address.name}}:${name}`;
  }

  #refuse(why: string, advice: string): AcleError {
    return new AcleError('unreachable', `The ledger at ${this.address.shown} ${why}. ${advice}`);
  }
}
