import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Json } from '../../src/core/json/json.js';
import { joined } from '../../src/core/mcp/chunks.js';
import { laneFor, readLarge } from '../../src/core/mcp/large-message.js';
import {
  malformed,
  MalformedMessage,
  parseMessage,
  response,
  toRpcError,
} from '../../src/core/mcp/message.js';
import type { LinkEvents } from './link.js';

/** The most of a line that is not JSON-RPC which is worth showing. */
const STRAY_BYTES = 64 * 1024;

type Stray = (text: string) => void;

/** Takes in one server's messages in order, although a large one is read on another thread. */
export class Inbox {
  /** Set while a message is being read. It never rejects. */
  reading: Promise<void> | undefined;
  #queuedBytes = 0;

  constructor(
    private readonly maxBytes: number,
    private readonly stray: Stray = () => undefined,
  ) {}

  /**
   * Takes one line or event. A malformed response fails the request that it answers; anything
   * else that is not JSON-RPC goes to `stray` and is never forwarded.
   */
  take(parts: readonly Buffer[], events: LinkEvents): void {
    const earlier = this.reading;
    const bytes = parts.reduce((sum, { length }) => sum + length, 0);
    if (this.#queuedBytes > 4 * this.maxBytes) {
      const why =
        'The server sends faster than the gate can read (four times limits.messageBytes).';
      events.closed(new AcleError('limit_exceeded', why));
      return;
    }
    const work = earlier
      ? earlier.then(() => this.#read(parts, events))
      : this.#read(parts, events);
    if (work === undefined) return;
    this.#queuedBytes += bytes + 1024;
    const reading = work
      .catch((error: unknown) => events.failed(asAcleError(error)))
      .then(() => {
        this.#queuedBytes -= bytes + 1024;
        if (this.reading === reading) this.reading = undefined;
      });
    this.reading = reading;
  }

  /** A message was past the limit. It fails its own request, or all if it can't be told whose. */
  overflow(outline: Json, events: LinkEvents): void {
    const why = `The server sent a message of over ${this.maxBytes} bytes. Raise limits.messageBytes.`;
    const [failure, { id, meant }] = [
      new AcleError('limit_exceeded', why),
      malformed(outline, why),
    ];
    if (meant !== 'request') events.failed(failure, id ?? undefined);
    else if (id !== null) events.refused(response(id, { error: toRpcError(failure) }));
    this.stray(`(a message of over ${this.maxBytes} bytes was dropped: limits.messageBytes)`);
  }

  #read(parts: readonly Buffer[], events: LinkEvents): Promise<void> | undefined {
    const lane = laneFor(parts);
    if (lane) {
      const redactor = events.redactor();
      return readLarge(lane, parts, { from: 'server', credentials: redactor.credentials }).then(
        ({ message, holdsCredential }) => {
          if (!holdsCredential) redactor.noteClean(message);
          events.message(message);
        },
        (error: unknown) => this.#refuse(error, parts, events),
      );
    }
    let message;
    try {
      // As a string, so that a stray byte in a result becomes U+FFFD, as it does in any client.
      message = parseMessage(joined(parts).toString());
    } catch (error) {
      this.#refuse(error, parts, events);
      return undefined;
    }
    events.message(message);
    return undefined;
  }

  #refuse(error: unknown, parts: readonly Buffer[], events: LinkEvents): void {
    if (!(error instanceof MalformedMessage)) throw error;
    if (error.meant === 'response' && error.id !== null) {
      const why = `The server's answer is malformed. ${error.message}`;
      events.failed(new AcleError('output_invalid', why), error.id);
      return;
    }
    if (error.meant === 'request' && error.id !== null) {
      events.refused(response(error.id, { error: toRpcError(error) }));
    }
    const bytes = parts.reduce((sum, { length }) => sum + length, 0);
    this.stray(bytes > STRAY_BYTES ? '(a very long line)' : joined(parts).toString());
  }
}
