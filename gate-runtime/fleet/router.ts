import type { IncomingMessage, ServerResponse } from 'node:http';

import { tokenIn } from '../../src/core/admission/check-token.js';
import type { Trust } from '../../src/core/admission/context.js';
import { AcleError, orUndefined } from '../../src/core/errors/errors.js';
import { LEASE } from '../../src/core/lease/lease.js';
import { META_LEASE, META_MANIFEST, metaText } from '../../src/core/mcp/acle-meta.js';
import { Allowances, type Share } from '../../src/core/mcp/http/allowances.js';
import { SESSION_HEADER } from '../../src/core/mcp/http/headers.js';
import { HttpRefusal, readBody, sendFailure } from '../../src/core/mcp/http/incoming.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { MalformedMessage, type Request } from '../../src/core/mcp/message.js';
import { isNextRound, roundKey } from '../../src/core/mcp/spanning.js';
import { DECLINED, type Forwarded } from './hop.js';

/** Serves a request here. `body` is given if it has been read. */
export type Local = (request: IncomingMessage, out: ServerResponse, body?: Buffer) => Promise<void>;

/** A gate's URL, a principal, and a task's id or a round's key. */
export type OpenCall = readonly [string, string, string];

/** What a route leads to now. */
export interface Routed {
  readonly trust: Trust;
  /** Absent at the combined endpoint. */
  readonly manifest?: Trust['signed'];
  /** There: each server that a request may be for, by its URL, with the request as it gets it. */
  readonly asServed?: (message: Request) => (readonly [string, Request])[];
}

/** How often a replica that gets requests says which manifest it has, and how long that counts. */
const MANIFEST_MS = { every: 1000, lasts: 30_000 };

/** What a router needs of its replica. */
export interface FleetMember {
  readonly id: string;
  readonly isLeaving: boolean;
  wasForwarded(request: IncomingMessage): boolean;
  hold(call: OpenCall, lifetimeMs: number): Promise<void>;
  holderOf(call: OpenCall): Promise<string | undefined>;
  forward(replica: string, request: Forwarded, out: ServerResponse): Promise<boolean>;
}

interface Arrived {
  readonly request: IncomingMessage;
  readonly out: ServerResponse;
  readonly body: Buffer | undefined;
}

/**
 * Takes each request to the replica that owns its lease, its session or its open call. It admits
 * nothing and uses nothing up: the owner runs every check. What a dead replica owned is served
 * here, where it is unknown, so the caller is told to begin again as after any restart.
 */
export class Router {
  readonly #url: URL;
  /** Its own, since what it reads and forwards never reaches this replica's endpoint. */
  readonly #allowances: Allowances;
  #told = { digest: '', at: 0 };

  constructor(
    private readonly replica: FleetMember,
    private readonly target: () => Routed,
    private readonly limits: Limits,
    private readonly local: Local,
  ) {
    this.#url = new URL(target().trust.urls[0]);
    this.#allowances = new Allowances(limits);
  }

  /** Never rejects. */
  async handle(request: IncomingMessage, out: ServerResponse): Promise<void> {
    this.#tellManifest();
    const wasForwarded = this.replica.wasForwarded(request);
    if (wasForwarded && !this.replica.isLeaving) return this.local(request, out);
    // A stranger's body is not read, and goes no further.
    const who = await this.#principalOf(request).catch(() => undefined);
    if (who === undefined) return this.local(request, out);
    let message: Request | undefined;
    let share: Share | undefined;
    try {
      share = this.#allowances.enter(who);
      const body =
        request.method === 'POST'
          ? await readBody(request, this.limits.messageBytes, share.hold)
          : undefined;
      message = body && (await requestIn(body, share));
      if (wasForwarded && message && continuedCall(message) === undefined) {
        out.writeHead(DECLINED).end();
      } else if (wasForwarded || !(await this.#route({ request, out, body }, message, who))) {
        await this.local(request, out, body);
      }
    } catch (error) {
      const ran = error instanceof AcleError && error.ran === true;
      const failure =
        error instanceof AcleError ? new HttpRefusal(ran ? 502 : 503, error.with({ ran })) : error;
      sendFailure(out, failure, message?.id ?? null);
    } finally {
      share?.release();
    }
  }

  async #principalOf({ headers }: IncomingMessage): Promise<string> {
    return (await this.target().trust.authority.verify(tokenIn(headers.authorization).token))
      .principal.id;
  }

  async #route(arrived: Arrived, message: Request | undefined, who: string): Promise<boolean> {
    const { headers } = arrived.request;
    const session = headers[SESSION_HEADER]?.toString();
    const ofSession = session === undefined ? undefined : makerOf(session);
    const ofLease = message && leaseOwner(message);
    if (ofLease !== undefined && ofLease !== ofSession) {
      // A lease that was saved may come in a later session, which its owner does not know.
      headers[SESSION_HEADER] = undefined;
      if (ofLease === this.replica.id) return false;
      if (await this.#forward(ofLease, arrived)) return true;
      headers[SESSION_HEADER] = session;
    }
    if (session !== undefined || ofLease !== undefined) return this.#forward(ofSession, arrived);
    return message !== undefined && this.#forward(await this.#holderOf(message, who), arrived);
  }

  async #holderOf(message: Request, who: string): Promise<string | undefined> {
    const { trust, manifest, asServed } = this.target();
    if (continuedCall(message) === undefined) {
      // During a rollout, a Host is served by a replica that has the manifest which it has checked.
      const wanted = metaText(message.params, META_MANIFEST);
      if (wanted === undefined || wanted === (manifest?.digest ?? wanted)) return undefined;
      return this.replica.holderOf([trust.urls[0], 'manifest', wanted]);
    }
    for (const [url, served] of asServed?.(message) ?? [[trust.urls[0], message]]) {
      const holder = await this.replica.holderOf([url, who, continuedCall(served) ?? '']);
      if (holder !== undefined) return holder;
    }
    return undefined;
  }

  #tellManifest(): void {
    const [{ trust, manifest }, at] = [this.target(), performance.now()];
    if (manifest === undefined) return;
    const { digest } = manifest;
    if (digest === this.#told.digest && at - this.#told.at < MANIFEST_MS.every) return;
    this.#told = { digest, at };
    // The ledger itself reports an outage.
    this.replica
      .hold([trust.urls[0], 'manifest', digest], MANIFEST_MS.lasts)
      .catch(() => undefined);
  }

  async #forward(owner: string | undefined, { request, out, body }: Arrived): Promise<boolean> {
    if (owner === undefined || owner === this.replica.id) return false;
    const { host, pathname: path } = this.#url;
    // Host and Origin have passed this replica's check, and may be spellings that only it has.
    const headers = { ...request.headers, host, origin: undefined, 'content-length': undefined };
    return this.replica.forward(owner, { method: request.method ?? '', path, headers, body }, out);
  }
}

/* Whose a request is. What can't be read belongs to nobody, and is refused where it arrived. */

/** The replica that made the id of a session or an instance, if one did. */
function makerOf(id: string): string | undefined {
  return /\.([0-9a-f]{16})$/.exec(id)?.[1];
}

async function requestIn(body: Buffer, share: Share): Promise<Request | undefined> {
  const message = await share.read(body).catch((error: unknown) => {
    if (!(error instanceof MalformedMessage)) throw error;
  });
  return message?.kind === 'request' ? message : undefined;
}

/** The signature is the owner's to check. A false claim only chooses who refuses it. */
function leaseOwner({ params }: Request): string | undefined {
  return orUndefined(() => {
    const lease = metaText(params, META_LEASE);
    return lease === undefined ? undefined : makerOf(LEASE.peek(lease).workload.instance);
  });
}

/** The task's id or the round's key of the open call that a request continues, if it does. */
function continuedCall({ method, params = {} }: Request): string | undefined {
  if (method === 'tools/call') return isNextRound(params) ? roundKey(params, params) : undefined;
  const { taskId } = params;
  return method.startsWith('tasks/') && typeof taskId === 'string' ? taskId : undefined;
}
