import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';

import type { Log } from '../../errors/log.js';
import { type Json, stringifyJson } from '../../json/json.js';
import { weightOf } from '../../json/large.js';
import { SHORT_BYTES } from '../limits.js';
import { type Message, messageParts, type Response, withheld } from '../message.js';

/** Node's own fetch gives up on a silent response after 300 s, and many proxies after 60 s. */
const KEEP_ALIVE_MS = 15_000;

const STREAM_HEADERS = {
  'content-type': 'text/event-stream',
  'cache-control': 'no-cache, no-transform',
  'x-accel-buffering': 'no',
};

/**
 * The reply to one HTTP request: plain JSON if the response comes first and soon, and otherwise
 * an event stream. Events are always built here and carry no id, so no stream can be replayed.
 */
export class Reply {
  readonly #keepAlive = setInterval(() => this.#write([': keep-alive\n\n']), KEEP_ALIVE_MS).unref();

  /** `unread` is told how far behind the reader is, and gives false if that is too far. */
  constructor(
    private readonly out: ServerResponse,
    private readonly unread: (bytes: number) => boolean,
    private readonly log: Log,
  ) {}

  /** Starts the stream with nothing to say yet. */
  open(): void {
    this.#write([': open\n\n']);
  }

  send(message: Message): void {
    if (!this.out.destroyed) this.#write(messageParts(message, 'event: message\ndata: ', '\n\n'));
  }

  end(answered?: Response, status = 200, headers?: OutgoingHttpHeaders): void {
    clearInterval(this.#keepAlive);
    const { out } = this;
    const isTooMuch = !this.unread(out.writableLength) && weightOf(answered) > SHORT_BYTES;
    const response =
      answered && isTooMuch ? withheld(answered, 'its part of limits.bufferBytes') : answered;
    if (response && !out.headersSent) sendText(out, status, messageParts(response), headers);
    else {
      if (response) this.send(response);
      else this.#write([': closed\n\n']);
      out.end();
    }
    this.unread(out.writableLength);
  }

  #write(parts: readonly (string | Buffer)[]): void {
    const { out } = this;
    if (out.destroyed || out.writableEnded) return;
    if (!out.headersSent) out.writeHead(200, STREAM_HEADERS);
    if (!this.unread(out.writableLength) && out.writableLength > SHORT_BYTES) {
      this.log.warn(
        'A stream was cut, since its caller has left too much unread (limits.bufferBytes).',
      );
      out.destroy();
      this.unread(0);
      return;
    }
    for (const part of parts) out.write(part, this.#count);
    this.#count();
  }

  readonly #count = (): void => void this.unread(this.out.destroyed ? 0 : this.out.writableLength);
}

export function sendJson(
  out: ServerResponse,
  status: number,
  body: Json,
  headers?: OutgoingHttpHeaders,
): void {
  sendText(out, status, [stringifyJson(body)], headers);
}

function sendText(
  out: ServerResponse,
  status: number,
  parts: (string | Buffer)[],
  headers?: OutgoingHttpHeaders,
): void {
  const length = parts.reduce((sum, part) => sum + Buffer.byteLength(part), 0);
  out.writeHead(status, {
    'content-type': 'application/json',
    'content-length': length,
    ...headers,
  });
  const last = parts.pop();
  for (const part of parts) out.write(part);
  out.end(last);
}
