import { randomUUID } from 'node:crypto';

import { ExactNumber } from './exact-number.js';
import type { Json } from './json.js';

const MAX_DEPTH = 256;
const MAX_NUMBER_LENGTH = 10_000;
/** A value may take three bytes to write and sixty to hold, so a limit on bytes is not enough. */
const MAX_VALUES = 1_000_000;
const MAX_OUTLINED = 100;

const [QUOTE, BACKSLASH, COLON, MINUS, ZERO, NINE] = [0x22, 0x5c, 0x3a, 0x2d, 0x30, 0x39];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const [COMMA, TRUE, FALSE, NULL] = [0x2c, 0x74, 0x66, 0x6e];
const NUMBER = /[-+.\deE]+/y;

type Span = readonly [start: number, end: number];

/** JSON that acle won't take, because parsers disagree on it or it is too costly. */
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
 * does the parsing. One pass before it, which jumps over strings, finds those two things, and
 * refuses what is too costly before anything is built.
 *
 * @throws SyntaxError
 */
export function parseJson(text: string): Json {
  const { inexact, repeated } = inspect(text);
  const value = JSON.parse(text) as Json;
  // In text that is not JSON, a missing brace can make a key seem repeated.
  if (repeated) throw repeated;
  return inexact.length === 0 ? value : parseKeepingDigits(text, inexact);
}

/**
 * The top level of JSON that {@link parseJson} refused, with every list and object in it emptied.
 *
 * @throws SyntaxError
 */
export function parseOutline(text: string): Json {
  let [outline, copied, depth, members] = ['', 0, 0, 0];
  for (let at = 0; at < text.length; at += 1) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      at = closingQuote(text, at);
    } else if (code === OPEN_OBJECT || code === OPEN_ARRAY) {
      if ((depth += 1) === 2) outline += text.slice(copied, at + 1);
    } else if (code === CLOSE_OBJECT || code === CLOSE_ARRAY) {
      if ((depth -= 1) === 1) copied = at;
    }
    const ends = depth === 1 && (code === COMMA || at === copied);
    if (ends && (members += 1) > MAX_OUTLINED) throw new SyntaxError('It has too many members');
  }
  if (depth !== 0) throw new SyntaxError('It is cut short');
  return JSON.parse(outline + text.slice(copied)) as Json;
}

/** Takes any text, in linear time. What it finds means something only if the text is JSON. */
function inspect(text: string): { inexact: Span[]; repeated: RefusedJson | undefined } {
  const inexact: Span[] = [];
  const open: (Set<string> | undefined)[] = [];
  let repeated: RefusedJson | undefined;
  let stringStart = 0;
  let stringEnd = 0;
  let values = 0;
  for (let at = 0; at < text.length; at += 1) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      stringStart = at;
      stringEnd = at = closingQuote(text, at);
    } else if (code === COLON) {
      if (stringEnd === 0) break;
      repeated ??= addKey(open.at(-1), text.slice(stringStart + 1, stringEnd), stringStart);
      stringEnd = 0;
      continue;
    } else if (code === OPEN_OBJECT || code === OPEN_ARRAY) {
      if (open.push(code === OPEN_OBJECT ? new Set() : undefined) > MAX_DEPTH) {
        throw new RefusedJson(`values are nested more than ${MAX_DEPTH} deep`, at);
      }
    } else if (code === MINUS || (code >= ZERO && code <= NINE)) {
      const literal = numberAt(text, at);
      if (String(Number(literal)) !== literal) inexact.push([at, at + literal.length]);
      at += literal.length - 1;
    } else if (code !== TRUE && code !== FALSE && code !== NULL) {
      if (code === CLOSE_OBJECT || code === CLOSE_ARRAY) open.pop();
      continue;
    }
    if ((values += 1) > MAX_VALUES) {
      throw new RefusedJson(`it holds more than ${MAX_VALUES} keys and values`, at);
    }
  }
  return { inexact, repeated };
}

/** The end of the text, if the string never closes. */
function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); at >= 0; at = text.indexOf('"', at + 1)) {
    let escapes = 0;
    while (text.charCodeAt(at - escapes - 1) === BACKSLASH) escapes += 1;
    if (escapes % 2 === 0) return at;
  }
  return text.length;
}

function addKey(keys: Set<string> | undefined, raw: string, at: number): RefusedJson | undefined {
  const key = raw.includes('\\') ? String(JSON.parse(`"${raw}"`)) : raw;
  if (keys?.has(key)) {
    return new RefusedJson(`the key ${JSON.stringify(key.slice(0, 80))} appears twice`, at);
  }
  keys?.add(key);
  return undefined;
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
