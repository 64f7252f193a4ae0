// Reading a buffer is several times faster than reading a string.
const CHUNK_LENGTH = 8192;
const CHUNK = Buffer.alloc(2 * CHUNK_LENGTH);
const UNITS = new DataView(CHUNK.buffer);

/**
 * `text.charCodeAt` is looked up by the string's inner form, and after a few forms that lookup
 * takes longer than the rest of the scan.
 */
export function codeAt(text: string, at: number): number {
  return String.prototype.charCodeAt.call(text, at);
}

/**
 * Finds many literal cues in one pass, in either case (Aho-Corasick). As one regular expression
 * they cost four times as much, which is more than the whole scan may take.
 */
export class CueFinder<T> {
  /** For each UTF-16 code unit, its column in the table. 0 is for those that no cue has. */
  readonly #columns = new Uint8Array(0x10000);
  readonly #width: number;
  /** For each state and column, where the next state's row starts; negated if a cue ends there. */
  readonly #table: Int32Array;
  /** For each state, the values of the cues that end there. */
  readonly #ends: (T[] | undefined)[] = [undefined];

  constructor(cues: readonly (readonly [cue: string, value: T])[]) {
    const letters = cues.map(([cue]) => cue).join('');
    const alphabet = [...new Set(letters)];
    alphabet.forEach((letter, index) => {
      this.#columns[letter.charCodeAt(0)] = index + 1;
      this.#columns[letter.toUpperCase().charCodeAt(0)] = index + 1;
    });
    this.#width = alphabet.length + 1;
    this.#table = new Int32Array((letters.length + 1) * this.#width);
    for (const [cue, value] of cues) this.#add(cue, value);
    this.#link();
    this.#table = this.#table
      .subarray(0, this.#ends.length * this.#width)
      .map((state) => state * (this.#ends[state] ? -this.#width : this.#width));
  }

  /** Calls `found`, which must start no other search, with the cues that end at each offset. */
  search(text: string, found: (values: readonly T[], end: number) => void): void {
    const [columns, table] = [this.#columns, this.#table];
    let row = 0;
    for (let offset = 0; offset < text.length; offset += CHUNK_LENGTH) {
      const count = CHUNK.write(text.slice(offset, offset + CHUNK_LENGTH), 'utf16le') / 2;
      for (let at = 0; at < count; at += 1) {
        row = table[row + (columns[UNITS.getUint16(2 * at, true)] ?? 0)] ?? 0;
        if (row >= 0) continue;
        row = -row;
        found(this.#ends[row / this.#width] ?? [], offset + at + 1);
      }
    }
  }

  #add(cue: string, value: T): void {
    let state = 0;
    for (const letter of cue) {
      const cell = state * this.#width + (this.#columns[letter.charCodeAt(0)] ?? 0);
      state = this.#table[cell] ||= this.#ends.push(undefined) - 1;
    }
    (this.#ends[state] ??= []).push(value);
  }

  /** Breadth first, each state takes what it lacks from the state of its longest proper suffix. */
  #link(): void {
    const queue = [{ state: 0, suffix: 0 }];
    for (const { state, suffix } of queue) {
      const inherited = this.#ends[suffix];
      if (inherited) (this.#ends[state] ??= []).push(...inherited);
      for (let column = 0; column < this.#width; column += 1) {
        const next = this.#table[state * this.#width + column];
        const fallback = state === 0 ? 0 : (this.#table[suffix * this.#width + column] ?? 0);
        if (next) queue.push({ state: next, suffix: fallback });
        else this.#table[state * this.#width + column] = fallback;
      }
    }
  }
}
