import { isArray, isObject, type Json, type JsonObject, stringifyJson } from './json.js';
import {
  type LargeValue,
  NOTED_DEPTH,
  noteLarge,
  overheadOf,
  VALUE_BYTES,
  weightOf,
} from './large.js';
import { parseJson } from './parse-json.js';

/*
 * A value passes from one thread to another only by being built again, and in one step that takes
 * as long as parsing it. So a worker cuts the value's text into pieces, and the main thread parses
 * one at a time.
 */

/** In `weightOf`'s bytes. A piece takes under a millisecond to parse. */
const PIECE = 24 * 1024;

/** For an object with fewer keys, V8 makes a hidden class for each, and collecting those is slow. */
const MANY_KEYS = 128;

/** `open` has the range of a member's key and first character, and `add` that of its next piece. */
const STEP = { open: 0, add: 1, close: 2 };

type Container = JsonObject | readonly Json[];
export type Findings = Omit<LargeValue, 'text' | 'overhead'>;

export interface Pieces {
  readonly text: Uint8Array;
  /** Each is a step, and the start and end of a range of `text`. */
  readonly steps: Uint32Array;
  /** For the large lists and objects near the top, in the order in which they close. */
  readonly facts: readonly Omit<LargeValue, 'text'>[];
}

/** A job's result that holds pieces, whose memory is moved and not copied. */
export interface Cut {
  readonly pieces: Pieces;
}

/** `study` is asked about each large value near the top, after those within it. */
export function cutIntoPieces(
  root: JsonObject,
  study: (value: Container, depth: number) => Findings,
): Pieces {
  const weights = new Map<Json | undefined, number>();
  weigh(root, weights);
  const [texts, steps]: [string[], number[]] = [[], []];
  const facts: Omit<LargeValue, 'text'>[] = [];
  let size = 0;
  const write = (text: string, step?: number): void => {
    const start = size;
    texts.push(text);
    size += Buffer.byteLength(text);
    if (step !== undefined) steps.push(step, start, size);
  };
  const cut = (value: Json, label: string, depth: number): void => {
    if (typeof value === 'string') {
      write(`${label}"`, STEP.open);
      for (const slice of slicesOf(value)) write(JSON.stringify(slice).slice(1, -1), STEP.add);
      write('"', STEP.close);
    } else if (isArray(value) || isObject(value)) {
      write(label + (isArray(value) ? '[' : '{'), STEP.open);
      cutMembers(value, depth);
      write(isArray(value) ? ']' : '}', STEP.close);
      if (depth > NOTED_DEPTH) return;
      const found = { overhead: overheadOf(value), ...study(value, depth) };
      facts.push(found);
      // This thread's own later walks need not go through it again either.
      noteLarge(value, { ...found, text: Buffer.alloc(0) });
    }
  };
  const cutMembers = (container: Container, depth: number): void => {
    let [run, runWeight, isFirst]: [string[], number, boolean] = [[], 0, true];
    const separate = (): void => {
      if (!isFirst) write(',');
      isFirst = false;
    };
    const endRun = (): void => {
      if (run.length === 0) return;
      separate();
      write(run.join(','), STEP.add);
      [run, runWeight] = [[], 0];
    };
    for (const [label, member] of membersOf(container)) {
      const weight =
        weights.get(typeof member === 'object' ? member : undefined) ?? weightOf(member);
      const room = isArray(container) || run.length >= MANY_KEYS ? PIECE : 4 * PIECE;
      if (weight > PIECE || weight + runWeight > room) endRun();
      if (weight > PIECE) {
        separate();
        cut(member, label, depth + 1);
      } else {
        run.push(label + stringifyJson(member));
        runWeight += weight + VALUE_BYTES + label.length;
      }
    }
    endRun();
  };
  cut(root, '', 0);
  const text = Buffer.allocUnsafeSlow(size);
  texts.reduce((at, part) => at + text.write(part, at), 0);
  return { text, steps: Uint32Array.from(steps), facts };
}

/** Notes the weight of each list and object that is more than one piece. */
function weigh(value: Json, weights: Map<Json | undefined, number>): number {
  if (!isArray(value) && !isObject(value)) return weightOf(value);
  let weight = VALUE_BYTES;
  if (isArray(value)) for (const item of value) weight += weigh(item, weights);
  else for (const key in value) weight += weightOf(key) + weigh(value[key] ?? null, weights);
  if (weight > PIECE) weights.set(value, weight);
  return weight;
}

/** Each with the text that stands before it: its key, or nothing in a list. */
function* membersOf(container: Container): Generator<[string, Json]> {
  if (isArray(container)) for (const item of container) yield ['', item];
  else {
    for (const key in container) {
      const member = container[key];
      if (member !== undefined) yield [`${JSON.stringify(key)}:`, member];
    }
  }
}

/** No slice ends within a surrogate pair, which would be written as two escapes. */
function* slicesOf(text: string): Generator<string> {
  for (let at = 0; at < text.length;) {
    const end = at + PIECE + Number((text.codePointAt(at + PIECE - 1) ?? 0) > 0xffff);
    yield text.slice(at, end);
    at = end;
  }
}

interface Open {
  readonly key: string;
  readonly start: number;
  value: string | Json[] | Record<string, Json | undefined>;
}

/** Builds the value again, and yields after each step. */
export function* joinPieces(pieces: Pieces): Generator<void, JsonObject> {
  const text = Buffer.from(pieces.text.buffer, pieces.text.byteOffset, pieces.text.length);
  const { steps } = pieces;
  const root: JsonObject[] = [];
  const parents: Open[] = [];
  let [open, noted]: [Open, number] = [{ key: '', start: 0, value: root }, 0];
  for (let at = 0; at < steps.length; at += 3) {
    const [step, start = 0, end = 0] = steps.subarray(at, at + 3);
    const piece = text.toString('utf8', start, end);
    if (step === STEP.add) {
      addPiece(open, piece);
    } else if (step === STEP.open) {
      parents.push(open);
      const key = piece.length > 1 ? String(JSON.parse(piece.slice(0, -2))) : '';
      const value = piece.endsWith('"') ? '' : piece.endsWith('[') ? [] : {};
      open = { key, start: end - 1, value };
    } else {
      const { key, value, start: from } = open;
      open = parents.pop() ?? open;
      addMember(open, key, value);
      const isNoted = typeof value === 'object' && parents.length <= NOTED_DEPTH;
      const facts = isNoted && pieces.facts[noted++];
      if (isNoted && facts) noteLarge(value, { ...facts, text: text.subarray(from, end) });
    }
    yield;
  }
  return root[0] ?? {};
}

function addPiece(open: Open, piece: string): void {
  if (typeof open.value === 'string') open.value += String(JSON.parse(`"${piece}"`));
  else if (Array.isArray(open.value)) open.value.push(...(parseJson(`[${piece}]`) as Json[]));
  else {
    const members = parseJson(`{${piece}}`) as JsonObject;
    for (const key in members) addMember(open, key, members[key] ?? null);
  }
}

/** Defined and not assigned, so that `__proto__` is a member like any other. */
function addMember({ value: parent }: Open, key: string, value: Json): void {
  if (Array.isArray(parent)) parent.push(value);
  else
    Object.defineProperty(parent, key, {
      value,
      enumerable: true,
      writable: true,
      configurable: true,
    });
}
