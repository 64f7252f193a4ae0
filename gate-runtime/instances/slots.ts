import { LRUCache } from 'lru-cache';

import { AcleError } from '../../src/core/errors/errors.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import type { Clock } from '../../src/core/platform/clock.js';
import type { Instance, InstanceClient } from './instance.js';

/** An instance's place in the pool. */
export interface Slot {
  readonly instance: Instance;
  readonly started: Promise<Instance>;
  /** What it was launched for: profile, owner and permissions. */
  readonly fit: string;
  /** A spare has served nobody, so any principal may take it. A reserved one serves one call. */
  state: 'spare' | 'kept' | 'reserved';
  principal: string;
  usedAt: number;
  /** Until when a lease that names it may still be presented. */
  leasedUntil: number;
}

/** The instances that run, held to `limits.instances` and `limits.idleSeconds`. */
export class Slots<S extends Slot> {
  readonly #byId = new Map<string, S>();
  readonly #leaving = new Set<Promise<unknown>>();
  /** When the latest two principals asked for an instance. */
  readonly #askedAt = new LRUCache<string, number>({ max: 2 });

  constructor(
    private readonly limits: Limits,
    private readonly clock: Clock,
  ) {}

  get hasRoom(): boolean {
    return this.#byId.size < this.limits.instances;
  }

  get(id: string): S | undefined {
    return this.#byId.get(id);
  }

  /** Oldest first. */
  all(): S[] {
    return [...this.#byId.values()];
  }

  add(slot: S): void {
    this.#byId.set(slot.instance.id, slot);
    void slot.instance.ended.then(({ code, details }) => {
      const { instance } = slot;
      if (details['limit'] === 'silenceSeconds') this.#evict(slot, 'silenceSeconds', 'It hung');
      else if (code === 'server_failed' && this.#byId.has(instance.id))
        instance.clients.forEach((it) => it.noteCrash(instance));
      this.stop(slot, 'It has ended.');
    });
  }

  /** No request gets the instance from now on. It is stopped once `after` has settled. */
  stop(
    { instance, started }: S,
    why: string,
    after?: Promise<unknown>,
    limit?: keyof Limits,
  ): void {
    if (!this.#byId.delete(instance.id)) return;
    const reason = new AcleError(
      'unreachable',
      `The instance was stopped. ${why}`,
      limit && { limit },
    );
    const end = (): Promise<void> => instance.end(reason, 'stop');
    const left = Promise.allSettled([after ? after.then(end) : end(), started]);
    this.#leaving.add(left);
    void left.then(() => this.#leaving.delete(left));
  }

  /**
   * Before a principal gets one more instance. While others use the server, the last place that is
   * not busy is kept from a principal who keeps over half of them busy.
   *
   * @throws `limit_exceeded`
   */
  checkShare(principal: string): void {
    const [now, { instances, idleSeconds }] = [this.clock(), this.limits];
    this.#askedAt.set(principal, now);
    const isShared =
      [...this.#askedAt].some(([who, at]) => who !== principal && now - at < idleSeconds * 1000) ||
      this.all().some((slot) => slot.state === 'kept' && slot.principal !== principal);
    const busy = this.all().filter((slot) => slot.state !== 'spare' && !this.#isIdle(slot));
    const held = busy.filter((slot) => slot.principal === principal).length;
    if (!isShared || busy.length < instances - 1 || 2 * held <= instances) return;
    const why = `This caller keeps ${held} of the ${instances} instances busy, and the last is for others.`;
    throw new AcleError('limit_exceeded', `${why} Try again, or raise limits.instances.`);
  }

  /**
   * Stops the instance that will be missed least. One that holds a connected client's state goes
   * only after `limits.idleSeconds`, or if its principal is the newcomer or has over one more.
   *
   * @throws `limit_exceeded` if all are in use
   */
  makeRoom(newcomer: string): void {
    const slots = this.all().sort((a, b) => a.usedAt - b.usedAt);
    const idle = slots.filter((slot) => this.#isIdle(slot));
    const count = (who: string): number =>
      slots.filter(({ principal }) => principal === who).length;
    const least =
      slots.find(({ state }) => state === 'spare') ??
      idle.find((slot) => !this.#isAwaited(slot) && callersOf(slot).length === 0) ??
      idle.find((slot) => !this.#isAwaited(slot)) ??
      idle.find(
        (slot) => this.#isUnused(slot) || !callersOf(slot).some((it) => it.isListening()),
      ) ??
      idle.find(({ principal }) => count(principal) > count(newcomer) + 1) ??
      idle.find(({ principal }) => principal === newcomer);
    if (least === undefined) {
      const why = `All ${this.limits.instances} instances are in use.`;
      throw new AcleError('limit_exceeded', `${why} Try again, or raise limits.instances.`);
    }
    this.#evict(least, 'instances', 'It made room for another');
  }

  /** Stops what has been idle too long, and what was reserved for a lease that has expired. */
  sweep(): void {
    const now = this.clock();
    for (const slot of this.all()) {
      if (slot.instance.uses > 0) slot.usedAt = now;
      const isDue = slot.state === 'reserved' || (this.#isUnused(slot) && !this.#isAwaited(slot));
      if (isDue && this.#isIdle(slot)) this.#evict(slot, 'idleSeconds', 'It was idle');
    }
  }

  /** Settles when every process has gone, also of the instances that were leaving already. */
  async close(): Promise<void> {
    for (const slot of this.all()) this.stop(slot, 'The gate stopped.');
    await Promise.all(this.#leaving);
  }

  #evict(slot: S, limit: keyof Limits, why: string): void {
    const cause = `${why} (limits.${limit}).`;
    const effect =
      'What it kept in memory is gone, and this call did not run. Call again to start afresh.';
    const message = `The server's instance was stopped since this session's last call. ${cause} ${effect}`;
    for (const client of slot.instance.clients) {
      if (limit === 'silenceSeconds' && client.sawFailure) continue;
      client.lose(slot.instance, new AcleError('limit_exceeded', message, { ran: false }));
    }
    this.stop(slot, cause, undefined, limit);
  }

  #isUnused({ usedAt }: S): boolean {
    return this.clock() - usedAt > this.limits.idleSeconds * 1000;
  }

  #isIdle({ instance, state, leasedUntil }: S): boolean {
    const isReserved = state === 'reserved' && leasedUntil > this.clock();
    return instance.isReady && instance.uses === 0 && !isReserved;
  }

  /** A server may keep state in memory for a client that is still connected. */
  #isAwaited({ instance, leasedUntil }: S): boolean {
    return leasedUntil > this.clock() || [...instance.clients].some((it) => it.isListening());
  }
}

function callersOf({ instance }: Slot): InstanceClient[] {
  return [...instance.clients].filter((client) => client.hasCalled(instance));
}
