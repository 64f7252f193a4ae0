/** No character takes more code units to write than this. */
export const LONGEST_ESCAPE = 20;
export const ESCAPE_LEADS = '%&\\';

const [PERCENT, AMPERSAND, BACKSLASH, HASH, SEMICOLON] = [0x25, 0x26, 0x5c, 0x23, 0x3b];
const [LOWER_U, LOWER_X, TO_LOWER] = [0x75, 0x78, 0x20];
/** JSON within JSON within JSON writes a line break with four. */
const MAX_BACKSLASHES = 4;
const LAST_POINT = 0x10ffff;

const DIGITS = Int8Array.from({ length: 128 }, (_, code) => {
  const digit = parseInt(String.fromCharCode(code), 16);
  return Number.isNaN(digit) ? -1 : digit;
});
const SHORT_ESCAPES = Uint8Array.from({ length: 128 }, (_, code) =>
  '\n\r\t"/'.charCodeAt('nrt"/'.indexOf(String.fromCharCode(code))),
);
const ENTITIES = Object.entries({
  ...{ 'lt;': 0x3c, 'gt;': 0x3e, 'quot;': 0x22, 'amp;': 0x26, 'apos;': 0x27, 'nbsp;': 0xa0 },
  ...{ 'shy;': 0xad, 'zwnj;': 0x200c, 'zwj;': 0x200d },
}).map(([name, point]) => ({ units: [...Buffer.from(name)], point }));

/** Reads characters that may be written as percent escapes, HTML entities or JSON escapes. */
export class EscapeReader {
  /** Where what was last read ends. */
  end = 0;

  /** @param units must hold a zero where the text ends */
  constructor(private readonly units: Uint16Array) {}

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
    while (this.units[at] === BACKSLASH && at - start < MAX_BACKSLASHES) at += 1;
    const letter = this.units[at] ?? 0;
    if (letter === LOWER_U) return this.#number(at + 1, 16, 4, 4);
    if (letter === LOWER_X) return this.#number(at + 1, 16, 2, 2);
    this.end = at + 1;
    return (letter < 128 && SHORT_ESCAPES[letter]) || -1;
  }

  /** The bytes must be UTF-8, so that `100%before` keeps its letters. */
  #percent(at: number): number {
    const first = this.#number(at + 1, 16, 2, 2);
    if (first < 0x80) return first;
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
    for (const { units, point } of ENTITIES) {
      let same = 0;
      while (same < units.length && this.units[at + same] === units[same]) same += 1;
      this.end = at + same;
      if (same === units.length) return point;
    }
    return -1;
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
