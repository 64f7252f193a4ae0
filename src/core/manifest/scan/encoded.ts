import { isUtf8 } from 'node:buffer';

import { codeAt } from './cues.js';

const MIN_RUN = 24;
const RUN = /[\w+/-]*(?:(?<=[\w+/-]{60})\r?\n[\w+/-]+){0,4096}={0,2}/y;
const IN_ALPHABET = Uint8Array.from({ length: 128 }, (_, code) =>
  Number(/[\w+/-]/.test(String.fromCharCode(code))),
);

interface Encoded {
  readonly start: number;
  readonly end: number;
  readonly decoded: string;
}

/** The runs of base64 or hex that decode to text. */
export function findEncoded(text: string): Encoded[] {
  const found: Encoded[] = [];
  for (let start = 0, length = text.length; start + MIN_RUN <= length;) {
    // Looking from the far end lets most of ordinary text be jumped over.
    let at = start + MIN_RUN - 1;
    while (at >= start && inAlphabet(codeAt(text, at))) at -= 1;
    if (at >= start) {
      start = at + 1;
      continue;
    }
    RUN.lastIndex = start;
    RUN.test(text);
    const end = RUN.lastIndex;
    const decoded = decode(text.slice(start, end));
    if (decoded !== undefined) found.push({ start, end, decoded });
    start = end;
  }
  return found;
}

function inAlphabet(code: number): boolean {
  return code < 128 && IN_ALPHABET[code] === 1;
}

function decode(run: string): string | undefined {
  const bytes = Buffer.from(run, /^[\da-f]+$/i.test(run) ? 'hex' : 'base64');
  // A word that follows wrapped base64 spoils the end, so a plain start is enough.
  let plain = 0;
  while (plain < 16 && (bytes[plain] ?? 0) >= 9 && (bytes[plain] ?? 0) < 127) plain += 1;
  return plain === 16 || isUtf8(bytes) ? bytes.toString() : undefined;
}
