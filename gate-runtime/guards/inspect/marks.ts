import { asBytes, folded } from './readings.js';

/** Shorter values turn up in honest requests by chance. */
const SHORTEST = 8;
/** A long value is known by its pieces, so that an excerpt of twice this length is found too. */
const PIECE = 48;
const MAX_PIECES = 4096;
const FILTER_BITS = 20;
const [PLUS, SPACE] = [0x2b, 0x20];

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
    this.#filter.fill(0);
    for (const piece of this.#labels.keys()) this.#index(piece);
  }

  /** Each piece that the text holds, once. */
  find(text: string): Map<string, ReadonlySet<Label>> {
    const found = new Map<string, ReadonlySet<Label>>();
    for (let end = 0, low = 0, high = 0; end < text.length; end += 1) {
      high = (high << 8) | (low >>> 24);
      const code = text.charCodeAt(end);
      low = (low << 8) | (code === PLUS ? SPACE : code);
      const lengths = this.#filter[slotOf(high, low)] ?? 0;
      if (lengths === 0 || end < SHORTEST - 1) continue;
      const start = end - SHORTEST + 1;
      for (let length = SHORTEST; length <= PIECE; length += 1) {
        if ((lengths & (1 << (length % 8))) === 0) continue;
        const piece = folded(text.slice(start, start + length));
        const labels = this.#labels.get(piece);
        if (labels) found.set(piece, labels);
      }
    }
    return found;
  }

  #index(piece: string): void {
    const start = Buffer.from(piece.slice(0, SHORTEST), 'latin1');
    const slot = slotOf(start.readInt32BE(0), start.readInt32BE(4));
    this.#filter[slot] = (this.#filter[slot] ?? 0) | (1 << (piece.length % 8));
  }
}

function slotOf(high: number, low: number): number {
  return Math.imul(Math.imul(high, 0x85ebca6b) ^ low, 0x9e3779b1) >>> (32 - FILTER_BITS);
}
