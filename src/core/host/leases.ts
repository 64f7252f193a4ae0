import { LRUCache } from 'lru-cache';

import { canonicalJson, type JsonObject } from '../json/json.js';
import type { Lease } from '../lease/lease.js';
import { statelessProfile } from '../mcp/revision.js';
import type { Clock } from '../platform/clock.js';
import type { Boundary } from '../policy/boundary.js';
import type { GateLink } from './connection.js';

/** A lease is put aside at this share of its life, so that it does not expire on the way. */
const USABLE_SHARE = 0.9;

/** Keeps a Host's leases that are good for more than one call. */
export class ReusableLeases {
  readonly #reusable = new LRUCache<string, { lease: Lease; until: number }>({ max: 500 });

  constructor(private readonly clock: Clock) {}

  /** Equal for the calls that one lease can serve. `params` are those of `tools/call`. */
  keyOf(link: GateLink, params: JsonObject, boundary: Boundary): string {
    const client = statelessProfile(params)?.capabilities ?? link.session ?? link.revision ?? null;
    return canonicalJson([client, boundary]);
  }

  kept(key: string): Lease | undefined {
    const entry = this.#reusable.get(key);
    return entry && this.clock() < entry.until ? entry.lease : undefined;
  }

  keep(key: string, lease: Lease): void {
    const { boundary, exp, iat } = lease.claims;
    if (boundary.calls === 1 || boundary.exact !== undefined) return;
    // By its length, since the Issuer's clock need not agree with this one.
    this.#reusable.set(key, { lease, until: this.clock() + (exp - iat) * 1000 * USABLE_SHARE });
  }

  drop(key: string, lease: Lease): void {
    if (this.#reusable.peek(key)?.lease === lease) this.#reusable.delete(key);
  }
}
