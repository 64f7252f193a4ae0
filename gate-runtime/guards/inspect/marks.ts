import { asBytes } from './readings.js';

/** Shorter values turn up in honest requests by chance. */
const SHORTEST = 8;
/** A long value is known by its pieces, so that an excerpt of twice this length is found too. */
const PIECE = 48;
const MAX_PIECES = 4096;
const FILTER_BITS = 20;
const WORD = 4;
const WORD_BITS = 16;

/** A form writes a space as a plus. Taking the two for one saves reading everything twice. */
export function folded(text: string): string {
  return text.replaceAll('+', ' ');
}

/** The parts of a value that give it away. Padding and rules of dashes give nothing away. */
export function piecesOf(value: string): string[] {
  const bytes = folded(asBytes(value));
  if (bytes.length <= PIECE) return bytes.length < SHORTEST ? [] : [bytes];
  const pieces = [bytes.slice(-PIECE)];
  const step = Math.max(PIECE, Math.ceil(bytes.length / MAX_PIECES));
  for (let at = 0; at + PIECE < bytes.length; at += step) pieces.push(bytes.slice(at, at + PIECE));
  // A slice would keep the whole value alive.
  return pieces
    .filter((piece) => new Set(piece).size > 4)
    .map((piece) => Buffer.from(piece, 'latin1').toString('latin1'));
}

/** Many pieces, each with its labels, looked for in one pass over a text. */
export class Marks<Label> {
  readonly #labels = new Map<string, Set<Label>>();
  /** Wherever a piece starts, the next whole word of the text is one of its first four. */
  readonly #words = new Uint8Array(2 ** WORD_BITS);
  /** For the hash of a piece's first bytes, a bit for each length modulo 8 that one has. */
  readonly #filter = new Uint8Array(2 ** FILTER_BITS);

  get size(): number {
    return this.#labels.size;
  }

  add(piece: string, label: Label): void {
    const labels = this.#labels.get(piece) ?? new Set();
    this.#labels.delete(piece);
    this.#labels.set(piece, labels.add(label));
    this.#index(piece);
  }

  keepNewest(count: number): void {
    for (const piece of [...this.#labels.keys()].slice(0, -count)) this.#labels.delete(piece);
    this.#words.fill(0);
    this.#filter.fill(0);
    for (const piece of this.#labels.keys()) this.#index(piece);
  }

  /** Each piece that the bytes hold, once. */
  find(bytes: Buffer): Map<string, ReadonlySet<Label>> {
    const found = new Map<string, ReadonlySet<Label>>();
    const [view, words, last] = [viewOf(bytes), this.#words, bytes.length - WORD];
    for (let at = 0; at <= last; at += WORD) {
      if (words[wordSlot(view, at)] === 0) continue;
      const lastStart = Math.min(at, bytes.length - SHORTEST);
      for (let start = Math.max(0, at - WORD + 1); start <= lastStart; start += 1) {
        const lengths = this.#filter[startSlot(view, start)] ?? 0;
        if (lengths === 0) continue;
        this.#lookUp(folded(bytes.toString('latin1', start, start + PIECE)), lengths, found);
      }
    }
    return found;
  }

  #lookUp(text: string, lengths: number, found: Map<string, ReadonlySet<Label>>): void {
    for (let length = SHORTEST; length <= text.length; length += 1) {
      if ((lengths & (1 << (length % 8))) === 0) continue;
      const piece = text.slice(0, length);
      const labels = this.#labels.get(piece);
      if (labels) found.set(piece, labels);
    }
  }

  #index(piece: string): void {
    const view = viewOf(Buffer.from(piece.slice(0, SHORTEST), 'latin1'));
    for (let at = 0; at < WORD; at += 1) this.#words[wordSlot(view, at)] = 1;
    const slot = startSlot(view, 0);
    this.#filter[slot] = (this.#filter[slot] ?? 0) | (1 << (piece.length % 8));
  }
}

function viewOf({ buffer, byteOffset, length }: Buffer): DataView {
  return new DataView(buffer, byteOffset, length);
}

function wordSlot(view: DataView, at: number): number {
  return Math.imul(foldedWord(view, at), 0x9e3779b1) >>> (32 - WORD_BITS);
}

function startSlot(view: DataView, at: number): number {
  const mixed = Math.imul(foldedWord(view, at), 0x85ebca6b) ^ foldedWord(view, at + WORD);
  return Math.imul(mixed, 0x9e3779b1) >>> (32 - FILTER_BITS);
}

/** Four bytes, with each plus (0x2b) made a space (0x20). */
function foldedWord(view: DataView, at: number): number {
  const word = view.getInt32(at, true);
  const apart = word ^ 0x2b2b2b2b;
  const pluses = ~(((apart & 0x7f7f7f7f) + 0x7f7f7f7f) | apart) & 0x80808080;
  return word ^ Math.imul(pluses >>> 7, 0x0b);
}
