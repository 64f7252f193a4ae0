import { quote } from '../text/text.js';
import { ExactNumber } from './exact-number.js';
import type { Json, JsonObject } from './json.js';

const MAX_DEPTH = 256;
const MAX_NUMBER_LENGTH = 10_000;
/** A value may take three bytes to write and sixty to hold, so a limit on bytes is not enough. */
const MAX_VALUES = 1_000_000;
/** V8 hashes a string of over 16,383 characters by its length alone, so such keys all collide. */
const MAX_KEY_LENGTH = 16_000;
const MAX_OUTLINED = 100;

const [QUOTE, BACKSLASH, COLON, MINUS, ZERO, NINE] = [0x22, 0x5c, 0x3a, 0x2d, 0x30, 0x39];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const [COMMA, TRUE, FALSE, NULL] = [0x2c, 0x74, 0x66, 0x6e];
const NUMBER = /[-+.\deE]+/y;
/** The longest that a double is ever written, as in -0.0000012345678901234567. */
const LONGEST_DOUBLE = 25;

type Key = string | number;
type Members = Record<Key, Json>;

/** A list or an object in the text. */
interface Container {
  readonly parent: Container | undefined;
  readonly keyInParent: Key;
  /** A list has none. */
  readonly keys: Set<string> | undefined;
  /** Of the member that is being read. */
  key: Key;
  /** What the engine made of it, once that is needed. */
  parsed: Members | undefined;
}

/** A number that the engine will round, and its place. */
interface Inexact {
  readonly container: Container;
  readonly key: Key;
  readonly literal: string;
}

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
export function parseJson(text: string, maxValues = MAX_VALUES): Json {
  const { inexact, repeated } = inspect(text, maxValues);
  const value = JSON.parse(text) as Json;
  // In text that is not JSON, a missing brace can make a key seem repeated.
  if (repeated) throw repeated;
  const top: Members = { 0: value };
  for (const { container, key, literal } of inexact) {
    parsedForm(container, top)[key] = new ExactNumber(literal);
  }
  return top[0] as Json;
}

/** For a peer's bytes, where it makes no difference why they are not JSON. */
export function tryParseJson(bytes: Buffer): Json | undefined {
  try {
    return parseJson(bytes.toString());
  } catch {
    return undefined;
  }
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
function inspect(
  text: string,
  maxValues: number,
): { inexact: Inexact[]; repeated: RefusedJson | undefined } {
  const inexact: Inexact[] = [];
  let open = containerIn(undefined, undefined);
  let repeated: RefusedJson | undefined;
  let [stringStart, stringEnd, depth, values] = [0, 0, 0, 0];
  for (let at = 0; at < text.length; at += 1) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      stringStart = at;
      stringEnd = at = closingQuote(text, at);
    } else if (code === COLON) {
      if (stringEnd === 0) break;
      repeated ??= addKey(open, text.slice(stringStart + 1, stringEnd), stringStart);
      stringEnd = 0;
      continue;
    } else if (code === OPEN_OBJECT || code === OPEN_ARRAY) {
      if ((depth += 1) > MAX_DEPTH) {
        throw new RefusedJson(`values are nested more than ${MAX_DEPTH} deep`, at);
      }
      open = containerIn(open, code === OPEN_OBJECT ? new Set() : undefined);
    } else if (code === MINUS || (code >= ZERO && code <= NINE)) {
      const literal = numberAt(text, at);
      if (!survivesDouble(literal)) inexact.push({ container: open, key: open.key, literal });
      at += literal.length - 1;
    } else if (code !== TRUE && code !== FALSE && code !== NULL) {
      if (code === COMMA && typeof open.key === 'number') open.key += 1;
      if ((code === CLOSE_OBJECT || code === CLOSE_ARRAY) && open.parent) {
        open = open.parent;
        depth -= 1;
      }
      continue;
    }
    if ((values += 1) > maxValues) {
      throw new RefusedJson(`it holds more than ${maxValues} keys and values`, at);
    }
  }
  return { inexact, repeated };
}

function containerIn(parent: Container | undefined, keys: Container['keys']): Container {
  return { parent, keyInParent: parent?.key ?? 0, keys, key: 0, parsed: undefined };
}

/** Every key is an own one by now, so even `__proto__` leads to its member. */
function parsedForm(container: Container, top: Members): Members {
  const { parent, keyInParent } = container;
  return parent ? (container.parsed ??= parsedForm(parent, top)[keyInParent] as Members) : top;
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

function addKey(open: Container, raw: string, at: number): RefusedJson | undefined {
  const key = raw.includes('\\') ? String(JSON.parse(`"${raw}"`)) : raw;
  if (key.length > MAX_KEY_LENGTH) {
    throw new RefusedJson(`a key has more than ${MAX_KEY_LENGTH} characters`, at);
  }
  const { keys } = open;
  open.key = key;
  if (keys?.has(key)) {
    return new RefusedJson(`the key ${JSON.stringify(key.slice(0, 80))} appears twice`, at);
  }
  keys?.add(key);
  return undefined;
}

function numberAt(text: string, at: number): string {
  NUMBER.lastIndex = at;
  NUMBER.test(text);
  const literal = text.slice(at, NUMBER.lastIndex);
  if (literal.length > MAX_NUMBER_LENGTH) {
    throw new RefusedJson(`a number has more than ${MAX_NUMBER_LENGTH} digits`, at);
  }
  return literal;
}

/** Whether a double is written back as this very text. */
function survivesDouble(literal: string): boolean {
  return literal.length <= LONGEST_DOUBLE && String(Number(literal)) === literal;
}

/** Makes a test for keys that another parser would take for one of `names`. It returns the fault. */
export function lookalikeFinder(
  names: readonly string[],
): (object: JsonObject) => string | undefined {
  const exact = new Set(names);
  const folded = new Map(names.map((name) => [foldKey(name), name]));
  return (object) => {
    for (const key in object) {
      const meant = exact.has(key) ? undefined : folded.get(foldKey(key));
      if (meant !== undefined) return `the key ${quote(key)} could be read as "${meant}"`;
    }
    return undefined;
  };
}

/**
 * A form in which keys are equal if some parser takes one for the other. Go ignores case and folds
 * Unicode, C stops at a NUL, others drop invisible characters, and Python models take snake_case.
 */
export function foldKey(key: string): string {
  const [beforeNul = ''] = key.split('\0', 1);
  const visible = beforeNul
    .normalize('NFKC')
    .replace(/[\p{Default_Ignorable_Code_Point}\p{Cs}]/gu, '');
  return visible
    .replaceAll('İ', 'i')
    .toLowerCase()
    .toUpperCase()
    .replace(/(?<=.)[-_]/g, '');
}
