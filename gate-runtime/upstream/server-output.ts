import type { Readable } from 'node:stream';

import { AcleError } from '../../src/core/base/errors.js';
import type { Log } from '../../src/core/base/log.js';
import { printable } from '../../src/core/base/text.js';
import { splitLines } from '../../src/core/mcp/lines.js';
import { readInTurns } from './take-turns.js';

const TAIL_LINES = 20;
const MAX_LINE_LENGTH = 500;
const LOGGED_PER_MINUTE = 200;
/** Shorter values are words like "true" or "debug", and no secrets. */
const MIN_SECRET_LENGTH = 8;

/**
 * What a server prints besides its messages. It reaches the operator's log as plain text, at a
 * bounded rate, and without the values of the variables that the server was given.
 */
export class ServerOutput {
  readonly #tail: string[] = [];
  readonly #secrets: readonly string[];
  #minute = 0;
  #logged = 0;

  constructor(
    private readonly name: string,
    secrets: readonly string[],
    private readonly log: Log,
  ) {
    this.#secrets = secrets
      .flatMap((secret) => secret.split(/\r?\n/))
      .filter((secret) => secret.length >= MIN_SECRET_LENGTH);
  }

  watch(stream: Readable): void {
    const feed = splitLines(64 * 1024, {
      line: (bytes) => this.note(bytes.toString()),
      overflow: () => this.note('(a very long line)'),
    });
    readInTurns(stream, feed);
    stream.on('end', () => feed(Buffer.from('\n')));
  }

  note(text: string): void {
    const safe = this.#secrets.reduce((line, secret) => line.replaceAll(secret, '***'), text);
    const line = printable(safe.trimEnd().slice(0, MAX_LINE_LENGTH));
    if (this.#tail.push(line) > TAIL_LINES) this.#tail.shift();

    const minute = Math.floor(Date.now() / 60_000);
    this.#logged = minute === this.#minute ? this.#logged + 1 : 1;
    this.#minute = minute;
    if (this.#logged <= LOGGED_PER_MINUTE) this.log.info(`[${this.name}] ${line}`);
    if (this.#logged === LOGGED_PER_MINUTE) this.log.info(`[${this.name}] (muted for this minute)`);
  }

  /** An error that ends with the last lines printed. `what` completes "The server …". */
  failure(what: string): AcleError {
    const tail = this.#tail.map((line) => `\n  | ${line}`).join('');
    const printed = tail === '' ? 'It printed nothing.' : `It last printed:${tail}`;
    const advice =
      'Check its command, and that the manifest declares the files and variables it needs.';
    return new AcleError('server_failed', `The server ${what}. ${advice} ${printed}`);
  }
}
