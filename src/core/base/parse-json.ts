import { randomUUID } from 'node:crypto';

import { ExactNumber } from './exact-number.js';
import type { Json } from './json.js';

const MAX_DEPTH = 256;
const MAX_NUMBER_LENGTH = 10_000;

const [QUOTE, BACKSLASH, COLON, MINUS, ZERO, NINE] = [0x22, 0x5c, 0x3a, 0x2d, 0x30, 0x39];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const NUMBER = /[-+.\deE]+/y;

type Span = readonly [start: number, end: number];

/** Valid JSON that acle won't take, because parsers disagree on it or it is too costly. */
export class RefusedJson extends SyntaxError {
  constructor(
    message: string,
    readonly offset: number,
  ) {
    super(message);
  }
}

/**
 * `JSON.parse`, except that a repeated key is refused and no number is rounded. The engine still
 * does the parsing; one more pass, which jumps over strings, finds those two things.
 *
 * @throws SyntaxError
 */
export function parseJson(text: string): Json {
  const value = JSON.parse(text) as Json;
  const inexact = inspect(text);
  return inexact.length === 0 ? value : parseKeepingDigits(text, inexact);
}

/** Walks text that is known to be JSON, and returns the numbers that a double would change. */
function inspect(text: string): Span[] {
  const inexact: Span[] = [];
  const open: (Set<string> | undefined)[] = [];
  let stringStart = 0;
  let stringEnd = 0;
  for (let at = 0; at < text.length; at += 1) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      stringStart = at;
      stringEnd = at = closingQuote(text, at);
    } else if (code === COLON) {
      addKey(open.at(-1), text.slice(stringStart + 1, stringEnd), stringStart);
    } else if (code === OPEN_OBJECT || code === OPEN_ARRAY) {
      if (open.push(code === OPEN_OBJECT ? new Set() : undefined) > MAX_DEPTH) {
        throw new RefusedJson(`values are nested more than ${MAX_DEPTH} deep`, at);
      }
    } else if (code === CLOSE_OBJECT || code === CLOSE_ARRAY) {
      open.pop();
    } else if (code === MINUS || (code >= ZERO && code <= NINE)) {
      const literal = numberAt(text, at);
      if (String(Number(literal)) !== literal) inexact.push([at, at + literal.length]);
      at += literal.length - 1;
    }
  }
  return inexact;
}

function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); ; at = text.indexOf('"', at + 1)) {
    let escapes = 0;
    while (text.charCodeAt(at - escapes - 1) === BACKSLASH) escapes += 1;
    if (escapes % 2 === 0) return at;
  }
}

function addKey(keys: Set<string> | undefined, raw: string, offset: number): void {
  const key = raw.includes('\\') ? String(JSON.parse(`"${raw}"`)) : raw;
  if (keys?.has(key)) {
    throw new RefusedJson(`the key ${JSON.stringify(key.slice(0, 80))} appears twice`, offset);
  }
  keys?.add(key);
}

function numberAt(text: string, at: number): string {
  NUMBER.lastIndex = at;
  const literal = NUMBER.exec(text)?.[0] ?? '';
  if (literal.length > MAX_NUMBER_LENGTH) {
    throw new RefusedJson(`a number has more than ${MAX_NUMBER_LENGTH} digits`, at);
  }
  return literal;
}

/** Node 20 hides a number's source from revivers, so each travels as a string with a random mark. */
function parseKeepingDigits(text: string, numbers: readonly Span[]): Json {
  const mark = randomUUID();
  let marked = '';
  let copied = 0;
  for (const [start, end] of numbers) {
    marked += `${text.slice(copied, start)}"${mark}${text.slice(start, end)}"`;
    copied = end;
  }
  return JSON.parse(marked + text.slice(copied), (_key, value: unknown) =>
    typeof value === 'string' && value.startsWith(mark)
      ? new ExactNumber(value.slice(mark.length))
      : value,
  ) as Json;
}
