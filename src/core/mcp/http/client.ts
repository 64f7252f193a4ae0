import { setTimeout as sleep } from 'node:timers/promises';

import type { HttpClient, HttpRequest, HttpResponse } from '../../http/client.js';
import { type Message, writeMessage } from '../message.js';
import { statedRevision } from '../revision.js';
import { type InputSchemas, mirrorHeaders, REVISION_HEADER, SESSION_HEADER } from './headers.js';

export const RECONNECT_MS = 1000;
const GOODBYE_MS = 1000;

type Headers = Record<string, string>;

/** What a client shows a server with each request. */
export interface ClientCredentials {
  headers(method: string, url: URL, sent?: { message: Message; body: string }): Promise<Headers>;
  /** The server refused these headers. True if other ones are worth a try. */
  rejected(headers: Readonly<Headers>): boolean;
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
      ...(lastEventId !== undefined && { 'last-event-id': lastEventId }),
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
    while (!this.#closed && this.session === session) {
      const response = await this.get({ onStart, onMessage }).catch(() => undefined);
      if (response && !goesOn(response)) return;
      await sleep(RECONNECT_MS, undefined, { ref: false });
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
   * One request with the credentials, which are replaced once after a 401. `headers` is called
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
        headers: { ...shown, ...headers() },
      });
      if (response.status !== 401 || attempt > 1 || !this.credentials?.rejected(shown))
        return response;
    }
  }

  #sessionHeaders(): Headers {
    const { session, revision } = this;
    return {
      ...(session !== undefined && { [SESSION_HEADER]: session }),
      ...(revision !== undefined && { [REVISION_HEADER]: revision }),
    };
  }
}

function streamed({ onMessage, onEventId, ...others }: StreamHandlers): Partial<HttpRequest> {
  const onEvent: HttpRequest['onEvent'] = ({ id, event = 'message', data }) => {
    if (id !== undefined) onEventId?.(id);
    if (event === 'message' && data !== '') onMessage?.(data);
  };
  return { ...others, onEvent };
}
