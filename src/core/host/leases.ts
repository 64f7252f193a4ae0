import { LRUCache } from 'lru-cache';

import { AcleError } from '../errors/errors.js';
import { canonicalJson, type JsonObject, objectOf } from '../json/json.js';
import { LEASE, type Lease } from '../lease/lease.js';
import type { LeaseRequest } from '../lease/request.js';
import { LEASE_METHOD } from '../mcp/acle-meta.js';
import type { Exchange } from '../mcp/conversation.js';
import { paramsFor, statelessProfile, withMeta } from '../mcp/revision.js';
import { failureIn } from '../mcp/rpc-error.js';
import type { Clock } from '../platform/clock.js';
import type { Boundary } from '../policy/boundary.js';
import { type GateLink, ownRequest } from './gate-link.js';

/** A lease is put aside at this share of its life, so that it does not expire on the way. */
const USABLE_SHARE = 0.9;

/** A Host's leases: it asks for them, and keeps those that are good for more than one call. */
export class Leases {
  readonly #reusable = new LRUCache<string, { lease: Lease; until: number }>({ max: 500 });

  constructor(private readonly clock: Clock) {}

  /** Equal for the calls that one lease can serve. `params` are those of `tools/call`. */
  keyOf(link: GateLink, params: JsonObject, boundary: Boundary): string {
    const seat = statelessProfile(params)?.capabilities ?? link.session ?? link.revision ?? null;
    return canonicalJson([seat, boundary]);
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

  /** Asks in the same session or with the same profile as the call, so one instance gets both. */
  async ask(
    request: LeaseRequest,
    params: JsonObject,
    link: GateLink,
    exchange?: Exchange,
  ): Promise<Lease> {
    const profile = statelessProfile(params);
    const asked = profile ? paramsFor(profile, request) : request;
    // The lease is a part of the call's trace.
    const { traceparent, tracestate } = objectOf(params['_meta']);
    const traced = traceparent === undefined ? asked : withMeta(asked, { traceparent, tracestate });
    const message = ownRequest(LEASE_METHOD, traced);
    const { result, error } = await link.request(message, exchange).catch((failure: unknown) => {
      throw failure instanceof AcleError ? failure.with({ ran: false }) : failure;
    });
    if (error) throw failureIn(error);
    const { lease: jws } = result;
    if (typeof jws !== 'string') throw new AcleError('lease_invalid', 'The gate sent no lease.');
    // The gate checks the signature. The Host reads the claims only to know what it is owed.
    return { jws, claims: LEASE.peek(jws) };
  }
}
