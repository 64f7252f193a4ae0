import { setTimeout as sleep } from 'node:timers/promises';

import type { Clock } from '../base/clock.js';
import { AcleError } from '../base/errors.js';
import type { JsonObject } from '../base/json.js';
import type { TokenSource } from '../identity/access-token.js';
import type { SigningKey } from '../identity/keys.js';
import { makeProof } from '../identity/proof.js';
import { hostId, LEASE_METHOD, META_LEASE, metaText } from '../mcp/acle-meta.js';
import type { Exchange, Outlet } from '../mcp/conversation.js';
import type { HttpClient, HttpRequest, HttpResponse } from '../mcp/http/client.js';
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
  writeMessage,
} from '../mcp/message.js';
import { statedRevision } from '../mcp/revision.js';

const RETRY_MS = 200;
const LISTEN_AGAIN_MS = 1000;
const GOODBYE_MS = 1000;

/** Requests whose effect a session keeps, and a new session must be told again. */
const SETTINGS = ['logging/setLevel', 'resources/subscribe', 'resources/unsubscribe'];

/** Requests that run no tool, and so may be sent again when their connection breaks. */
const HARMLESS = [LEASE_METHOD, 'initialize', 'server/discover', 'ping', 'tools/list'];

/** How a Host reaches one gate. */
export interface Wire {
  readonly url: URL;
  readonly client: HttpClient;
  readonly tokens: TokenSource;
  readonly key: SigningKey;
  readonly clock: Clock;
  /** How long a request that has not left is tried again, as while a gate restarts. */
  readonly patienceMs: number;
}

interface GateSession {
  readonly id: string;
  /** Replaces this session once the gate has forgotten it. */
  successor?: Promise<void>;
}

/**
 * One client's messages to a gate, with token and proof. It sends a call again only if the gate is
 * known not to have acted on it.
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
    const response = await this.#patiently(request, () => this.#http('POST', request, handlers));
    if (response.body.length > 0) take(response.body);
    return { response, answer };
  }

  async #patiently({ method }: Request, send: () => Promise<HttpResponse>): Promise<HttpResponse> {
    const until = performance.now() + this.wire.patienceMs;
    const isPatient = (): boolean => !this.#closed && performance.now() < until;
    for (let again = false; ; again = true) {
      if (again) await sleep(RETRY_MS);
      try {
        const response = await send();
        if (!(saysComeBack(response) && isPatient())) return response;
      } catch (error) {
        if (!(error instanceof AcleError) || error.details['sent'] === undefined) throw error;
        const ran = error.details['sent'] === true;
        const harmless = error.code === 'unreachable' && HARMLESS.includes(method);
        if ((!ran || harmless) && isPatient()) continue;
        throw new AcleError(error.code, error.message, { ran });
      }
    }
  }

  async #http(
    method: HttpRequest['method'],
    message: Message | undefined,
    handlers: Partial<HttpRequest>,
    retry = true,
  ): Promise<HttpResponse> {
    const { url, client, tokens, key, clock } = this.wire;
    const { value: token, scheme } = await tokens.token();
    const body = message && writeMessage(message);
    const call = message?.kind === 'request' ? message : undefined;
    const lease = metaText(call?.params, META_LEASE);
    const headers = { ...this.#headers(call), authorization: `${scheme} ${token}` };
    const proved = lease !== undefined || call?.method === LEASE_METHOD || scheme === 'DPoP';
    const proof = proved && makeProof({ method, url: url.href, token, lease, body }, key, clock());
    const sent = proof ? { ...headers, dpop: proof } : headers;
    const response = await client.send({ ...handlers, url, method, headers: sent, body });
    if (response.status !== 401 || !retry) return response;
    tokens.discard(token);
    return this.#http(method, message, handlers, false);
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

/** What a gate answers while it starts, before it looks at any request. */
function saysComeBack({ status, headers }: HttpResponse): boolean {
  return status === 503 && headers['retry-after'] !== undefined;
}

/** Any other 5xx, or a stream that ends early, leaves open whether the gate acted. */
function noAnswer({ origin, pathname }: URL, response: HttpResponse): AcleError {
  const { status } = response;
  const cause = `${origin}${pathname} answered HTTP ${status} with no MCP answer.`;
  const ran = status < 300 || (status >= 500 && !saysComeBack(response));
  return new AcleError('unreachable', `${cause} Check that it is a running acle gate.`, { ran });
}
