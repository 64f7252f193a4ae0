import type { Readable, Writable } from 'node:stream';

import { AcleError } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { Json } from '../json/json.js';
import { nextTurn } from '../platform/turn.js';
import { Chunks, joined } from './chunks.js';
import { type Channel, type Conversation, Exchange, Session } from './conversation.js';
import { SHORT_BYTES } from './limits.js';
import {
  malformed,
  MalformedMessage,
  type Message,
  parseMessage,
  response,
  toRpcError,
  withheld,
  writeMessage,
} from './message.js';
import { Outline } from './outline.js';

const NEWLINE = 0x0a;
const OUTLINED_BYTES = 2 * 1024 * 1024;

export interface LineHandler {
  line(parts: Buffer[]): void;
  /** A line that was past the limit has ended. `outline` is its top level, if it was JSON. */
  overflow(outline: Json): void;
}

/** The framing of MCP on stdio. Each byte is copied once at most, however it arrives. */
export function splitLines(maxBytes: number, handler: LineHandler): (chunk: Buffer) => void {
  const chunks = new Chunks();
  let outline: Outline | undefined;
  let size = 0;

  const add = (part: Buffer): void => {
    if (part.length === 0) return;
    size += part.length;
    // A long line is outlined as it arrives, since doing so at the limit would hold the thread.
    if (outline === undefined && size > Math.min(maxBytes, OUTLINED_BYTES)) {
      const earlier = joined(chunks.take());
      chunks.add(earlier);
      (outline = new Outline()).add(earlier);
    }
    outline?.add(part);
    if (size <= maxBytes) chunks.add(part);
    else chunks.take();
  };

  const finish = (): void => {
    const [length, top, parts] = [size, outline, chunks.take()];
    [size, outline] = [0, undefined];
    if (length > maxBytes) handler.overflow(top?.value ?? null);
    else if (length > 1) handler.line(parts);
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
  const send = senderTo(output, log);
  const session = new Session(open({ send, isListening: () => true }), log);
  const pending = new Set<Promise<void>>();

  const line = (parts: Buffer[]): void => {
    try {
      const message = parseMessage(joined(parts));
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
  const overflow = (outline: Json): void => {
    const why = `A message is over ${maxMessageBytes} bytes. Raise limits.messageBytes.`;
    const { id, meant } = malformed(outline, why);
    const failed = response(id, { error: toRpcError(new AcleError('limit_exceeded', why)) });
    if (meant === 'response') void session.accept(failed);
    else send(failed);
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

/** Past these many unread bytes, notifications are dropped, and then large answers withheld. */
const UNREAD_BYTES = { notifications: 32 * 1024 * 1024, answers: 128 * 1024 * 1024 };

/** There is no other stream for a client on stdio to open, so one that falls behind is not cut. */
function senderTo(output: Writable, log: Log): (message: Message | undefined) => void {
  let isBehind = false;
  return (message) => {
    if (message === undefined) return;
    const unread = output.writableLength;
    if (unread === 0) isBehind = false;
    if (message.kind !== 'response' && unread > UNREAD_BYTES.notifications) {
      if (!isBehind)
        log.warn(`The client has ${unread} bytes to read, so notifications are dropped.`);
      isBehind = true;
      if (message.kind === 'notification' || unread > UNREAD_BYTES.answers) return;
    }
    let text = writeMessage(message);
    if (message.kind === 'response' && unread > UNREAD_BYTES.answers && text.length > SHORT_BYTES) {
      text = writeMessage(withheld(message, `${UNREAD_BYTES.answers} bytes`));
    }
    output.write(Buffer.from(`${text}\n`));
  };
}

const TURN_MS = 2;

/**
 * Feeds a server's output on, and lets the rest of the gate run after each few milliseconds of
 * that. Node would read megabytes at a stretch, and as tiny lines they are seconds of work.
 * Nothing more is read for as long as `busy` gives a promise.
 */
export function readInTurns(
  stream: Readable,
  feed: (chunk: Buffer) => void,
  busy?: () => Promise<void> | undefined,
): void {
  let spent = 0;
  stream.on('data', (chunk: Buffer) => {
    const start = performance.now();
    let [at, taken] = [0, 0];
    while (at < chunk.length && spent + taken < TURN_MS && !busy?.()) {
      const end = chunk.indexOf(NEWLINE, at) + 1 || chunk.length;
      feed(chunk.subarray(at, end));
      at = end;
      taken = performance.now() - start;
    }
    const work = busy?.();
    if ((spent += taken) < TURN_MS && work === undefined) return;
    spent = 0;
    stream.pause();
    if (at < chunk.length) stream.unshift(chunk.subarray(at));
    void (work ?? nextTurn()).then(() => stream.resume());
  });
}
