import { decodeHTMLStrict } from 'entities/decode';

/** No character takes more code units to write than this. */
export const LONGEST_ESCAPE = 40;
export const ESCAPE_LEADS = '%&\\';

const [PERCENT, AMPERSAND, BACKSLASH, HASH, SEMICOLON] = [0x25, 0x26, 0x5c, 0x23, 0x3b];
const [LOWER_U, LOWER_X, TO_LOWER] = [0x75, 0x78, 0x20];
/** JSON within JSON within JSON writes a line break with four. */
const MAX_BACKSLASHES = 4;
const PARSERS_ONLY = [0x08, 0x0c, BACKSLASH];
const LONGEST_ENTITY = 32;
/** Fewer bytes than this are copied faster one by one. */
const SHORT_RUN = 32;
const LAST_POINT = 0x10ffff;

const DIGITS = Int8Array.from({ length: 128 }, (_, code) => {
  const digit = parseInt(String.fromCharCode(code), 16);
  return Number.isNaN(digit) ? -1 : digit;
});
const SHORT_ESCAPES = Uint8Array.from({ length: 128 }, (_, code) =>
  '\n\r\t"/\\\b\f'.charCodeAt('nrt"/\\bf'.indexOf(String.fromCharCode(code))),
);

/** Reads characters that may be written as percent escapes, HTML entities or JSON escapes. */
export class EscapeReader {
  /** Where what was last read ends. */
  end = 0;

  /**
   * @param units must hold a zero where the text ends, if it ends before they do
   * @param isBytes reads as a server's parser would: one layer, and a percent escape as one byte.
   * Otherwise it reads as a model would, through layers of backslashes and as UTF-8.
   */
  constructor(
    private readonly units: Uint16Array,
    private readonly isBytes = false,
  ) {}

  /** The code point that starts at this offset. */
  read(at: number): number {
    const high = this.#one(at);
    if (high >> 10 !== 0x36) return high;
    const { end } = this;
    const low = this.#one(end);
    if (low >> 10 === 0x37) return 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff);
    this.end = end;
    return high;
  }

  #one(at: number): number {
    const unit = this.units[at] ?? 0;
    let point = -1;
    if (unit === BACKSLASH) point = this.#backslashed(at);
    else if (unit === PERCENT) point = this.#percent(at);
    else if (unit === AMPERSAND) point = this.#entity(at + 1);
    if (point >= 0 && point <= LAST_POINT) return point;
    this.end = at + 1;
    return unit;
  }

  // Each of these gives -1 if it finds no escape.

  #backslashed(start: number): number {
    let at = start + 1;
    const most = this.isBytes ? 1 : MAX_BACKSLASHES;
    while (this.units[at] === BACKSLASH && at - start < most) at += 1;
    const letter = this.units[at] ?? 0;
    if (letter === LOWER_U) return this.#number(at + 1, 16, 4, 4);
    if (letter === LOWER_X) return this.#number(at + 1, 16, 2, 2);
    this.end = at + 1;
    const point = (letter < 128 && SHORT_ESCAPES[letter]) || -1;
    // To a model, `\before` and `\first` keep their letters.
    return this.isBytes || !PARSERS_ONLY.includes(point) ? point : -1;
  }

  /** The bytes must be UTF-8, so that `100%before` keeps its letters. */
  #percent(at: number): number {
    const first = this.#number(at + 1, 16, 2, 2);
    if (first < 0x80 || this.isBytes) return first;
    const bytes = Math.clz32(~first << 24);
    if (bytes < 2 || bytes > 4) return -1;
    let point = first & (0x7f >> bytes);
    for (let count = 1; count < bytes; count += 1) {
      const next = this.units[this.end] === PERCENT ? this.#number(this.end + 1, 16, 2, 2) : -1;
      if (next >> 6 !== 2) return -1;
      point = (point << 6) | (next & 0x3f);
    }
    return point;
  }

  #entity(at: number): number {
    if (this.units[at] === HASH) {
      const isHex = ((this.units[at + 1] ?? 0) | TO_LOWER) === LOWER_X;
      const point = isHex ? this.#number(at + 2, 16, 1, 6) : this.#number(at + 1, 10, 1, 7);
      return this.units[this.end++] === SEMICOLON ? point : -1;
    }
    let end = at;
    while (end - at < LONGEST_ENTITY && isAlphanumeric(this.units[end] ?? 0)) end += 1;
    if (this.units[end] !== SEMICOLON) return -1;
    this.end = end + 1;
    const written = String.fromCharCode(...this.units.subarray(at - 1, this.end));
    const decoded = decodeHTMLStrict(written);
    return decoded === written ? -1 : (decoded.codePointAt(0) ?? -1);
  }

  #number(start: number, radix: number, fewestDigits: number, mostDigits: number): number {
    let value = 0;
    let at = start;
    for (; at - start < mostDigits; at += 1) {
      const unit = this.units[at] ?? 0;
      const digit = unit < 128 ? (DIGITS[unit] ?? -1) : -1;
      if (digit < 0 || digit >= radix) break;
      value = value * radix + digit;
    }
    this.end = at;
    return at - start < fewestDigits ? -1 : value;
  }
}

function isAlphanumeric(unit: number): boolean {
  const letter = unit | TO_LOWER;
  return (letter >= 0x61 && letter <= 0x7a) || (unit >= 0x30 && unit <= 0x39);
}

/** The bytes with one layer of URL, JSON and HTML escapes undone. Undefined if they have none. */
export function unescaped(bytes: Buffer): Buffer | undefined {
  const text = bytes.toString('latin1');
  const leads = /[%&\\]/g;
  let [reader, plain]: [EscapeReader?, Buffer?] = [];
  let [length, copied] = [0, 0];
  while (leads.test(text)) {
    const at = leads.lastIndex - 1;
    reader ??= new EscapeReader(new Uint16Array(bytes), true);
    const point = reader.read(at);
    if (reader.end === at + 1) continue;
    plain ??= Buffer.allocUnsafe(bytes.length);
    if (at - copied > SHORT_RUN) length += bytes.copy(plain, length, copied, at);
    else while (copied < at) plain[length++] = bytes[copied++] ?? 0;
    if (point < 0x80 || reader.end - at <= 3) plain[length++] = point;
    else length += plain.write(String.fromCodePoint(point), length);
    copied = leads.lastIndex = reader.end;
  }
  return plain?.subarray(0, length + bytes.copy(plain, length, copied));
}
