import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../errors/errors.js';
import { HttpClient, type HttpResponse } from '../http/client.js';
import { busyReason, ingressAdvice, retryAfter } from '../http/failure.js';
import { isThisMachine } from '../http/listen.js';
import type { ProxyVariables } from '../http/proxy.js';
import { type Json, type JsonObject, objectOf } from '../json/json.js';
import { tryParseJson } from '../json/parse-json.js';
import { LEASE_METHOD, ownRequest } from '../mcp/acle-meta.js';
import type { Exchange, Outlet } from '../mcp/conversation.js';
import { StreamableClient } from '../mcp/http/client.js';
import { SESSION_HEADER } from '../mcp/http/headers.js';
import { DEFAULT_LIMITS, RECEIPT_ROOM_BYTES } from '../mcp/limits.js';
import {
  type Answer,
  errorText,
  MalformedMessage,
  type Message,
  notification,
  parseMessage,
  type Request,
} from '../mcp/message.js';
import { statedRevision } from '../mcp/revision.js';
import { shownUrl } from '../text/text.js';
import type { GateConnection, GateLink, LinkOptions } from './connection.js';
import { notAGate } from './terms.js';

const RETRY_MS = 200;

/** Requests that run no tool, and so may be sent again when their connection breaks. */
const HARMLESS = [LEASE_METHOD, 'initialize', 'server/discover', 'ping', 'tools/list'];

/** Requests whose effect a session keeps, so that a new session must be told them again. */
const SETTINGS = ['logging/setLevel', 'resources/subscribe', 'resources/unsubscribe'];

/** The connection to a gate in another process. */
export class HttpConnection implements GateConnection {
  readonly #http: HttpClient;

  /** An unsent request is tried again for `retryMs`, for example while the gate restarts. */
  constructor(
    readonly url: URL,
    private readonly retryMs = 0,
    messageBytes = DEFAULT_LIMITS.messageBytes,
    proxies?: ProxyVariables,
  ) {
    if (url.protocol !== 'https:' && !isThisMachine(url.hostname)) {
      const cause = `Your token would cross the network unencrypted to ${url.host}.`;
      throw new AcleError('usage', `${cause} Use the gate's https URL, or a tunnel to loopback.`);
    }
    const maxBytes = messageBytes + RECEIPT_ROOM_BYTES;
    this.#http = new HttpClient({ maxBytes, followsRedirects: true, cookiesOf: url, proxies });
  }

  async document(name: string): Promise<Json> {
    const [gate, url] = [this.url, new URL(`${this.url.href}/${name}`)];
    const { status, body } = await this.#http
      .send({ url, method: 'GET' })
      .catch((error: unknown) => {
        throw error instanceof AcleError
          ? new AcleError(error.code, error.message.replace(shownUrl(url), shownUrl(gate)))
          : error;
      });
    const document = tryParseJson(body);
    const advice = document === undefined ? ingressAdvice(status) : undefined;
    if (advice !== undefined) {
      throw new AcleError('unreachable', `${shownUrl(gate)} answered HTTP ${status}. ${advice}`);
    }
    if (document === undefined) throw notAGate(gate, status);
    if (status === 200) return document;
    const { message } = objectOf(objectOf(document)['error']);
    throw notAGate(gate, status, typeof message === 'string' ? message : undefined);
  }

  link({ credentials, schemas, revision, unprompted }: LinkOptions): GateLink {
    const client = new StreamableClient(this.url, this.#http, schemas, credentials);
    client.revision = revision;
    return new HttpGateLink(client, this.retryMs, unprompted);
  }

  close(): Promise<void> {
    return this.#http.close();
  }
}

/**
 * Opens its session again if the gate forgets it. It sends a call again only if the gate is known
 * not to have acted on it.
 */
class HttpGateLink implements GateLink {
  #greeting: JsonObject | undefined;
  readonly #settings = new Map<string, Request>();
  #reopening: Promise<void> | undefined;

  constructor(
    private readonly client: StreamableClient,
    private readonly retryMs: number,
    private readonly unprompted: Outlet | undefined,
  ) {}

  get session(): string | undefined {
    return this.client.session;
  }

  get revision(): string | undefined {
    return this.client.revision;
  }

  async request(request: Request, exchange?: Exchange): Promise<Answer> {
    const { session } = this;
    let { response, answer } = await this.#ask(request, exchange);
    if (response.status === 404 && session && statedRevision(request.params) === undefined) {
      await this.#reopen(session);
      ({ response, answer } = await this.#ask(request, exchange));
    }
    if (answer === undefined) throw noAnswer(this.client.url, response);
    if (answer.error && response.status === 403) {
      // A policy doesn't know the URL of its gate.
      const login = `"acle login ${this.client.url.href} `;
      const message = errorText(answer.error).replace('"acle login URL ', () => login);
      return { error: { ...answer.error, message } };
    }
    if (answer.result) this.#remember(request, answer.result, response);
    return answer;
  }

  /** If the message is lost, so is the session that it was for. */
  async send(message: Exclude<Message, Request>): Promise<void> {
    if (this.session !== undefined) await this.client.post(message).catch(() => undefined);
  }

  close(): Promise<void> {
    return this.client.close();
  }

  async #ask(
    given: Request,
    exchange: Exchange | undefined,
  ): Promise<{ response: HttpResponse; answer: Answer | undefined }> {
    // Under an id that is used once, a cancellation holds even if it gets to the gate first.
    const inSession = this.session && statedRevision(given.params) === undefined;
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
    const response = await this.#retryUnsent(request, () =>
      this.client.post(request, { onStart, onMessage: take }),
    );
    if (response.body.length > 0) take(response.body);
    return { response, answer };
  }

  /** For `retryMs`, sends again what the gate has not acted on or what runs no tool. */
  async #retryUnsent(
    { method }: Request,
    send: () => Promise<HttpResponse>,
  ): Promise<HttpResponse> {
    const until = performance.now() + this.retryMs;
    const mayRetry = (): boolean => !this.client.closed && performance.now() < until;
    for (let again = false; ; again = true) {
      if (again) await sleep(RETRY_MS);
      try {
        const response = await send();
        if (!(saysComeBack(response) && mayRetry())) return response;
        // A gate that is starting says one second, and is often ready sooner.
        const waitMs = (retryAfter(response) ?? 0) * 1000;
        if (waitMs > 1000 && performance.now() + waitMs > until) return response;
        if (waitMs > 1000) await sleep(waitMs);
      } catch (error) {
        if (!(error instanceof AcleError) || error.details['sent'] === undefined) throw error;
        const ran = error.details['sent'] === true;
        const harmless = error.code === 'unreachable' && HARMLESS.includes(method);
        if ((!ran || harmless) && mayRetry()) continue;
        throw new AcleError(error.code, error.message, { ran });
      }
    }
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
    if (typeof protocolVersion === 'string') this.client.revision = protocolVersion;
    this.#greeting = params;
    this.client.session = id;
    if (this.unprompted) void this.#listen(id, this.unprompted);
  }

  /** Requests that find the same session lost share one new session. */
  async #reopen(lost: string): Promise<void> {
    const reopen = async (): Promise<void> => {
      const greeting = ownRequest('initialize', this.#greeting);
      const { response, answer } = await this.#ask(greeting, undefined);
      if (!answer?.result) throw noAnswer(this.client.url, response);
      this.#remember(greeting, answer.result, response);
      for (const { method, params } of [...this.#settings.values()]) {
        await this.#ask(ownRequest(method, params), undefined);
      }
    };
    if (this.session === lost) {
      this.#reopening ??= reopen().finally(() => (this.#reopening = undefined));
    }
    await this.#reopening?.catch((error: unknown) => {
      // Whatever became of the greeting, the request that waits for it has not been acted on.
      throw error instanceof AcleError ? error.with({ ran: false }) : error;
    });
  }

  #listen(session: string, unprompted: Outlet): Promise<void> {
    const onMessage = (text: string): void => {
      const message = readable(text);
      if (message && message.kind !== 'response') unprompted(message);
    };
    return this.client.listen(onMessage, ({ status }) => {
      if (status === 404) this.#reopen(session).catch(() => undefined);
      return true;
    });
  }
}

/** What a gate answers while it starts, before it looks at any request. */
function saysComeBack({ status, headers }: HttpResponse): boolean {
  return status === 503 && headers['retry-after'] !== undefined;
}

/** Any other 5xx, or a stream that ends early, leaves open whether the gate acted. */
function noAnswer({ origin, pathname }: URL, response: HttpResponse): AcleError {
  const { status } = response;
  const why =
    busyReason(response) ??
    `answered HTTP ${status} with no MCP answer. ${ingressAdvice(status) ?? 'Check that it is a running acle gate.'}`;
  const ran = status < 300 || (status >= 500 && !saysComeBack(response));
  return new AcleError('unreachable', `${origin}${pathname} ${why}`, {
    ran,
    retryAfterSeconds: retryAfter(response),
  });
}

function readable(text: string | Buffer): Message | undefined {
  try {
    return parseMessage(text);
  } catch (error) {
    if (error instanceof MalformedMessage) return undefined;
    throw error;
  }
}
