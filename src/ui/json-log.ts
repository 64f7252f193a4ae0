import type { Log } from '../core/errors/log.js';
import { type JsonObject, stringifyJson } from '../core/json/json.js';
import { printable } from '../core/text/text.js';

function write(level: string, message: string, facts: JsonObject | undefined): void {
  const head = { time: new Date().toISOString(), level, message };
  // Twice, so that these members come first and no fact replaces one.
  process.stderr.write(`${printable(stringifyJson({ ...head, ...facts, ...head }))}\n`);
}

/** One JSON object a line, on stderr. */
export const jsonLog: Log = {
  info: (message, facts) => write('info', message, facts),
  warn: (message, facts) => write('warn', message, facts),
};
