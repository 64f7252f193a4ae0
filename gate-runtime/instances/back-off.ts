import { LRUCache } from 'lru-cache';

import type { Clock } from '../../src/core/platform/clock.js';

const FIRST_MS = 200;
const LONGEST_MS = 10_000;
const FORGET_MS = 60_000;

/** Slows the relaunch of a server that keeps failing. It delays a call, and never denies one. */
export class BackOff {
  readonly #latest = new LRUCache<string, { delayMs: number; at: number }>({ max: 1000 });

  constructor(private readonly clock: Clock) {}

  fail(key: string): void {
    const at = this.clock();
    const latest = this.#latest.get(key);
    const again = latest !== undefined && at - latest.at < FORGET_MS;
    const delayMs = again ? Math.min(latest.delayMs * 2, LONGEST_MS) : FIRST_MS;
    this.#latest.set(key, { delayMs, at });
  }

  remainingMs(key: string): number {
    const latest = this.#latest.get(key);
    const elapsed = latest ? this.clock() - latest.at : -1;
    return latest && elapsed >= 0 ? Math.max(0, latest.delayMs - elapsed) : 0;
  }
}
