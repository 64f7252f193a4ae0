import { setTimeout as sleep } from 'node:timers/promises';

import type { HttpClient, HttpRequest, HttpResponse } from '../../http/client.js';
import { retryAfter } from '../../http/failure.js';
import { type Message, writeMessage } from '../message.js';
import { statedRevision } from '../revision.js';
import { type InputSchemas, mirrorHeaders, REVISION_HEADER, SESSION_HEADER } from './headers.js';

export const RECONNECT_MS = 1000;
const MAX_RECONNECT_MS = 30_000;
const GOODBYE_MS = 1000;

type Headers = Record<string, string>;

/** What a client shows a server with each request. */
export interface ClientCredentials {
  headers(method: string, url: URL, sent?: { message: Message; body: string }): Promise<Headers>;
  /** The server refused these headers. True if other ones are worth a try. */
  rejected(headers: Readonly<Headers>, refusal?: HttpResponse['headers']): boolean;
  /** These headers lack a scope. True if there are newer ones. */
  areReplaced?(headers: Readonly<Headers>): Promise<boolean>;
  /** Is shown the headers of each response. */
  received?(headers: HttpResponse['headers']): void;
}

export interface StreamHandlers extends Pick<HttpRequest, 'onStart' | 'onHead' | 'onRetry'> {
  /** Takes the text of each message, if the response is an event stream. */
  readonly onMessage?: (text: string) => void;
  readonly onEventId?: (id: string) => void;
}

/** The client's side of Streamable HTTP, for both eras. A Host and a gate both use it. */
export class StreamableClient {
  /** The owner sets these two from the answer to `initialize`. */
  session: string | undefined;
  revision: string | undefined;
  #closed = false;
  #stopListening: (() => void) | undefined;

  constructor(
    readonly url: URL,
    private readonly http: HttpClient,
    private readonly schemas: InputSchemas,
    private readonly credentials?: ClientCredentials,
  ) {}

  get closed(): boolean {
    return this.#closed;
  }

  post(message: Message, handlers: StreamHandlers = {}): Promise<HttpResponse> {
    const request = { ...streamed(handlers), method: 'POST', body: writeMessage(message) };
    const isSessionless =
      message.kind === 'request' &&
      (message.method === 'initialize' || statedRevision(message.params) !== undefined);
    const headers = (): Headers => ({
      'content-type': 'application/json',
      accept: 'application/json, text/event-stream',
      ...(!isSessionless && this.#sessionHeaders()),
      ...(message.kind !== 'response' && mirrorHeaders(message, this.schemas)),
    });
    return this.send(request, headers, message);
  }

  /** Opens the session's stream, or takes up the one that stopped at `lastEventId`. */
  get(handlers: StreamHandlers, lastEventId?: string): Promise<HttpResponse> {
    return this.send({ ...streamed(handlers), method: 'GET' }, () => ({
      accept: 'text/event-stream',
      ...this.#sessionHeaders(),
      ...(lastEventId && { 'last-event-id': lastEventId }),
    }));
  }

  /** Keeps this session's stream open, for as long as `goesOn` says so of each response. */
  async listen(
    onMessage: (text: string) => void,
    goesOn: (response: HttpResponse) => boolean,
  ): Promise<void> {
    this.#stopListening?.();
    const { session } = this;
    const onStart = (abort: () => void): void => void (this.#stopListening = abort);
    let lastEventId: string | undefined;
    let retryMs = RECONNECT_MS;
    const onEventId = (id: string): void => void (lastEventId = id);
    const onRetry = (ms: number): void => void (retryMs = ms);
    for (let failures = 0; !this.#closed && this.session === session;) {
      const onHead = (status: number): void => void (failures = status === 200 ? 0 : failures);
      const handlers = { onStart, onHead, onMessage, onEventId, onRetry };
      const response = await this.get(handlers, lastEventId).catch(() => undefined);
      const isLasting = response !== undefined && !isPassing(response);
      // The server may have forgotten that event, and still offer a new stream.
      if (isLasting && response.status !== 200 && lastEventId) lastEventId = undefined;
      else if (isLasting && !goesOn(response)) return;
      const waitMs = reconnectMs(retryMs, response ? failures++ : 0, response);
      await sleep(waitMs, undefined, { ref: false });
    }
  }

  /** Ends the session. The HTTP client stays open. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#stopListening?.();
    if (this.session === undefined) return;
    const goodbye = this.send({ method: 'DELETE' }, () => this.#sessionHeaders());
    await Promise.race([goodbye.catch(() => false), sleep(GOODBYE_MS, undefined, { ref: false })]);
  }

  /**
   * One request with the credentials, which are replaced once if they are refused. `headers` is called
   * last, because the session may be replaced while a token is fetched.
   */
  async send(
    request: Omit<HttpRequest, 'url' | 'headers'> & { url?: URL },
    headers: () => Headers,
    message?: Message,
  ): Promise<HttpResponse> {
    const { url = this.url, method, body = '' } = request;
    for (let attempt = 1; ; attempt += 1) {
      const shown =
        (await this.credentials?.headers(method, url, message && { message, body })) ?? {};
      const response = await this.http.send({
        ...request,
        url,
        onHead: (status, received) => {
          this.credentials?.received?.(received);
          request.onHead?.(status, received);
        },
        headers: { ...shown, ...headers() },
      });
      if (attempt > 1 || !(await this.#mayDoBetter(shown, response))) return response;
    }
  }

  async #mayDoBetter(shown: Headers, { status, headers }: HttpResponse): Promise<boolean> {
    if (status === 401) return this.credentials?.rejected(shown, headers) ?? false;
    if (status !== 403 || !String(headers['www-authenticate']).includes('insufficient_scope'))
      return false;
    return (await this.credentials?.areReplaced?.(shown)) ?? false;
  }

  #sessionHeaders(): Headers {
    const { session, revision } = this;
    return {
      ...(session !== undefined && { [SESSION_HEADER]: session }),
      ...(revision !== undefined && { [REVISION_HEADER]: revision }),
    };
  }
}

/** A failure that a balancer or a busy server gives for a while. 409 is a stream not yet seen cut. */
export function isPassing({ status }: HttpResponse): boolean {
  return [408, 409, 429].includes(status) || (status >= 500 && status !== 501);
}

/** How long to wait before opening a stream again. */
export function reconnectMs(retryMs: number, failures: number, last?: HttpResponse): number {
  const asked = Math.max(retryMs, 50, ((last && retryAfter(last)) ?? 0) * 1000);
  const backoff = Math.min(Math.max(retryMs, 50) * 2 ** failures, MAX_RECONNECT_MS);
  // A timer fires at once if its delay is over 24 days.
  return Math.min(Math.max(asked, backoff), 3_600_000);
}

function streamed({ onMessage, onEventId, ...others }: StreamHandlers): Partial<HttpRequest> {
  const onEvent: HttpRequest['onEvent'] = ({ id, event = 'message', data }) => {
    if (id !== undefined) onEventId?.(id);
    if (event === 'message' && data !== '') onMessage?.(data);
  };
  return { ...others, onEvent };
}
