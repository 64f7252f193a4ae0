import { styleText } from 'node:util';

import { asAcleError } from '../core/errors/errors.js';
import type { Log } from '../core/errors/log.js';
import { type JsonObject, stringifyJson } from '../core/json/json.js';
import { printable, printableLines } from '../core/text/text.js';

type Style = Parameters<typeof styleText>[0];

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

export const terminalLog: Log = { info: say, warn };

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
