import { randomBytes } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Server } from 'node:https';
import { networkInterfaces } from 'node:os';

import { LRUCache } from 'lru-cache';

import { asAcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { listen, parseListenAddress } from '../../src/core/http/listen.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import { digestJson, randomId } from '../../src/core/json/digest.js';
import type { RedisLedger } from '../../src/core/ledger/redis/ledger.js';
import { Limits } from '../../src/core/mcp/limits.js';
import { printable } from '../../src/core/text/text.js';
import { FleetApprovals } from './approvals.js';
import { type Forwarded, Hop, hopServer } from './hop.js';
import { FleetKeys } from './keys.js';
import { type FleetMember, type Local, type OpenCall, type Routed, Router } from './router.js';

const ANNOUNCE_MS = 1000;
const LISTED_MS = 30_000;

/** One gate process as a member of a fleet. Its id is new at each start, like all that it owns. */
export class Replica implements FleetMember {
  readonly id = randomBytes(8).toString('hex');
  readonly approvals: FleetApprovals;
  readonly keys: FleetKeys;
  readonly #server: Server;
  readonly #forwarded = new WeakSet<IncomingMessage>();
  readonly #hops = new LRUCache<string, Hop>({ max: 1000, dispose: (hop) => hop.retire() });
  readonly #warnedOf = new LRUCache<string, true>({ max: 1000 });
  #leaving = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly boards: Pick<RedisLedger, 'approvals' | 'replicas'>,
    key: SigningKey,
    private readonly log: Log,
  ) {
    this.keys = new FleetKeys(key, Date.now);
    this.approvals = new FleetApprovals(boards.approvals, this.keys);
    this.#server = hopServer(this.keys, this.id);
  }

  /** Listens for the other replicas, and tells them where. */
  async join(
    address: string,
    handle: (request: IncomingMessage, out: ServerResponse) => void,
  ): Promise<void> {
    this.#server.on('request', (request, out) => {
      this.#forwarded.add(request);
      handle(request, out);
    });
    const bound = await listen(this.#server, parseListenAddress(address), '--peer-listen');
    const url = `https://${bound.replace(/^(0\.0\.0\.0|\[::\])(?=:)/, outwardAddress)}`;
    const announce = (): Promise<void> => this.boards.replicas.announce(this.id, url, LISTED_MS);
    await announce();
    // The ledger itself reports an outage.
    this.#timer = setInterval(() => void announce().catch(() => undefined), ANNOUNCE_MS).unref();
  }

  router(target: () => Routed, limits: Limits, local: Local): Router {
    return new Router(this, target, limits, local);
  }

  /** From now on it takes from the others only what its open calls need. */
  leave(): void {
    this.#leaving = true;
  }

  get isLeaving(): boolean {
    return this.#leaving;
  }

  /** An id for a session or an instance, by which any replica finds this one. */
  newId(): string {
    return `${randomId()}.${this.id}`;
  }

  /** Makes this replica the one to which requests about `call` come. */
  hold(call: OpenCall, lifetimeMs: number): Promise<void> {
    return this.boards.replicas.hold(digestJson(call), this.id, lifetimeMs);
  }

  holderOf(call: OpenCall): Promise<string | undefined> {
    return this.boards.replicas.holderOf(digestJson(call));
  }

  /** Whether another replica passed this request on. None is passed on twice. */
  wasForwarded(request: IncomingMessage): boolean {
    return this.#forwarded.has(request);
  }

  /**
   * False if the replica is gone or leaving, and so did not act on the request.
   *
   * @throws `unreachable` if the ledger can't say where it is, or it went away with the request
   */
  async forward(replica: string, request: Forwarded, out: ServerResponse): Promise<boolean> {
    let cause = '';
    // The other replica may not have taken the newest key yet.
    for (const key of this.keys.all) {
      const name = `${replica} ${key.id}`;
      const hop = this.#hops.get(name) ?? (await this.#find(name, replica, key));
      try {
        return (await hop?.forward(request, out)) ?? false;
      } catch (error) {
        const { message, details } = asAcleError(error);
        if (details.ran !== false) throw error;
        this.#hops.delete(name);
        cause = message;
      }
    }
    const advice = 'If it still runs, check its --peer-listen and that it has the same keys.';
    if (!this.#warnedOf.has(replica)) this.log.warn(printable(`${cause} ${advice}`));
    this.#warnedOf.set(replica, true);
    return false;
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#server.close().closeAllConnections();
    const closing = [...this.#hops.values()].map((hop) => hop.close());
    await Promise.allSettled([...closing, this.boards.replicas.withdraw(this.id)]);
  }

  async #find(name: string, replica: string, key: SigningKey): Promise<Hop | undefined> {
    const url = await this.boards.replicas.urlOf(replica);
    if (url === undefined || !URL.canParse(url)) return undefined;
    const hop = this.#hops.get(name) ?? new Hop(key, replica, url);
    this.#hops.set(name, hop);
    return hop;
  }
}

/** What stands for "every address": in a container or a pod, it is the only one. */
function outwardAddress(): string {
  const outward = Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal, scopeid }) => !internal && !scopeid);
  const first = outward.find(({ family }) => family === 'IPv4') ?? outward[0];
  if (first === undefined) return '127.0.0.1';
  return first.family === 'IPv6' ? `[${first.address}]` : first.address;
}
