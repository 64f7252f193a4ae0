import { AcleError, cancellation } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import { BusyMap } from '../platform/busy-map.js';
import { isHostId } from './acle-meta.js';
import {
  type Answer,
  idKey,
  INVALID_REQUEST,
  isRequestId,
  type Notification,
  type Request,
  type RequestId,
  response,
  type Response,
  RpcError,
  toRpcError,
} from './message.js';

/** How many cancellations a session keeps for requests that are not open. */
const MAX_EARLY = 256;

/** Carries a server's requests and notifications to a client. */
export type Outlet = (message: Request | Notification) => void;

/** A session's way to its client, for messages that belong to no request. */
export interface Channel {
  readonly send: Outlet;
  isListening(): boolean;
}

interface ExchangeState {
  cancelled: boolean;
  onCancel?: () => void;
  isDisconnected?: true;
  needsClient?: boolean;
}

/** One request while it is open. An AbortController would cost more than the call's checks. */
export class Exchange {
  /** `emit` sends what belongs to this request, ahead of its answer. */
  constructor(
    readonly emit: Outlet,
    private readonly state: ExchangeState = { cancelled: false },
  ) {}

  /** The same request, with another way out for its messages. */
  through(emit: Outlet): Exchange {
    return new Exchange(emit, this.state);
  }

  cancel(): void {
    this.state.cancelled = true;
    this.state.onCancel?.();
  }

  /** The client can no longer get the answer. In a session, MCP makes that no cancellation. */
  disconnect(): void {
    this.state.isDisconnected = true;
    if (this.state.needsClient) this.cancel();
  }

  /** Makes a disconnect a cancellation until `wait` settles, even one that came before. */
  async whileConnected<T>(wait: () => Promise<T>): Promise<T> {
    if (this.state.isDisconnected) this.cancel();
    if (this.state.cancelled) throw cancellation();
    this.state.needsClient = true;
    try {
      return await wait();
    } finally {
      this.state.needsClient = false;
    }
  }

  get cancelled(): boolean {
    return this.state.cancelled;
  }

  /** Sets what a cancellation does at this stage of the work. @throws if it is too late to start */
  onCancel(action: () => void): void {
    if (this.state.cancelled) throw cancellation();
    this.state.onCancel = action;
  }
}

/** The requests that this side has sent and that have no response yet, each under a new id. */
export class PendingRequests<T> extends BusyMap<unknown, T> {
  #count = 0;

  /** The default is to count from 1. */
  constructor(private readonly newId: () => RequestId = () => (this.#count += 1)) {
    super();
  }

  /** Returns the id to send the request with. */
  add(entry: T): RequestId {
    const id = this.newId();
    this.set(id, entry);
    return id;
  }

  /** The entry for an id as a peer sent it. Each is given out only once. */
  take(id: unknown): T | undefined {
    const entry = this.get(id);
    this.delete(id);
    return entry;
  }

  /** Forgets the oldest request that matches, and returns its id. */
  withdraw(matches: (entry: T) => boolean): RequestId | undefined {
    for (const [id, entry] of this) if (matches(entry) && this.delete(id)) return id as RequestId;
    return undefined;
  }
}

/** The server's side of one client's MCP traffic, in a gate or a Host, whatever carries it. */
export interface Conversation<Context> {
  answer(request: Request, exchange: Exchange, context: Context): Promise<Answer>;
  accept(message: Notification | Response, context: Context): Promise<void>;
  close(): Promise<void>;
}

/** A conversation with JSON-RPC's bookkeeping: open ids, cancellation, failures as answers. */
export class Session<Context> {
  readonly #open = new BusyMap<string, Exchange>();
  readonly #cancelledEarly = new Set<RequestId>();

  constructor(
    private readonly conversation: Conversation<Context>,
    private readonly log: Log,
  ) {}

  get busy(): boolean {
    return this.#open.size > 0;
  }

  /** Never rejects. A cancelled request has no response. */
  async request(
    request: Request,
    exchange: Exchange,
    context: Context,
  ): Promise<Response | undefined> {
    if (this.#wasOvertaken(request, exchange)) return undefined;
    const key = idKey(request.id);
    if (this.#open.has(key)) {
      const clash = new RpcError(INVALID_REQUEST, 'A request with this id is still open.');
      return response(request.id, { error: toRpcError(clash) });
    }
    this.#open.set(key, exchange);
    let answer: Answer;
    try {
      answer = await this.conversation.answer(request, exchange, context);
    } catch (failure) {
      this.#logUnexpected(failure);
      answer = { error: toRpcError(failure) };
    }
    this.#open.delete(key);
    return exchange.cancelled ? undefined : response(request.id, answer);
  }

  /** Never rejects. */
  async accept(message: Notification | Response, context: Context): Promise<void> {
    if (message.kind === 'notification' && message.method === 'notifications/cancelled') {
      const id = message.params?.['requestId'];
      if (isRequestId(id)) this.#cancel(id);
      return;
    }
    await this.conversation.accept(message, context).catch((failure: unknown) => {
      this.#logUnexpected(failure);
    });
  }

  async close(): Promise<void> {
    for (const exchange of this.#open.values()) exchange.cancel();
    await this.conversation.close();
  }

  /**
   * Over HTTP a cancellation can overtake its request. Only a Host's is kept for that: it may as
   * well have come too late, and another client might use the id again.
   */
  #cancel(id: RequestId): void {
    const [exchange, early] = [this.#open.get(idKey(id)), this.#cancelledEarly];
    if (exchange) exchange.cancel();
    else if (isHostId(id)) early.add(id);
    const [oldest = id] = early;
    if (early.size > MAX_EARLY) early.delete(oldest);
  }

  #wasOvertaken({ id }: Request, exchange: Exchange): boolean {
    return exchange.cancelled || this.#cancelledEarly.delete(id);
  }

  #logUnexpected(failure: unknown): void {
    if (failure instanceof RpcError) return;
    if (failure instanceof AcleError && failure.code !== 'internal') return;
    this.log.warn(`Unexpected failure: ${String(failure)}`);
  }
}
