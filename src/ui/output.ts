import { styleText } from 'node:util';

import { asAcleError } from '../core/errors/errors.js';
import type { Log } from '../core/errors/log.js';
import { type JsonObject, stringifyJson } from '../core/json/json.js';
import { printable, printableLines } from '../core/text/text.js';

export type Style = Parameters<typeof styleText>[0];

/** Makes text safe for a terminal, then colours it if the stream is one and NO_COLOR is unset. */
export function paint(style: Style, text: string, stream: NodeJS.WriteStream): string {
  const safe = printableLines(text);
  const wanted = stream.isTTY && !process.env['NO_COLOR'] && process.env['TERM'] !== 'dumb';
  return wanted ? styleText(style, safe) : safe;
}

/** Data, on stdout. */
export function print(text: string): void {
  process.stdout.write(`${printableLines(text)}\n`);
}

/** A tool's text. A pipe or a file gets it unchanged, but for a line break at its end. */
export function printResult(text: string): void {
  const shown = process.stdout.isTTY ? printableLines(text) : text;
  process.stdout.write(shown.endsWith('\n') ? shown : `${shown}\n`);
}

/** The one object of `--json`. Its escapes are JSON's own, so the value is unchanged. */
export function printJson(value: JsonObject): void {
  process.stdout.write(`${printable(stringifyJson(value))}\n`);
}

/** Anything that is not data, on stderr. */
export function say(text: string): void {
  process.stderr.write(`${printableLines(text)}\n`);
}

export function warn(text: string): void {
  process.stderr.write(`${paint('yellow', 'warning:', process.stderr)} ${printableLines(text)}\n`);
}

const MAX_UNREAD_LOG = 1024 * 1024;

/** A log that nobody reads must not fill memory. It says how many lines it has dropped. */
function bounded(log: Log): Log {
  let dropped = 0;
  const report = (): void => {
    log.warn(`${dropped} lines of this log were dropped, since nobody was reading it.`);
    dropped = 0;
  };
  const hasRoom = (): boolean => {
    if (process.stderr.writableLength <= MAX_UNREAD_LOG) return true;
    if ((dropped += 1) === 1) process.stderr.once('drain', report);
    return false;
  };
  return {
    info: (message, facts) => hasRoom() && log.info(message, facts),
    warn: (message, facts) => hasRoom() && log.warn(message, facts),
  };
}

export const terminalLog: Log = bounded({ info: say, warn });

/** Prints a failure, with no stack trace unless ACLE_DEBUG is set, and sets the exit status. */
export function reportFailure(error: unknown, json: boolean): void {
  const { code, message, details, exitStatus, cause } = asAcleError(error);
  if (json) {
    printJson({ ok: false, code, message, ...details });
  } else {
    const label = paint('red', `error (${code}):`, process.stderr);
    process.stderr.write(`${label} ${printableLines(message)}\n`);
  }
  if (process.env['ACLE_DEBUG'] && cause instanceof Error) say(cause.stack ?? '');
  process.exitCode = exitStatus;
}

const FRAMES = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';

/** Shows on a terminal that long work is going on. Quick work and pipes show nothing. */
export async function withProgress<T>(label: string, work: () => Promise<T>): Promise<T> {
  const { stderr } = process;
  if (!stderr.isTTY || process.env['TERM'] === 'dumb') return work();
  let tick = 0;
  const timer = setInterval(() => {
    if ((tick += 1) < 5) return;
    const frame = FRAMES.charAt(tick % FRAMES.length);
    const line = `${frame} ${printable(label)} (${Math.floor(tick / 10)} s)`;
    // The cursor goes back to the start, so a log line written meanwhile replaces this one.
    stderr.write(`\x1b[K${line.slice(0, stderr.columns - 1)}\r`);
  }, 100);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    if (tick >= 5) stderr.write('\x1b[K');
  }
}

function write(level: string, message: string, facts: JsonObject | undefined): void {
  const head = { time: new Date().toISOString(), level, message };
  // Twice, so that these members come first and no fact replaces one.
  process.stderr.write(`${printable(stringifyJson({ ...head, ...facts, ...head }))}\n`);
}

/** One JSON object a line, on stderr. */
export const jsonLog: Log = bounded({
  info: (message, facts) => write('info', message, facts),
  warn: (message, facts) => write('warn', message, facts),
});

/** Labels in a column, and each value beside its label. A value's own lines stay under each other. */
export function formatRows(rows: readonly (readonly [string, string])[]): string {
  const width = Math.max(...rows.map(([label]) => label.length)) + 2;
  const indent = `\n${' '.repeat(width)}`;
  return rows
    .map(([label, value]) => label.padEnd(width) + value.split('\n').map(printable).join(indent))
    .join('\n');
}
