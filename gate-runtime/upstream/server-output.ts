import type { Readable } from 'node:stream';

import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { joined } from '../../src/core/mcp/chunks.js';
import { readInTurns, splitLines } from '../../src/core/mcp/stdio.js';
import { printable } from '../../src/core/text/text.js';
import { type Redactor, SHORTEST_CREDENTIAL } from './redactor.js';

const TAIL_LINES = 20;
const MAX_LINE_LENGTH = 500;
const LOGGED_PER_MINUTE = 200;

export interface OutputOptions {
  /** Labels what the server prints, which goes to `serverLog`. */
  readonly name: string;
  readonly serverLog: Log;
  /** False if what the server last printed may be about another caller than the one who is told. */
  readonly mayQuoteOutput?: () => boolean;
  /** Whether it has answered its greeting, so that its command is not at fault. */
  readonly hasStarted?: () => boolean;
}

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
    private readonly options: OutputOptions,
    secrets: readonly string[],
    private readonly redactor: Redactor,
  ) {
    this.#secrets = secrets
      .flatMap((secret) => secret.split(/\r?\n/))
      .filter((secret) => secret.length >= SHORTEST_CREDENTIAL);
  }

  watch(stream: Readable): void {
    const feed = splitLines(64 * 1024, {
      line: (parts) => this.note(joined(parts).toString()),
      overflow: () => this.note('(a very long line)'),
    });
    readInTurns(stream, feed);
    stream.on('end', () => feed(Buffer.from('\n')));
  }

  note(text: string): void {
    const safe = this.#secrets.reduce((line, secret) => line.replaceAll(secret, '***'), text);
    const line = printable(this.redactor.text(safe).trimEnd().slice(0, MAX_LINE_LENGTH));
    if (this.#tail.push(line) > TAIL_LINES) this.#tail.shift();

    const { name, serverLog } = this.options;
    const minute = Math.floor(Date.now() / 60_000);
    this.#logged = minute === this.#minute ? this.#logged + 1 : 1;
    this.#minute = minute;
    if (this.#logged <= LOGGED_PER_MINUTE) serverLog.info(`[${name}] ${line}`);
    if (this.#logged === LOGGED_PER_MINUTE) serverLog.info(`[${name}] (muted for this minute)`);
  }

  /** An error that ends with the last lines printed. `what` completes "The server …". */
  failure(what: string): AcleError {
    const tail = this.#tail.map((line) => `\n  | ${line}`).join('');
    const quoted = tail === '' ? 'It printed nothing.' : `It last printed:${tail}`;
    const isPrivate = this.options.mayQuoteOutput?.() === false;
    const printed = isPrivate ? "What it printed is in the gate's log." : quoted;
    const needs = 'that the manifest declares the files and variables it needs.';
    const advice = this.options.hasStarted?.()
      ? `The next call starts it again. If this recurs, check ${needs}`
      : `Check its command, and ${needs}`;
    return new AcleError('server_failed', `The server ${what}. ${advice} ${printed}`);
  }
}
