import { LRUCache } from 'lru-cache';

import type { OtherMethod, Permit } from '../../src/core/admission/permit.js';
import { AcleError, asAcleError, cancellation } from '../../src/core/errors/errors.js';
import { type JsonObject, objectOf } from '../../src/core/json/json.js';
import { type Exchange, PendingRequests } from '../../src/core/mcp/conversation.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import {
  type Answer,
  type Message,
  type Notification,
  notification,
  type Request,
  type RequestId,
  type Response,
  response,
} from '../../src/core/mcp/message.js';
import { META_SUBSCRIPTION, withMeta } from '../../src/core/mcp/revision.js';
import type { Link, LinkEvents } from './link.js';
import type { Redactor } from './redactor.js';

/** Whoever a request is made for. */
export interface Asker {
  /** The id that the caller gave the request. */
  readonly id: RequestId;
  /** Stands for the caller's session. */
  readonly session: object;
  readonly exchange: Pick<Exchange, 'onCancel'>;
  /** Stands for the admitted call that the request is a part of. */
  readonly call?: object;
  /** The endpoints that an admitted call may reach, if the server is another gate. */
  readonly within?: readonly string[];
  /**
   * Takes the server's messages about this request, with the caller's own ids restored. Only a
   * task's progress comes after the request is `answered`.
   */
  related(message: Request | Notification, answered?: boolean): void;
}

interface Open {
  readonly method: string;
  readonly asker: Asker | undefined;
  readonly progressToken: JsonObject[string];
  readonly startedAt: number;
  heardAt: number;
  resolve(answer: Answer): void;
  reject(error: AcleError): void;
}

export interface PeerEvents {
  /** A message that names no request. `askers` are those with a request open, oldest first. */
  unprompted(message: Request | Notification, askers: readonly Asker[]): void;
  closed(error: AcleError): void;
}

/** The answers to these are compared with the signed manifest. */
const DEFINING = [
  'initialize',
  'server/discover',
  'tools/list',
  'prompts/list',
  'resources/templates/list',
];

const SWEEP_MS = 250;
const MAX_TASKS = 1000;
/** How long a server that has let a request time out may take to show that it lives. */
const PING_SECONDS = 10;

/**
 * The gate's side of JSON-RPC with one server. Every request gets a fresh id and progress token,
 * so callers that share a server can't collide, and an answer reaches only its asker.
 */
export class Peer {
  readonly #link: Link;
  readonly #open = new PendingRequests<Open>();
  /** Requests that became tasks, whose progress tokens live on (MCP 2025-11-25, tasks). */
  #tasks: LRUCache<number, Open> | undefined;
  readonly #sweep = setInterval(() => this.#expire(), SWEEP_MS).unref();
  #closed: AcleError | undefined;
  /** When the server counts as hung. Set from a ping until anything is heard of it. */
  #hungAt: number | undefined;

  constructor(
    connect: (events: LinkEvents) => Link,
    readonly limits: Limits,
    private readonly events: PeerEvents,
    /** Every message and failure passes it, before anything else sees them. */
    readonly redactor: () => Redactor,
  ) {
    this.#link = connect({
      message: (message, origin) => this.#receive(this.#redacted(message), origin),
      failed: (error, id) => this.#fail(redactor().error(error), id),
      refused: ({ id, answer }) => this.respond(id, answer),
      redactor,
      closed: (error) => void this.close(redactor().error(error)),
    });
  }

  /** Sends `tools/call` for the permit's tool and arguments, whatever `params` names. */
  call(permit: Permit, params: JsonObject, asker?: Asker): Promise<Answer> {
    const args = params['arguments'] && permit.arguments;
    return this.#request('tools/call', { ...params, name: permit.tool, arguments: args }, asker);
  }

  request(method: OtherMethod, params: JsonObject | undefined, asker?: Asker): Promise<Answer> {
    return this.#request(method, params, asker);
  }

  /** A failure's `ran` is false only if the request is known not to have arrived. */
  #request(method: string, params: JsonObject | undefined, asker?: Asker): Promise<Answer> {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw this.#closed.with({ ran: false });
      asker?.exchange.onCancel(() => this.#cancelled(id));
      const { progressToken } = objectOf(params?.['_meta']);
      const now = performance.now();
      const times = { startedAt: now, heardAt: now };
      const id = this.#open.add({ method, asker, progressToken, ...times, resolve, reject });
      const sent = progressToken === undefined ? params : withMeta(params, { progressToken: id });
      this.#link.send({ kind: 'request', id, method, params: sent }, asker?.within);
    });
  }

  notify(method: OtherMethod, params?: JsonObject): void {
    if (!this.#closed) this.#link.send(notification(method, params));
  }

  /** Answers one of the server's own requests. */
  respond(id: Response['id'], answer: Answer): void {
    if (!this.#closed) this.#link.send(response(id, answer));
  }

  /** Cancels the open requests of one call, which fail with `reason`. */
  cancel(call: object, reason: AcleError): void {
    for (const [id, { asker }] of this.#open) {
      if (asker?.call === call) this.#giveUp(Number(id), reason);
    }
  }

  /** Lets go of a call that became a task and has ended. */
  forget(call: object): void {
    for (const [id, { asker }] of this.#tasks ?? [])
      if (asker?.call === call) this.#tasks?.delete(id);
  }

  /** Fails every open request with `reason`. */
  async close(reason: AcleError): Promise<void> {
    if (this.#closed) return;
    this.#closed = reason;
    clearInterval(this.#sweep);
    this.#fail(reason);
    this.events.closed(reason);
    await this.#link.close();
  }

  #redacted(message: Message): Message {
    if (this.redactor().marks.length === 0) return message;
    const asked = message.kind === 'response' ? this.#open.get(message.id)?.method : undefined;
    return this.redactor().message(message, DEFINING.includes(asked ?? ''));
  }

  #receive(message: Message, origin: RequestId | undefined): void {
    if (this.#closed) return;
    this.#hungAt = undefined;
    if (message.kind === 'response') {
      // An answer that nobody waits for is dropped.
      const open = this.#open.take(message.id);
      if (open?.progressToken !== undefined && message.answer.result?.['task'] !== undefined) {
        (this.#tasks ??= new LRUCache({ max: MAX_TASKS })).set(Number(message.id), open);
      }
      open?.resolve(restoreSubscription(message.answer, open));
      return;
    }
    const { params } = message;
    const progress = message.method === 'notifications/progress';
    const subscription = objectOf(params?.['_meta'])[META_SUBSCRIPTION];
    const named = progress ? params?.['progressToken'] : subscription;
    const task = progress && typeof named === 'number' ? this.#tasks?.get(named) : undefined;
    const open = task ?? this.#open.get(named ?? origin);
    if (open?.asker === undefined) {
      if (named === undefined) this.events.unprompted(message, this.#askers());
      return;
    }
    if (progress && open.progressToken === undefined) return;
    open.heardAt = performance.now();
    let restored = params;
    if (progress) restored = { ...params, progressToken: open.progressToken };
    if (subscription !== undefined)
      restored = withMeta(restored, { [META_SUBSCRIPTION]: open.asker.id });
    open.asker.related({ ...message, params: restored }, task !== undefined);
  }

  #askers(): Asker[] {
    return this.#open
      .values()
      .flatMap(({ method, asker }) =>
        asker === undefined || method === 'subscriptions/listen' ? [] : asker,
      );
  }

  #fail(error: AcleError, id?: RequestId): void {
    const { sent, ...details } = error.details;
    const failure = new AcleError(error.code, error.message, { ran: sent !== false, ...details });
    for (const key of id === undefined ? this.#open.keys() : [id])
      this.#open.take(key)?.reject(failure);
  }

  /** Most clients give up long before `silenceSeconds`, which must not hide a server that hangs. */
  #cancelled(id: RequestId): void {
    if (!this.#open.has(id)) return;
    this.#giveUp(id, cancellation());
    this.#ping(this.limits.silenceSeconds);
  }

  #giveUp(id: RequestId, error: AcleError): void {
    if (!this.#open.has(id)) return;
    this.#fail(error, id);
    if (this.#link.abandon(id)) return;
    this.notify('notifications/cancelled', { requestId: id, reason: error.message });
  }

  #expire(): void {
    const now = performance.now();
    const { silenceSeconds, callSeconds } = this.limits;
    if (this.#hungAt !== undefined && now > this.#hungAt) {
      const cause = 'The server left a request unanswered, and then ignored a ping.';
      const message = `${cause} The next call starts it anew.`;
      void this.close(new AcleError('server_failed', message, { limit: 'silenceSeconds' }));
    }
    for (const [id, { method, startedAt, heardAt }] of this.#open) {
      if (method === 'subscriptions/listen') continue;
      if (now - startedAt > callSeconds * 1000) {
        this.#giveUp(Number(id), tooSlow(`took over ${callSeconds} s`, 'callSeconds'));
      } else if (now - heardAt > silenceSeconds * 1000) {
        this.#giveUp(Number(id), tooSlow(`was silent for ${silenceSeconds} s`, 'silenceSeconds'));
        if (method !== 'ping') this.#ping(Math.min(PING_SECONDS, silenceSeconds));
      }
    }
  }

  /** Any answer will do, also the error of a server that has no such method. */
  #ping(withinSeconds: number): void {
    const before = this.#hungAt;
    this.#hungAt = Math.min(before ?? Infinity, performance.now() + withinSeconds * 1000);
    if (before !== undefined) return;
    this.#request('ping', undefined).catch((error: unknown) => {
      if (asAcleError(error).code !== 'timeout') this.#hungAt = undefined;
    });
  }
}

function restoreSubscription(answer: Answer, { asker, method }: Open): Answer {
  if (method !== 'subscriptions/listen' || !answer.result || !asker) return answer;
  return { result: withMeta(answer.result, { [META_SUBSCRIPTION]: asker.id }) };
}

function tooSlow(what: string, setting: keyof Limits): AcleError {
  const advice = `If it needs longer, raise limits.${setting}.`;
  return new AcleError('timeout', `The server ${what}, so the request was cancelled. ${advice}`);
}
