import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../errors/errors.js';
import type { HttpRequest, HttpResponse } from '../http/client.js';
import type { JsonObject } from '../json/json.js';
import { hostId } from '../mcp/acle-meta.js';
import type { Exchange, Outlet } from '../mcp/conversation.js';
import {
  type InputSchemas,
  mirrorHeaders,
  REVISION_HEADER,
  SESSION_HEADER,
} from '../mcp/http/headers.js';
import {
  type Answer,
  MalformedMessage,
  type Message,
  notification,
  parseMessage,
  type Request,
} from '../mcp/message.js';
import { statedRevision } from '../mcp/revision.js';
import { noAnswer, patiently, sendProved, type Wire } from './wire.js';

const LISTEN_AGAIN_MS = 1000;
const GOODBYE_MS = 1000;

/** Requests whose effect a session keeps, and a new session must be told again. */
const SETTINGS = ['logging/setLevel', 'resources/subscribe', 'resources/unsubscribe'];

interface GateSession {
  readonly id: string;
  /** Replaces this session once the gate has forgotten it. */
  successor?: Promise<void>;
}

/**
 * One client's messages to a gate, and its session there, which is opened again if the gate forgets
 * it. It sends a call again only if the gate is known not to have acted on it.
 */
export class GateLink {
  #session: GateSession | undefined;
  #greeting: JsonObject | undefined;
  readonly #settings = new Map<string, Request>();
  #stopListening: (() => void) | undefined;
  #closed = false;

  /** `unprompted` takes what belongs to no request. */
  constructor(
    private readonly wire: Wire,
    private readonly schemas: InputSchemas,
    public revision: string | undefined,
    private readonly unprompted?: Outlet,
  ) {}

  get session(): string | undefined {
    return this.#session?.id;
  }

  /** @throws with `details.ran` true if the request may have arrived and has no answer */
  async request(request: Request, exchange?: Exchange): Promise<Answer> {
    const session = this.#session;
    let { response, answer } = await this.#ask(request, exchange);
    if (response.status === 404 && session && statedRevision(request.params) === undefined) {
      await this.#reopen(session);
      ({ response, answer } = await this.#ask(request, exchange));
    }
    if (answer === undefined) throw noAnswer(this.wire.url, response);
    if (answer.result) this.#remember(request, answer.result, response);
    return answer;
  }

  /** A notification, or a response to the server. If it is lost, so is the session it was for. */
  async send(message: Exclude<Message, Request>): Promise<void> {
    if (this.#session === undefined) return;
    await this.#http('POST', message, {}).catch(() => undefined);
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#stopListening?.();
    if (this.#session === undefined) return;
    const goodbye = this.#http('DELETE', undefined, {}).catch(() => undefined);
    await Promise.race([goodbye, sleep(GOODBYE_MS, undefined, { ref: false })]);
  }

  async #ask(
    given: Request,
    exchange: Exchange | undefined,
  ): Promise<{ response: HttpResponse; answer: Answer | undefined }> {
    // Under an id that is used once, a cancellation holds even if it gets to the gate first.
    const inSession = this.#session && statedRevision(given.params) === undefined;
    const request = inSession ? ownRequest(given.method, given.params) : given;
    let answer: Answer | undefined;
    const take = (text: string | Buffer): void => {
      const message = readable(text);
      if (message?.kind === 'response') answer = message.answer;
      else if (message) exchange?.emit(message);
    };
    const onStart = (abort: () => void): void => {
      exchange?.onCancel(() => {
        abort();
        void this.send(notification('notifications/cancelled', { requestId: request.id }));
      });
    };
    const handlers: Partial<HttpRequest> = { onStart, onEvent: ({ data }) => take(data) };
    const until = performance.now() + this.wire.patienceMs;
    const isPatient = (): boolean => !this.#closed && performance.now() < until;
    const response = await patiently(request, isPatient, () =>
      this.#http('POST', request, handlers),
    );
    if (response.body.length > 0) take(response.body);
    return { response, answer };
  }

  #http(
    method: HttpRequest['method'],
    message: Message | undefined,
    handlers: Partial<HttpRequest>,
  ): Promise<HttpResponse> {
    const headers = (): Record<string, string> =>
      this.#headers(message?.kind === 'request' ? message : undefined);
    return sendProved(this.wire, { method, message, headers, handlers });
  }

  #headers(call: Request | undefined): Record<string, string> {
    const headers: Record<string, string> = {
      'content-type': 'application/json',
      accept: 'application/json, text/event-stream',
    };
    if (call && statedRevision(call.params) !== undefined) {
      return { ...headers, ...mirrorHeaders(call, this.schemas) };
    }
    if (call?.method === 'initialize') return headers;
    if (this.#session) headers[SESSION_HEADER] = this.#session.id;
    if (this.revision !== undefined) headers[REVISION_HEADER] = this.revision;
    return headers;
  }

  #remember(request: Request, result: JsonObject, { headers }: HttpResponse): void {
    const { method, params } = request;
    if (SETTINGS.includes(method)) {
      const key = JSON.stringify(params?.['uri'] ?? null);
      if (method === 'resources/unsubscribe') this.#settings.delete(key);
      else this.#settings.set(key, request);
    }
    const id = headers[SESSION_HEADER];
    if (method !== 'initialize' || typeof id !== 'string') return;
    const { protocolVersion } = result;
    if (typeof protocolVersion === 'string') this.revision = protocolVersion;
    this.#greeting = params;
    this.#session = { id };
    if (this.unprompted) void this.#listen(this.#session, this.unprompted);
  }

  #reopen(lost: GateSession): Promise<void> {
    const reopen = async (): Promise<void> => {
      const greeting = ownRequest('initialize', this.#greeting);
      const { response, answer } = await this.#ask(greeting, undefined);
      if (!answer?.result) throw noAnswer(this.wire.url, response).with({ ran: false });
      this.#remember(greeting, answer.result, response);
      for (const { method, params } of [...this.#settings.values()]) {
        await this.#ask(ownRequest(method, params), undefined);
      }
    };
    return (lost.successor ??= reopen().catch((error: unknown) => {
      lost.successor = undefined;
      // Whatever became of the greeting, the request that waits for it has not been acted on.
      throw error instanceof AcleError ? error.with({ ran: false }) : error;
    }));
  }

  async #listen(session: GateSession, unprompted: Outlet): Promise<void> {
    this.#stopListening?.();
    const handlers: Partial<HttpRequest> = {
      onStart: (abort) => (this.#stopListening = abort),
      onEvent: ({ data }) => {
        const message = readable(data);
        if (message && message.kind !== 'response') unprompted(message);
      },
    };
    while (!this.#closed && this.#session === session) {
      const response = await this.#http('GET', undefined, handlers).catch(() => undefined);
      if (response?.status === 404) await this.#reopen(session).catch(() => undefined);
      await sleep(LISTEN_AGAIN_MS, undefined, { ref: false });
    }
  }
}

/** A request that the Host makes itself. */
export function ownRequest(method: string, params: JsonObject | undefined): Request {
  return { kind: 'request', id: hostId(), method, params };
}

function readable(text: string | Buffer): Message | undefined {
  try {
    return parseMessage(text);
  } catch (error) {
    if (error instanceof MalformedMessage) return undefined;
    throw error;
  }
}
