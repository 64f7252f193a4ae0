import { endianness } from 'node:os';

import { EscapeReader, LONGEST_ESCAPE } from './escapes.js';
import { HiddenRuns } from './hidden.js';
import { letterOf, LONGEST_PLAIN, PLAIN_UNITS } from './letters.js';
import type { Match } from './matches.js';
import { REACH } from './rules/rule.js';

/** As a string it is under 128 KiB. A larger one gets new pages, which cost more than the scan. */
const SIZE = 60_000;
const STEP = 2048;
const WORTH_A_CALL = 24;
const IS_LITTLE_ENDIAN = endianness() === 'LE';

// V8 compiles in the address of an array that is a module's own constant, which halves the cost.
const INPUT = new Uint16Array(STEP + LONGEST_ESCAPE + 1);
const INPUT_BYTES = Buffer.from(INPUT.buffer);
const ESCAPES = new EscapeReader(INPUT);
const PLAIN = PLAIN_UNITS;
const UNITS = new Uint16Array(SIZE);
const UNIT_BYTES = Buffer.from(UNITS.buffer);
/** For each of the units, and for their end, the offset in the original. */
const ORIGINS = new Int32Array(SIZE + 1);

/**
 * Slides over a text and shows it as a model would read it: with escapes undone, invisible
 * characters dropped and letters plain. No copy of the whole text is ever made.
 */
class Window {
  readonly units = UNITS;
  /** The part that is new. A rule can look as far as it needs to on either side of it. */
  from = 0;
  to = 0;
  readonly #hidden = new HiddenRuns();
  #original = '';
  #length = 0;
  #read = 0;
  #text: string | undefined;

  /** @param hidden gets the runs of invisible characters */
  open(original: string, hidden: Match[] = []): void {
    this.#original = original;
    this.from = this.to = this.#length = this.#read = 0;
    this.#hidden.open(hidden);
  }

  get text(): string {
    return (this.#text ??= inOrder(UNIT_BYTES).toString('utf16le', 0, 2 * this.#length));
  }

  /** Moves to the next part of the text, if there is one. */
  advance(): boolean {
    const total = this.#original.length;
    if (this.#read >= total) {
      this.#hidden.endRun();
      this.#original = '';
      return false;
    }
    const dropped = Math.max(0, this.to - REACH.before);
    if (dropped > 0) {
      UNITS.copyWithin(0, dropped, this.#length);
      ORIGINS.copyWithin(0, dropped, this.#length);
    }
    this.#length -= dropped;
    this.from = this.to - dropped;
    while (this.#read < total && this.#length + STEP * LONGEST_PLAIN <= SIZE) this.#step(total);
    ORIGINS[this.#length] = this.#read;
    this.to = this.#read < total ? this.#length - REACH.after : this.#length;
    this.#text = undefined;
    return true;
  }

  /** A span of this window, by its offsets in the original. */
  locate(start: number, end: number): { start: number; end: number } {
    return { start: ORIGINS[start] ?? 0, end: ORIGINS[end] ?? 0 };
  }

  #step(total: number): void {
    const offset = this.#read;
    const count = Math.min(STEP, total - offset);
    load(this.#original, offset, Math.min(count + LONGEST_ESCAPE, total - offset));
    let length = this.#length;
    let at = 0;
    while (at < count) {
      const copied = copyUsual(at, count, offset, length);
      length += copied;
      if ((at += copied) === count) break;
      length = this.#appendUnusual(ESCAPES.read(at), offset + at, offset + ESCAPES.end, length);
      at = ESCAPES.end;
    }
    this.#length = length;
    this.#read = offset + at;
  }

  #appendUnusual(point: number, start: number, end: number, length: number): number {
    const unit = point < PLAIN_UNITS.length ? (PLAIN_UNITS[point] ?? 0) : 0;
    if (unit !== 0) {
      ORIGINS[length] = start;
      UNITS[length] = unit;
      return length + 1;
    }
    const { plain, rule } = letterOf(point);
    this.#hidden.note(point, rule, start, end);
    for (let at = 0; at < plain.length; at += 1) {
      ORIGINS[length + at] = start;
      UNITS[length + at] = plain.charCodeAt(at);
    }
    return length + plain.length;
  }
}

export type { Window };
/** The only one, since its arrays are the module's. */
export const WINDOW: Window = new Window();

/** The whole text as a {@link Window} shows it. */
export function normalise(text: string): string {
  let plain = '';
  WINDOW.open(text);
  while (WINDOW.advance()) plain += WINDOW.text.slice(WINDOW.from, WINDOW.to);
  return plain;
}

/** Copies units until one needs more than a look in the table, and says how many. */
function copyUsual(from: number, to: number, offset: number, length: number): number {
  let at = from;
  for (; at < to; at += 1) {
    const plain = PLAIN[INPUT[at] ?? 0] ?? 0;
    if (plain === 0) break;
    ORIGINS[length] = (offset + at) | 0;
    UNITS[length++] = plain;
  }
  return at - from;
}

function load(text: string, offset: number, count: number): void {
  if (count >= WORTH_A_CALL && IS_LITTLE_ENDIAN) {
    INPUT_BYTES.write(text.slice(offset, offset + count), 'utf16le');
  } else {
    // `text.charCodeAt` would be looked up by the string's inner form, of which there are many.
    for (let at = 0; at < count; at += 1) {
      INPUT[at] = String.prototype.charCodeAt.call(text, offset + at);
    }
  }
  INPUT[count] = 0;
}

function inOrder(bytes: Buffer): Buffer {
  return IS_LITTLE_ENDIAN ? bytes : Buffer.from(bytes).swap16();
}
