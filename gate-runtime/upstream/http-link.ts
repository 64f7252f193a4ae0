import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import { HttpClient, HttpFailure, type HttpResponse } from '../../src/core/http/client.js';
import { busyReason, retryAfter } from '../../src/core/http/failure.js';
import type { ProxyVariables } from '../../src/core/http/proxy.js';
import { objectOf } from '../../src/core/json/json.js';
import {
  type ClientCredentials,
  isPassing,
  RECONNECT_MS,
  reconnectMs,
  StreamableClient,
  type StreamHandlers,
} from '../../src/core/mcp/http/client.js';
import { type InputSchemas, SESSION_HEADER } from '../../src/core/mcp/http/headers.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import {
  type Answer,
  errorText,
  idKey,
  type Message,
  type Request,
  type RequestId,
} from '../../src/core/mcp/message.js';
import { statedRevision } from '../../src/core/mcp/revision.js';
import type { Link, LinkEvents } from './link.js';
import { noAnswer } from './no-answer.js';
import { Inbox } from './receive.js';
import { SseLink } from './sse-link.js';

/** How many attempts in a row to take up a stream may fail. */
const MAX_RESUMES = 4;

/** The stream on which one request's answer is awaited. */
interface Awaited {
  readonly request: Request;
  abort?: () => void;
  lastEventId?: string;
  retryMs?: number;
}

/** MCP says 404. Servers copied from the SDKs' examples say 400, and name the session. */
function disownsSession({ status, body }: HttpResponse): boolean {
  return status === 404 || (status === 400 && /session[ _-]?id/i.test(body.toString()));
}

function isCut(error: unknown): boolean {
  return error instanceof HttpFailure && error.code === 'unreachable';
}

/** A server's own error says nothing of the wait that came in its headers. */
function withWait(answer: Answer, response: HttpResponse | undefined): Answer {
  if (!answer.error || !response || retryAfter(response) === undefined) return answer;
  const message = `${errorText(answer.error)} (The server ${busyReason(response) ?? ''})`;
  return { error: { ...answer.error, message } };
}

/** Streamable HTTP, in either era. If `initialize` finds the older HTTP+SSE, it hands over. */
class HttpLink implements Link {
  readonly #awaited = new Map<string, Awaited>();
  #older: SseLink | undefined;
  /** Requests wait for `initialized` to arrive, since two POSTs have no order. */
  #ready: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly server: StreamableClient,
    private readonly http: HttpClient,
    private readonly events: LinkEvents,
    private readonly inbox: Inbox,
  ) {}

  send(message: Message): void {
    if (this.#older) {
      this.#older.send(message);
    } else if (message.kind === 'request') {
      const awaited = { request: message };
      this.#awaited.set(idKey(message.id), awaited);
      this.#ready
        .then(() => this.#ask(awaited))
        .catch((error: unknown) => this.events.failed(asAcleError(error), message.id))
        .finally(() => this.#awaited.delete(idKey(message.id)));
    } else {
      const sent = this.server.post(message).catch(() => undefined);
      if (message.kind === 'response' || message.method !== 'notifications/initialized') return;
      this.#ready = sent;
      void sent.then(() => this.#listen());
    }
  }

  abandon(id: RequestId): boolean {
    const awaited = this.#awaited.get(idKey(id));
    this.#awaited.delete(idKey(id));
    awaited?.abort?.();
    return statedRevision(awaited?.request.params) !== undefined;
  }

  async close(): Promise<void> {
    await this.server.close();
    await this.http.close();
  }

  async #ask(awaited: Awaited): Promise<void> {
    const { request } = awaited;
    if (!this.#isOpen(awaited)) return;
    const handlers = this.#handlers(awaited);
    const hadSession = this.server.session !== undefined;
    const response = await this.server.post(request, handlers).catch((error: unknown) => {
      if (isCut(error) && awaited.lastEventId) return undefined;
      throw error;
    });
    if (response && hadSession && disownsSession(response)) {
      this.#sessionEnded(request.id);
      return;
    }
    if (response?.body.length) this.#receive(response.body, request.id, response);
    await this.inbox.reading;
    if (!response || (response.status === 200 && awaited.lastEventId)) return this.#resume(awaited);
    if (!this.#isOpen(awaited)) return;
    const failure = noAnswer(this.server.url, response);
    if (request.method !== 'initialize' || ![400, 404, 405].includes(response.status)) {
      throw failure;
    }
    this.#older = await SseLink.open(this.server, this.events, this.inbox, failure);
    this.#older.send(request);
  }

  #isOpen({ request }: Awaited): boolean {
    return this.#awaited.has(idKey(request.id)) && !this.server.closed;
  }

  /** Comes back for the rest of a stream that was closed or cut. The request is never sent again. */
  async #resume(awaited: Awaited): Promise<void> {
    let failures = 0;
    let response: HttpResponse | undefined;
    const handlers = this.#handlers(awaited);
    const onHead = (status: number): void => void (failures = status === 200 ? 0 : failures);
    while (this.#isOpen(awaited)) {
      await sleep(reconnectMs(awaited.retryMs ?? RECONNECT_MS, failures, response));
      if (!this.#isOpen(awaited)) return;
      failures += 1;
      response = await this.server
        .get({ ...handlers, onHead }, awaited.lastEventId)
        .catch((error: unknown) => {
          if (isCut(error) && failures < MAX_RESUMES) return undefined;
          throw asAcleError(error).with({ ran: true });
        });
      if (response === undefined || (response.status === 200 && response.body.length === 0))
        continue;
      if (response.status === 200) this.#receive(response.body, awaited.request.id);
      await this.inbox.reading;
      if (isPassing(response) && failures < MAX_RESUMES) continue;
      if (this.#isOpen(awaited)) throw noAnswer(this.server.url, response).with({ ran: true });
    }
  }

  /** The server has restarted, and did not run the request. */
  #sessionEnded(id: RequestId): void {
    const why = 'The server no longer knows its session, so it has restarted.';
    this.server.session = undefined;
    const failure = new AcleError('workload_mismatch', why);
    this.events.failed(failure.with({ ran: false, restarted: true }), id);
    this.events.closed(failure);
  }

  #handlers(awaited: Awaited): StreamHandlers {
    const { id, method } = awaited.request;
    return {
      onStart: (abort) => (awaited.abort = abort),
      onHead: (_status, { [SESSION_HEADER]: session }) => {
        if (method !== 'initialize' || typeof session !== 'string') return;
        this.server.session = session;
      },
      onRetry: (ms) => (awaited.retryMs = ms),
      onEventId: (eventId) => (awaited.lastEventId = eventId),
      onMessage: (text) => this.#receive(text, id),
    };
  }

  #receive(text: Buffer | string, origin: RequestId | undefined, whole?: HttpResponse): void {
    const { status = 200 } = whole ?? {};
    const message = (received: Message): void => {
      if (received.kind !== 'response') {
        this.events.message(received, origin);
        return;
      }
      // An HTTP error's body may have no id, but can only be about the request that it answers.
      const id = status === 200 ? received.id : origin;
      const awaited = id === null || id === undefined ? undefined : this.#awaited.get(idKey(id));
      if (awaited === undefined || status === 401 || status === 403) return;
      this.#awaited.delete(idKey(awaited.request.id));
      const { protocolVersion } = objectOf(received.answer.result);
      if (awaited.request.method === 'initialize' && typeof protocolVersion === 'string') {
        this.server.revision = protocolVersion;
      }
      this.events.message({
        ...received,
        answer: withWait(received.answer, whole),
        id: awaited.request.id,
      });
    };
    const bytes = typeof text === 'string' ? Buffer.from(text) : text;
    this.inbox.take([bytes], { ...this.events, message });
  }

  /** The stream for messages that belong to no request. A server need not offer one. */
  #listen(): Promise<void> {
    return this.server.listen(
      (text) => this.#receive(text, undefined),
      ({ status, body }) => status === 200 && body.length === 0,
    );
  }
}

export function httpLinks(
  url: URL,
  {
    limits,
    inputSchemas,
    proxies,
  }: { limits: Limits; inputSchemas: InputSchemas; proxies?: ProxyVariables },
  credentials: ClientCredentials | undefined,
  dial?: () => Promise<Socket>,
): (events: LinkEvents) => Link {
  const client = new HttpClient({
    maxBytes: limits.messageBytes,
    followsRedirects: true,
    cookiesOf: url,
    proxies,
    connect:
      dial &&
      ((_target, done) => {
        dial().then(
          (socket) => done(null, socket),
          (error: unknown) => done(asAcleError(error), null),
        );
      }),
  });
  return (events) =>
    new HttpLink(
      new StreamableClient(url, client, inputSchemas, credentials),
      client,
      events,
      new Inbox(limits.messageBytes),
    );
}
