import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../../core/errors/errors.js';
import { toolError } from '../../core/host/conversation.js';
import { type JsonObject, objectOf, sameJson } from '../../core/json/json.js';
import { listKindOf } from '../../core/manifest/pinned.js';
import { ownRequest } from '../../core/mcp/acle-meta.js';
import { type Channel, type Conversation, Exchange } from '../../core/mcp/conversation.js';
import {
  type Answer,
  failureIn,
  METHOD_NOT_FOUND,
  type Notification,
  notification,
  type Request,
  type RequestId,
  type Response,
} from '../../core/mcp/message.js';
import {
  type ClientProfile,
  keptProfile,
  META_SUBSCRIPTION,
  paramsFor,
  sessionProfile,
  statelessProfile,
  withMeta,
} from '../../core/mcp/revision.js';
import type { LazyGate } from './gate.js';
import { emptyResult } from './signed-server.js';

const LISTEN = 'subscriptions/listen';
const ACKNOWLEDGED = 'notifications/subscriptions/acknowledged';
/** How long a client gets to give its roots, and a server to apply them. */
const ROOTS_MS = { answer: 2000, apply: 50 };

type Inner = Conversation<unknown>;

/**
 * Answers a client from the manifest, until a request needs the server. That request starts the gate,
 * and the server is then told all that the client has said so far.
 */
export class LazyConversation implements Inner {
  #profile: ClientProfile;
  #inner: Inner | undefined;
  #waking: Promise<Inner> | undefined;
  #isAwake = false;
  #isClosed = false;
  /** Whether any answer came from the manifest. */
  #stoodIn = false;
  /** The latest `initialize` and `logging/setLevel`, in that order. */
  readonly #said = new Map<string, JsonObject | undefined>();
  /** By method, the lists that the client has from the manifest. */
  readonly #listed = new Map<string, JsonObject>();
  /** Ways to notify a stateless client, through the subscriptions that it opened meanwhile. */
  readonly #listeners = new Set<(list: string) => void>();
  #roots: { id: RequestId; answered: Promise<void>; settle: () => void } | undefined;

  constructor(
    private readonly gate: LazyGate,
    private readonly channel: Channel | undefined,
    private readonly revision?: string,
  ) {
    this.#profile = sessionProfile({ protocolVersion: revision });
  }

  async answer(request: Request, exchange: Exchange): Promise<Answer> {
    const { method, params } = request;
    const isGreeting = method === 'initialize';
    const stateless = statelessProfile(params);
    if (stateless || isGreeting) this.#profile = keptProfile(stateless ?? sessionProfile(params));
    const profile = this.#profile;
    const isAsleep = this.#waking === undefined && !this.gate.isStarted;
    if (isAsleep && this.gate.signed.standsInFor(profile)) {
      const result = this.#fromManifest(request, profile);
      if (result) return { result };
      if (method === LISTEN && stateless && !asksOfResources(request))
        return this.#listen(request, exchange);
    }
    // A client drops a server whose ping is late or fails, and a launch may be slow or tried again.
    if (method === 'ping' && this.#said.has('initialize') && !this.#isAwake) return { result: {} };
    let inner: Inner;
    try {
      inner = await (this.#waking ??= this.#wake(exchange));
    } catch (failure) {
      if (!(failure instanceof AcleError)) throw failure;
      const error = failure.with({ ran: false });
      if (method === 'tools/call' && !params?.['task']) return toolError(error, params ?? {});
      throw error;
    }
    const answer = await inner.answer(request, exchange, undefined);
    const lacksIt = this.#stoodIn && answer.error?.['code'] === METHOD_NOT_FOUND;
    const empty = lacksIt ? emptyResult(method, profile) : undefined;
    return empty ? { result: empty } : answer;
  }

  async accept(message: Notification | Response): Promise<void> {
    await this.#inner?.accept(message, undefined);
    if (message.kind === 'response' && message.id === this.#roots?.id) this.#roots.settle();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#inner?.close();
  }

  #fromManifest(request: Request, profile: ClientProfile): JsonObject | undefined {
    const { method, params } = request;
    this.gate.check();
    const result = this.gate.signed.resultOf(request, profile);
    if (result === undefined) return undefined;
    this.#stoodIn = true;
    if (method.endsWith('/list')) this.#listed.set(method, result);
    else if (method === 'logging/setLevel') this.#said.set(method, { level: params?.['level'] });
    else if (method === 'initialize') {
      const { capabilities, info: clientInfo } = profile;
      const { protocolVersion } = result;
      this.#said.clear();
      this.#said.set(method, { protocolVersion, capabilities, clientInfo });
    }
    return result;
  }

  /** A subscription to changes needs no server until there is one. */
  async #listen(request: Request, exchange: Exchange): Promise<Answer> {
    const { id, params = {} } = request;
    const notifications = objectOf(params['notifications']);
    const tell = (method: string, more?: JsonObject): void =>
      exchange.emit(notification(method, withMeta(more, { [META_SUBSCRIPTION]: id })));
    const listener = (list: string): void => {
      if (notifications[`${list}ListChanged`]) tell(`notifications/${list}/list_changed`);
    };
    tell(ACKNOWLEDGED, { notifications });
    this.#listeners.add(listener);
    try {
      await Promise.race([this.gate.started, new Promise<void>((end) => exchange.onCancel(end))]);
      if (exchange.cancelled) return { result: {} };
      const quiet = exchange.through((it) => it.method === ACKNOWLEDGED || exchange.emit(it));
      return await this.answer(request, quiet);
    } finally {
      this.#listeners.delete(listener);
    }
  }

  async #wake(exchange: Exchange): Promise<Inner> {
    const { channel } = this;
    const watched =
      (emit: Channel['send']): Channel['send'] =>
      (message) => {
        if (message.kind === 'request' && message.method === 'roots/list') this.#expect(message.id);
        emit(message);
      };
    try {
      const way = channel && {
        isListening: () => channel.isListening(),
        send: watched(channel.send),
      };
      const inner = (await this.gate.start())(way, this.revision);
      if (this.#isClosed) throw new AcleError('cancelled', 'The client has gone.');
      this.#inner = inner;
      const ask = (method: string, params?: JsonObject): Promise<Answer> =>
        inner.answer(ownRequest(method, params), new Exchange(watched(exchange.emit)), undefined);
      for (const [method, params] of this.#said) {
        const { error } = await ask(method, params);
        if (error && method === 'initialize') throw failureIn(error);
      }
      if (this.#said.size > 0 && this.#profile.capabilities['roots']) await this.#passRoots(ask);
      this.#isAwake = true;
      void this.#correctLists(inner);
      return inner;
    } catch (error) {
      const failed = this.#inner;
      [this.#inner, this.#waking] = [undefined, undefined];
      await failed?.close();
      throw error;
    }
  }

  /** A server that asks for the client's roots as it starts must have them by the first call. */
  async #passRoots(ask: (method: string) => Promise<Answer>): Promise<void> {
    const patience = sleep(ROOTS_MS.answer, undefined, { ref: false });
    // It has read all that was sent before a ping that it answers.
    const caughtUp = (): Promise<unknown> => Promise.race([ask('ping').catch(() => 0), patience]);
    await caughtUp();
    await nextTurn();
    if (this.#roots === undefined) return;
    await Promise.race([this.#roots.answered, patience]);
    await caughtUp();
    await sleep(ROOTS_MS.apply);
  }

  #expect(id: RequestId): void {
    let settle = (): void => undefined;
    const answered = new Promise<void>((resolve) => (settle = resolve));
    this.#roots = { id, answered, settle };
  }

  /** Tells the client of each list that the server gives otherwise than the manifest did. */
  async #correctLists(inner: Inner): Promise<void> {
    const changed = new Set<string>();
    for (const [method, given] of this.#listed) {
      const kind = listKindOf(method);
      // Resources are not signed, and acle reads none that the client did not ask for.
      const isSigned = kind === 'tools' || kind === 'prompts';
      const asked = ownRequest(method, paramsFor(this.#profile));
      const live = isSigned
        ? await inner.answer(asked, new Exchange(() => undefined), undefined).catch(() => undefined)
        : undefined;
      if (!isSigned || !sameJson(live?.result?.[kind] ?? [], given[kind]))
        changed.add(method.replace(/\/.*/, ''));
    }
    for (const list of changed) {
      for (const listener of this.#listeners) listener(list);
      if (this.#said.has('initialize'))
        this.channel?.send(notification(`notifications/${list}/list_changed`));
    }
  }
}

function asksOfResources({ params }: Request): boolean {
  return Boolean(objectOf(params?.['notifications'])['resourceSubscriptions']);
}
