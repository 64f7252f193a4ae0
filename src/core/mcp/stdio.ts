import type { Readable, Writable } from 'node:stream';

import type { Log } from '../errors/log.js';
import { type Channel, type Conversation, Exchange, Session } from './conversation.js';
import {
  INVALID_REQUEST,
  MalformedMessage,
  type Message,
  parseMessage,
  response,
  RpcError,
  toRpcError,
  writeMessage,
} from './message.js';

const NEWLINE = 0x0a;

export interface LineHandler {
  line(bytes: Buffer): void;
  /** A line passed the limit. The rest of it is skipped. */
  overflow(): void;
}

/** The framing of MCP on stdio. Each byte is copied once at most, however it arrives. */
export function splitLines(maxBytes: number, handler: LineHandler): (chunk: Buffer) => void {
  let parts: Buffer[] = [];
  let size = 0;
  let skipping = false;

  const add = (part: Buffer): void => {
    if (skipping || part.length === 0) return;
    size += part.length;
    parts.push(part);
    if (size <= maxBytes) return;
    skipping = true;
    parts = [];
    handler.overflow();
  };

  const finish = (): void => {
    const [only] = parts;
    const line = only && parts.length === 1 ? only : Buffer.concat(parts);
    parts = [];
    size = 0;
    skipping = false;
    if (line.length > 1) handler.line(line);
  };

  return (chunk) => {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      add(chunk.subarray(start, end));
      finish();
      start = end + 1;
    }
    add(chunk.subarray(start));
  };
}

/** After the input ends, how long open requests may still take, as in `echo … | server`. */
const DRAIN_MS = 10_000;

export interface StdioOptions {
  readonly input: Readable;
  readonly output: Writable;
  readonly maxMessageBytes: number;
  readonly log: Log;
}

/** Serves one conversation on stdio, until the client closes its end. */
export async function serveStdio(
  open: (channel: Channel) => Conversation<void>,
  { input, output, maxMessageBytes, log }: StdioOptions,
): Promise<void> {
  const send = (message: Message | undefined): void => {
    if (message) output.write(`${writeMessage(message)}\n`);
  };
  const session = new Session(open({ send, isListening: () => true }), log);
  const pending = new Set<Promise<void>>();

  const line = (bytes: Buffer): void => {
    try {
      const message = parseMessage(bytes);
      const work =
        message.kind === 'request'
          ? session.request(message, new Exchange(send)).then(send)
          : session.accept(message);
      // A subscription never ends by itself, so it is not waited for.
      if (message.kind !== 'request' || message.method !== 'subscriptions/listen')
        pending.add(work);
      void work.then(() => pending.delete(work));
    } catch (error) {
      if (!(error instanceof MalformedMessage)) throw error;
      if (error.meant !== 'response') send(response(error.id, { error: toRpcError(error) }));
    }
  };
  const overflow = (): void => {
    const why = `A message is over ${maxMessageBytes} bytes. Raise limits.messageBytes.`;
    send(response(null, { error: toRpcError(new RpcError(INVALID_REQUEST, why)) }));
  };

  const feed = splitLines(maxMessageBytes, { line, overflow });
  await new Promise((resolve) => {
    input.on('data', feed).once('end', resolve).once('close', resolve).once('error', resolve);
  });
  feed(Buffer.from('\n'));
  await new Promise((resolve) => {
    const timer = setTimeout(resolve, DRAIN_MS);
    void Promise.all(pending)
      .then(resolve)
      .then(() => clearTimeout(timer));
  });
  await session.close();
}

const TURN_MS = 5;

/**
 * Feeds a server's output on, and lets the rest of the gate run after each few milliseconds of
 * that. Node would read megabytes at a stretch, and as tiny lines they are seconds of work.
 */
export function readInTurns(stream: Readable, feed: (chunk: Buffer) => void): void {
  let spent = 0;
  stream.on('data', (chunk: Buffer) => {
    const start = performance.now();
    let [at, taken] = [0, 0];
    while (at < chunk.length && spent + taken < TURN_MS) {
      const end = chunk.indexOf(NEWLINE, at) + 1 || chunk.length;
      feed(chunk.subarray(at, end));
      at = end;
      taken = performance.now() - start;
    }
    if ((spent += taken) < TURN_MS) return;
    spent = 0;
    stream.pause();
    if (at < chunk.length) stream.unshift(chunk.subarray(at));
    setImmediate(() => stream.resume());
  });
}
