import type { IncomingHttpHeaders } from 'node:http';
import { StringDecoder } from 'node:string_decoder';

import { createParser, type EventSourceMessage } from 'eventsource-parser';
import { Agent, type Dispatcher, EnvHttpProxyAgent } from 'undici';

import { AcleError, cancellation, messageOf, systemCode } from '../errors/errors.js';
import { shownUrl } from '../text/text.js';
import { isLoopbackHost } from './listen.js';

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
  /** Honour `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, except for loopback. */
  readonly usesProxy?: boolean;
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
  ) {
    super(code, message, { sent });
  }
}

const MAX_REDIRECTS = 3;
/** A silent stream is no fault. A request with a deadline brings a signal. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };

/**
 * Every request that acle makes for itself goes through here. It uses undici's `dispatch`, which is
 * several times faster than `fetch`. undici's own `maxResponseSize` would end a long event stream,
 * and its interceptors redirect to other origins and can't tell whether a request was sent.
 */
export class HttpClient {
  readonly #direct: Dispatcher;
  #proxy: Dispatcher | undefined;

  constructor(private readonly options: HttpClientOptions) {
    const { connect, connections } = options;
    this.#direct = new Agent({ ...NO_TIMEOUTS, connect, connections });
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
    await Promise.all([this.#direct.destroy(), this.#proxy?.destroy()]);
  }

  #dispatch(request: HttpRequest, url: URL): Promise<HttpResponse> {
    return new Promise((resolve, reject) => {
      const { method, headers, body, signal } = request;
      const { maxBytes, usesProxy } = this.options;
      const receiver = new Receiver(request, maxBytes, resolve, reject);
      request.onStart?.(() => receiver.abort(cancellation()));
      const giveUp = (): void => receiver.abort(receiver.unreachable(signal?.reason));
      if (signal?.aborted) giveUp();
      signal?.addEventListener('abort', giveUp);
      const dispatcher =
        usesProxy && !isLoopbackHost(url.hostname)
          ? (this.#proxy ??= new EnvHttpProxyAgent(NO_TIMEOUTS))
          : this.#direct;
      const path = url.pathname + url.search;
      dispatcher.dispatch({ origin: url.origin, path, method, headers, body }, receiver);
    });
  }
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
    const why = messageOf(error).trim() || (systemCode(error) ?? 'the connection failed');
    const message = `${what} ${shownUrl(this.request.url)} (${why}). Check that it is running.`;
    return new HttpFailure('unreachable', message, sent, why);
  }

  #tooLarge(): void {
    const message = `A response is over ${this.maxBytes} bytes. Raise limits.messageBytes.`;
    const why = `its answer is larger than ${this.maxBytes} bytes`;
    this.abort(new HttpFailure('limit_exceeded', message, true, why));
  }
}
