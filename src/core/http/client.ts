import type { IncomingHttpHeaders } from 'node:http';
import { StringDecoder } from 'node:string_decoder';

import { createParser, type EventSourceMessage } from 'eventsource-parser';
import { Agent, type Dispatcher } from 'undici';

import { AcleError, cancellation, messageOf, systemCode } from '../errors/errors.js';
import { shownUrl } from '../text/text.js';

export interface HttpRequest {
  readonly url: URL;
  readonly method: 'GET' | 'POST' | 'DELETE';
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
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
  /** Empty for an event stream. */
  readonly body: Buffer;
}

const MAX_REDIRECTS = 3;

/** HTTP on undici's `dispatch`, which is several times faster than `fetch`, with event streams. */
export class HttpClient {
  readonly #dispatcher: Dispatcher;

  constructor(
    private readonly maxBytes: number,
    connect?: Agent.Options['connect'],
  ) {
    // Deadlines belong to calls, which progress extends; a silent stream is not a fault.
    this.#dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0, connect });
  }

  /**
   * Settles when the response has ended. Only 307 and 308 within the origin are followed, so
   * credentials never travel elsewhere.
   *
   * @throws `unreachable`, whose `details.sent` says whether the request may have arrived
   */
  async send(request: HttpRequest): Promise<HttpResponse> {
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

  close(): Promise<void> {
    return this.#dispatcher.destroy();
  }

  #dispatch(request: HttpRequest, url: URL): Promise<HttpResponse> {
    return new Promise((resolve, reject) => {
      const { method, headers, body } = request;
      const receiver = new Receiver(request, this.maxBytes, resolve, reject);
      request.onStart?.(() => receiver.abort(cancellation()));
      const path = url.pathname + url.search;
      this.#dispatcher.dispatch({ origin: url.origin, path, method, headers, body }, receiver);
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
    private readonly maxBytes: number,
    private readonly resolve: (response: HttpResponse) => void,
    private readonly reject: (error: Error) => void,
  ) {}

  abort(reason: Error): void {
    this.#aborted = reason;
    this.reject(reason);
    this.#controller?.abort(reason);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller;
    if (this.#aborted) controller.abort(this.#aborted);
  }

  onResponseStart(_: unknown, status: number, headers: IncomingHttpHeaders): void {
    this.#head = { status, headers };
    this.request.onHead?.(status, headers);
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
    this.resolve({ ...this.#head, body: Buffer.concat(this.#chunks) });
  }

  onResponseError(_: unknown, error: Error): void {
    const sent = this.#controller !== undefined;
    const what = sent ? 'The connection broke to' : "Can't reach";
    const why = messageOf(error) || systemCode(error);
    const message = `${what} ${shownUrl(this.request.url)} (${why ?? 'no reason'}). Check that it is running.`;
    this.reject(new AcleError('unreachable', message, { sent }));
  }

  #tooLarge(): void {
    const why = `A response is over ${this.maxBytes} bytes. Raise limits.messageBytes.`;
    this.abort(new AcleError('limit_exceeded', why, { sent: true }));
  }
}
