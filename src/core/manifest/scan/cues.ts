/**
 * Finds many literal cues in one pass, in either case (Aho-Corasick). As one regular expression
 * they cost four times as much, which is more than the whole scan may take.
 */
export class CueFinder<T> {
  /** For each UTF-16 code unit, its column in the table. 0 is for those that no cue has. */
  readonly #columns = new Uint8Array(0x10000);
  readonly #width: number;
  /** For each state and column, the next state. */
  readonly #table: Uint16Array;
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
    this.#table = new Uint16Array((letters.length + 1) * this.#width);
    for (const [cue, value] of cues) this.#add(cue, value);
    this.#link();
  }

  /** Calls `found` with the values of the cues that end at each offset. */
  search(text: string, found: (values: readonly T[], end: number) => void): void {
    const [columns, width, table, ends] = [this.#columns, this.#width, this.#table, this.#ends];
    for (let at = 0, state = 0; at < text.length; at += 1) {
      state = table[state * width + (columns[text.charCodeAt(at)] ?? 0)] ?? 0;
      const values = ends[state];
      if (values !== undefined) found(values, at + 1);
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
