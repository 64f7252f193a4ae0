import { RUN_LENGTH } from './cues.js';
import { MAX_SPANS } from './matches.js';
import type { Window } from './window.js';

const RUN = /[\w+/-]*(?:(?<=[\w+/-]{60})\r?\n[\w+/-]+)*={0,2}/y;
/** A run that goes on is read this far into the next window's part, so no phrase is cut in two. */
const OVERLAP = 4096;
const LINE_BREAK = Buffer.from('\n');

const BASE64_DIGITS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/';
const ENCODINGS = [
  {
    name: 'hex',
    ...{ digitBits: 4, alignments: 2 },
    digits: digitsOf((digit) => '0123456789abcdef'.indexOf(digit.toLowerCase())),
  },
  {
    name: 'base64',
    ...{ digitBits: 6, alignments: 4 },
    digits: digitsOf((digit) => BASE64_DIGITS.indexOf(digit.replace('-', '+').replace('_', '/'))),
  },
] as const;
type Encoding = (typeof ENCODINGS)[number];

export interface Encoded {
  /** In the original. */
  readonly start: number;
  readonly end: number;
  readonly bytes: Buffer;
}

/** Of the runs that start at these offsets, adds those that are text in base64 or hex. */
export function addDecoded(encoded: Encoded[], window: Window, starts: readonly number[]): void {
  // A short run where two windows meet is seen by both.
  const runs = decodeRuns(window, starts).filter(({ end }) => end > (encoded.at(-1)?.end ?? 0));
  const [first, last] = [runs[0], runs.at(-1)];
  if (encoded.length < MAX_SPANS) encoded.push(...runs);
  else if (first && last) {
    const bytes = Buffer.concat(runs.flatMap((run) => [run.bytes, LINE_BREAK]));
    encoded.push({ start: first.start, end: last.end, bytes });
  }
}

function decodeRuns(window: Window, starts: readonly number[]): Encoded[] {
  const found: Encoded[] = [];
  let end = 0;
  for (const start of starts) {
    for (const encoding of ENCODINGS) {
      // A window can begin within a run, so its groups of digits may start anywhere.
      for (let at = start; start >= end && at < start + encoding.alignments; at += 1) {
        if (!startsAsText(window.units, at, start + RUN_LENGTH, encoding)) continue;
        RUN.lastIndex = start;
        RUN.test(window.text);
        end = Math.min(RUN.lastIndex, window.to + OVERLAP);
        const run = window.text.slice(at, end);
        // Node's base64 skips line breaks, and its hex stops at one.
        const digits = encoding.name === 'hex' ? run.replace(/\r?\n/g, '') : run;
        const bytes = Buffer.from(digits, encoding.name);
        found.push({ ...window.locate(start, end), bytes });
      }
    }
  }
  return found;
}

/** Most runs are paths, names and digests, and their first few bytes are not printable UTF-8. */
function startsAsText(units: Uint16Array, start: number, end: number, encoding: Encoding): boolean {
  const { digits, digitBits } = encoding;
  let bits = 0;
  let bitCount = 0;
  /** How many continuation bytes must follow. The first may belong to an earlier character. */
  let owed = -1;
  for (let at = start; at < end; at += 1) {
    const digit = digits[units[at] ?? 0] ?? -1;
    if (digit < 0) return false;
    bits = (bits << digitBits) | digit;
    if ((bitCount += digitBits) < 8) continue;
    const byte = (bits >> (bitCount -= 8)) & 0xff;
    const leadingOnes = Math.clz32(~byte << 24);
    if (byte < 9 || (leadingOnes === 1 ? owed === 0 || owed < -3 : owed > 0)) return false;
    owed = leadingOnes === 1 ? owed - 1 : Math.max(0, leadingOnes - 1);
  }
  return true;
}

function digitsOf(valueOf: (digit: string) => number): Int8Array {
  return Int8Array.from({ length: 128 }, (_, code) => valueOf(String.fromCharCode(code)));
}
