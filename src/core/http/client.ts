import type { IncomingHttpHeaders } from 'node:http';
import { StringDecoder } from 'node:string_decoder';

import { createParser, type EventSourceMessage } from 'eventsource-parser';
import { Agent, type buildConnector, type Dispatcher, Pool, ProxyAgent } from 'undici';

import { AcleError, cancellation, messageOf, systemCode } from '../errors/errors.js';
import { VERSION } from '../platform/package.js';
import { shownUrl } from '../text/text.js';
import { Cookies } from './cookies.js';
import { plainReason, proxyAdvice, tlsAdvice } from './failure.js';
import { proxyFor, proxyLogin, type ProxyVariables } from './proxy.js';

export interface HttpRequest {
  readonly url: URL;
  readonly method: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string;
  /** Fails the request, for example at a deadline. Without it, a request may take any time. */
  readonly signal?: AbortSignal;
  /** Replaces the client's `maxBytes`, once the headers are in. `unread` drops the body. */
  readonly bodyLimit?: (status: number, headers: IncomingHttpHeaders) => number | 'unread';
  /** Called when the headers are in, before any event. */
  readonly onHead?: (status: number, headers: IncomingHttpHeaders) => void;
  /** Called for each event of a stream, and with the milliseconds of a `retry` field. */
  readonly onEvent?: (event: EventSourceMessage) => void;
  readonly onRetry?: (ms: number) => void;
  /** Is handed the function that aborts the request. It may throw, and nothing is sent. */
  readonly onStart?: (abort: () => void) => void;
}

export interface HttpResponse {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  /** Empty for an event stream that went to `onEvent`. */
  readonly body: Buffer;
}

export interface HttpClientOptions {
  /** The largest body, or the largest event of a stream. */
  readonly maxBytes: number;
  /** Follow 307 and 308 within the origin, so that credentials never travel elsewhere. */
  readonly followsRedirects?: boolean;
  /** What names the proxies. The default is acle's environment, and `{}` means none. */
  readonly proxies?: ProxyVariables;
  /** The server whose cookies are sent back to it. */
  readonly cookiesOf?: URL;
  readonly connect?: Agent.Options['connect'];
  /** The most connections to one origin. */
  readonly connections?: number;
}

/** A request that got no whole response. `details.sent` says whether it may have arrived. */
export class HttpFailure extends AcleError {
  constructor(
    code: 'unreachable' | 'limit_exceeded',
    message: string,
    sent: boolean,
    /** The cause alone, for a caller that gives its own advice. */
    readonly reason: string,
    /** The next step, if the cause lies in TLS or a proxy. */
    readonly advice?: string,
  ) {
    super(code, message, { sent });
  }
}

const MAX_REDIRECTS = 3;
/** A silent stream is no fault. A request with a deadline brings a signal. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };
const USER_AGENT = `acle/${VERSION}`;

/**
 * Every request that acle makes for itself goes through here. It uses undici's `dispatch`, which is
 * several times faster than `fetch`. undici's own `maxResponseSize` would end a long event stream,
 * and its interceptors redirect to other origins and can't tell whether a request was sent.
 */
export class HttpClient {
  readonly #direct: Dispatcher;
  readonly #proxied = new Map<string, Dispatcher>();
  readonly #cookies: Cookies | undefined;

  constructor(private readonly options: HttpClientOptions) {
    const { connect, connections, cookiesOf } = options;
    this.#cookies = cookiesOf && new Cookies(cookiesOf.origin);
    this.#direct = new Agent({ connect, connections });
  }

  /** Settles when the response has ended. @throws HttpFailure */
  async send(request: HttpRequest): Promise<HttpResponse> {
    if (!this.options.followsRedirects) return this.#dispatch(request, request.url);
    let { url } = request;
    for (let redirects = 0; ; redirects += 1) {
      const response = await this.#dispatch(request, url);
      const { location } = response.headers;
      const moved = (response.status === 307 || response.status === 308) && location !== undefined;
      const next = moved && URL.canParse(location, url.href) ? new URL(location, url) : undefined;
      if (next?.origin !== url.origin || redirects === MAX_REDIRECTS) return response;
      url = next;
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.#direct, ...this.#proxied.values()].map((it) => it.destroy()));
  }

  async #dispatch(given: HttpRequest, url: URL): Promise<HttpResponse> {
    const { method, body, signal } = given;
    const headers: Record<string, string> = { 'user-agent': USER_AGENT, ...given.headers };
    const kept = this.#cookies?.headerFor(url);
    const cookie = kept && (await kept);
    if (cookie) headers['cookie'] = [headers['cookie'], cookie].filter(Boolean).join('; ');
    const onHead: HttpRequest['onHead'] = (status, received) => {
      this.#cookies?.keep(url, received['set-cookie']);
      given.onHead?.(status, received);
    };
    const proxy = proxyFor(url, this.options.proxies);
    const dispatcher = proxy ? this.#through(proxy) : this.#direct;
    return new Promise((resolve, reject) => {
      const request = { ...given, onHead };
      const receiver = new Receiver(request, proxy, this.options.maxBytes, resolve, reject);
      request.onStart?.(() => receiver.abort(cancellation()));
      const giveUp = (): void => receiver.abort(receiver.unreachable(signal?.reason));
      if (signal?.aborted) giveUp();
      signal?.addEventListener('abort', giveUp);
      const [origin, path] = [url.origin, url.pathname + url.search];
      dispatcher.dispatch({ origin, path, method, headers, body, ...NO_TIMEOUTS }, receiver);
    });
  }

  #through(proxy: URL): Dispatcher {
    const { connect, connections } = this.options;
    const agent =
      this.#proxied.get(proxy.href) ??
      new ProxyAgent({
        uri: proxy.origin,
        token: proxyLogin(proxy),
        headers: { 'user-agent': USER_AGENT },
        requestTls: typeof connect === 'function' ? undefined : connect,
        connections,
        clientFactory: proxyPool,
        // Proxies commonly allow a tunnel only to port 443, so plain HTTP goes as a request.
        proxyTunnel: false,
      });
    this.#proxied.set(proxy.href, agent);
    return agent;
  }
}

/** undici would send even a proxy's IP address as the TLS server name, which RFC 6066 forbids. */
function proxyPool(proxy: URL, options: object): Dispatcher {
  const { connect } = options as { connect: buildConnector.connector };
  return new Pool(proxy, {
    connect: (target, done) =>
      connect({ ...target, host: proxy.host, servername: undefined }, done),
  });
}

class Receiver implements Dispatcher.DispatchHandler {
  #controller: Dispatcher.DispatchController | undefined;
  #aborted: Error | undefined;
  #head: Omit<HttpResponse, 'body'> = { status: 0, headers: {} };
  #feed: ((chunk: Buffer) => void) | undefined;
  readonly #chunks: Buffer[] = [];
  #size = 0;

  constructor(
    private readonly request: HttpRequest,
    private readonly proxy: URL | undefined,
    private maxBytes: number,
    private readonly resolve: (response: HttpResponse) => void,
    private readonly reject: (error: Error) => void,
  ) {}

  abort(reason: Error): void {
    if (this.#aborted) return;
    this.#aborted = reason;
    this.reject(reason);
    this.#controller?.abort(reason);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller;
    if (this.#aborted) controller.abort(this.#aborted);
  }

  onResponseStart(_: unknown, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    this.#head = { status, headers };
    this.request.onHead?.(status, headers);
    const limit = this.request.bodyLimit?.(status, headers) ?? this.maxBytes;
    if (limit === 'unread') {
      this.resolve({ status, headers, body: Buffer.alloc(0) });
      this.abort(cancellation());
      return;
    }
    this.maxBytes = limit;
    if (this.request.onEvent === undefined) return;
    if (status !== 200 || !/^text\/event-stream/i.test(String(headers['content-type']))) return;
    const decoder = new StringDecoder();
    const parser = createParser({
      maxBufferSize: this.maxBytes,
      onEvent: this.request.onEvent,
      onRetry: this.request.onRetry,
      onError: ({ type }) => type === 'max-buffer-size-exceeded' && this.#tooLarge(),
    });
    this.#feed = (chunk) => parser.feed(decoder.write(chunk));
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    if (this.#aborted) return;
    if (this.#feed) this.#feed(chunk);
    else if ((this.#size += chunk.length) > this.maxBytes) this.#tooLarge();
    else this.#chunks.push(chunk);
  }

  onResponseEnd(): void {
    // A last CR could be half of a CRLF, so the parser is still holding that line back.
    this.#feed?.(Buffer.from('\n'));
    // The connection may serve another request by the time that this one's deadline passes.
    this.#controller = undefined;
    this.resolve({ ...this.#head, body: Buffer.concat(this.#chunks) });
  }

  onResponseError(_: unknown, error: Error): void {
    this.reject(this.unreachable(error));
  }

  unreachable(error: unknown): HttpFailure {
    const sent = this.#controller !== undefined;
    const what = sent ? 'The connection broke to' : "Can't reach";
    const why = plainReason(messageOf(error)) || (systemCode(error) ?? 'the connection failed');
    const isProxys = this.proxy && (!sent || why.includes('407'));
    const advice = isProxys ? proxyAdvice(why, this.proxy) : tlsAdvice(why);
    const cause = `${what} ${shownUrl(this.request.url)} (${why}).`;
    const message = `${cause} ${advice ?? 'Check that it is running.'}`;
    return new HttpFailure('unreachable', message, sent, why, advice);
  }

  #tooLarge(): void {
    const message = `A response is over ${this.maxBytes} bytes. Raise limits.messageBytes.`;
    const why = `its answer is larger than ${this.maxBytes} bytes`;
    this.abort(new HttpFailure('limit_exceeded', message, true, why));
  }
}
