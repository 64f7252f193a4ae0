import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';

import { type Json, stringifyJson } from '../../json/json.js';
import { type Message, type Response, writeMessage } from '../message.js';

/** Node's own fetch gives up on a silent response after 300 s, and many proxies after 60 s. */
const KEEP_ALIVE_MS = 15_000;

/** A reader that falls this far behind is cut off, so it can't make the gate hoard its output. */
const MAX_UNREAD_BYTES = 128 * 1024 * 1024;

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
  readonly #keepAlive = setInterval(() => this.#write(': keep-alive\n\n'), KEEP_ALIVE_MS).unref();

  constructor(private readonly out: ServerResponse) {}

  /** Starts the stream with nothing to say yet. */
  open(): void {
    this.#write(': open\n\n');
  }

  send(message: Message): void {
    this.#write(`event: message\ndata: ${writeMessage(message)}\n\n`);
  }

  end(response?: Response, status = 200, headers?: OutgoingHttpHeaders): void {
    clearInterval(this.#keepAlive);
    if (response && !this.out.headersSent) {
      sendText(this.out, status, writeMessage(response), headers);
      return;
    }
    if (response) this.send(response);
    else this.#write(': closed\n\n');
    this.out.end();
  }

  #write(text: string): void {
    const { out } = this;
    if (out.destroyed || out.writableEnded) return;
    if (!out.headersSent) out.writeHead(200, STREAM_HEADERS);
    if (out.writableLength > MAX_UNREAD_BYTES) out.destroy();
    else out.write(text);
  }
}

export function sendJson(
  out: ServerResponse,
  status: number,
  body: Json,
  headers?: OutgoingHttpHeaders,
): void {
  sendText(out, status, stringifyJson(body), headers);
}

function sendText(
  out: ServerResponse,
  status: number,
  text: string,
  headers?: OutgoingHttpHeaders,
): void {
  const length = Buffer.byteLength(text);
  out.writeHead(status, {
    'content-type': 'application/json',
    'content-length': length,
    ...headers,
  });
  out.end(text);
}
