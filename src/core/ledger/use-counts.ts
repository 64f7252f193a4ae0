import { AcleError } from '../errors/errors.js';
import type { Clock } from '../platform/clock.js';

/** How many unexpired proofs, and how many used leases, one gate process tracks. */
export const CAPACITY = 1_000_000;

/** This share of the capacity is kept past expiry, since setting the clock back revives them. */
const KEPT_EXPIRED = 0.02;

/** How often each short-lived token was used. It forgets one only once that one has expired. */
export class UseCounts {
  readonly #counts = new Map<string, number>();
  /** Ids by the second at whose start they have all expired. */
  readonly #expiring = new Map<number, { ids: string[]; latest: number }>();
  #sweptAt = 0;
  #forgottenUpTo = -Infinity;

  constructor(
    private readonly what: string,
    private readonly capacity: number,
    private readonly clock: Clock,
  ) {}

  /**
   * Undefined if the count may have been forgotten, as when a request waited past its token's expiry.
   *
   * @throws `limit_exceeded` if the id is new and there is no room for it
   */
  uses(id: string, expiresAt: number): number | undefined {
    this.#sweep();
    const count = this.#counts.get(id);
    if (count !== undefined) return count;
    if (!(expiresAt > this.#forgottenUpTo)) {
      this.checkClock();
      return undefined;
    }
    if (this.#counts.size < this.capacity) return 0;
    const cause = `The gate is tracking ${this.capacity} ${this.what}, which is all that it can.`;
    throw new AcleError('limit_exceeded', `${cause} Try again in a minute.`);
  }

  add(id: string, expiresAt: number): void {
    const count = this.#counts.get(id);
    this.#counts.set(id, (count ?? 0) + 1);
    if (count !== undefined) return;
    const second = Math.floor(expiresAt / 1000) + 1;
    const batch = this.#expiring.get(second) ?? { ids: [], latest: expiresAt };
    batch.ids.push(id);
    batch.latest = Math.max(batch.latest, expiresAt);
    this.#expiring.set(second, batch);
  }

  /** @throws `unreachable` if the clock has gone back to before tokens that were forgotten */
  checkClock(): void {
    const seconds = Math.ceil((this.#forgottenUpTo - this.clock()) / 1000);
    if (seconds <= 0) return;
    const cause = `The gate's clock was set back, so for ${seconds} s it can't tell new ${this.what} from used ones.`;
    throw new AcleError('unreachable', `${cause} Wait that long, or restart the gate.`);
  }

  /** Takes back one {@link add}. */
  release(id: string): void {
    const count = this.#counts.get(id);
    if (count) this.#counts.set(id, count - 1);
  }

  #sweep(): void {
    const now = Math.floor(this.clock() / 1000);
    if (now === this.#sweptAt) return;
    this.#sweptAt = now;
    const kept = Math.floor(this.capacity * KEPT_EXPIRED);
    if (this.#counts.size <= kept) return;
    const expired = [...this.#expiring].filter(([second]) => second <= now);
    let excess = expired.reduce((sum, [, { ids }]) => sum + ids.length, -kept);
    for (const [second, { ids, latest }] of expired.sort(([a], [b]) => a - b)) {
      if (excess <= 0) return;
      excess -= ids.length;
      for (const id of ids) this.#counts.delete(id);
      this.#expiring.delete(second);
      this.#forgottenUpTo = Math.max(this.#forgottenUpTo, latest);
    }
  }
}
