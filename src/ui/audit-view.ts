import { type Json, type JsonObject, stringifyJson } from '../core/json/json.js';
import { printable } from '../core/text/text.js';

/** Digests and places are left to the JSON forms. */
export function describeEntry(row: JsonObject): string {
  const { time, event, outcome, seq, chain, began, format, verdict, receipt, ...facts } = row;
  const ending =
    outcome === 'unknown' ? 'outcome unknown' : outcome === undefined ? '' : word(outcome);
  const details = Object.entries(facts).flatMap(([name, value]) => {
    const isDigest = typeof value === 'string' && /^(hmac-)?sha256:[0-9a-f]{64}$/.test(value);
    const skip = value === undefined || (isDigest && name !== 'subject' && name !== 'tool');
    return skip ? [] : `${name}=${word(value)}`;
  });
  return printable(
    `${word(time ?? '')}  ${word(event ?? '').padEnd(9)} ${ending.padEnd(10)} ${details.join(' ')}`,
  );
}

export function countEntries(count: number): string {
  return count === 1 ? '1 entry' : `${count} entries`;
}

/** Quoted unless plain, so that a caller's text can't pass for another member. */
function word(value: Json): string {
  return typeof value === 'string' && /^[\w.:@/-]+$/.test(value) ? value : stringifyJson(value);
}
