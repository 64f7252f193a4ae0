const IN_WORDS = 'abcdefghijklmnopqrstuvwxyz0123456789';
const IN_RUNS = `${IN_WORDS}_+/-`;
/** The letters of base64's alphabets have the first columns. Next is one for all that no cue has. */
const RUN_COLUMNS = IN_RUNS.length;
const [BETWEEN_WORDS, INSIDE_A_WORD] = [0, 1];

type Cue<T> = readonly [cue: string, value: T];

/** An Aho-Corasick automaton, which starts at row 0. */
interface CueTable<T> {
  /** For each UTF-16 code unit, in either case, its column. */
  readonly columns: Uint8Array;
  /** For each row and column, where the next row starts; negated if a cue ends there. */
  readonly steps: Int32Array;
  /** For each row's start, the values of the cues that end there. */
  readonly ends: ReadonlyMap<number, readonly T[]>;
}

interface State<T> {
  readonly next: Map<number, number>;
  readonly ends: T[];
}

/** A cue that starts with a to z is found only at the start of a word. */
function cueTable<T>(cues: readonly Cue<T>[]): CueTable<T> {
  const alphabet = [...new Set(`${IN_RUNS}\0${cues.map(([cue]) => cue).join('')}`)];
  if (alphabet.length > 0x100) throw new RangeError('The cues have too many different letters.');
  const columns = new Uint8Array(0x10000).fill(RUN_COLUMNS);
  alphabet.forEach((letter, column) => {
    columns[letter.charCodeAt(0)] = column;
    if (letter.toUpperCase().length === 1) columns[letter.toUpperCase().charCodeAt(0)] = column;
  });
  return { columns, ...link(trieOf(cues, columns), alphabet.length) };
}

function trieOf<T>(cues: readonly Cue<T>[], columns: Uint8Array): State<T>[] {
  const newState = (): State<T> => ({ next: new Map(), ends: [] });
  const states = [newState(), newState()];
  for (const [cue, value] of cues) {
    for (let id of /^[a-z]/.test(cue) ? [BETWEEN_WORDS] : [BETWEEN_WORDS, INSIDE_A_WORD]) {
      for (const letter of cue) {
        const [next, column] = [states[id]?.next, columns[letter.charCodeAt(0)] ?? 0];
        id = next?.get(column) ?? states.push(newState()) - 1;
        next?.set(column, id);
      }
      states[id]?.ends.push(value);
    }
  }
  return states;
}

/** Breadth first, each state takes what it lacks from the state of its longest proper suffix. */
function link<T>(states: readonly State<T>[], width: number): Omit<CueTable<T>, 'columns'> {
  const steps = new Int32Array(states.length * width);
  const ends = new Map<number, readonly T[]>();
  const queue: [id: number, suffixRow?: number][] = [[BETWEEN_WORDS], [INSIDE_A_WORD]];
  for (const [id, suffixRow] of queue) {
    const row = id * width;
    if (suffixRow === undefined) steps.fill(INSIDE_A_WORD * width, row, row + IN_WORDS.length);
    else steps.copyWithin(row, suffixRow, suffixRow + width);
    for (const [column, next] of states[id]?.next ?? []) {
      const fallback = Math.abs(steps[row + column] ?? 0);
      const values = [...(states[next]?.ends ?? []), ...(ends.get(fallback) ?? [])];
      if (values.length > 0) ends.set(next * width, values);
      steps[row + column] = next * (values.length > 0 ? -width : width);
      queue.push([next, fallback]);
    }
  }
  return { steps, ends };
}

/** So many characters of base64's alphabets in a row are a cue as well. */
export const RUN_LENGTH = 24;

export interface Listener<T> {
  /** The values of the cues that end at this offset. */
  cue(values: readonly T[], end: number): void;
  run(start: number): void;
}

/** Reports the cues that end after `from` and no later than `to`, and each run that gets there. */
export type CueFinder = (from: number, to: number) => void;

/**
 * Finds many literal cues in one pass. As one regular expression they cost three times as much.
 * It is a closure over its arrays so that V8 can compile their addresses in, which halves its cost.
 */
export function cueFinder<T>(
  cues: readonly Cue<T>[],
  units: Uint16Array,
  listener: Listener<T>,
): CueFinder {
  const { columns, steps, ends } = cueTable(cues);
  const longest = Math.max(RUN_LENGTH, ...cues.map(([cue]) => cue.length));
  const [runColumns, runLength] = [RUN_COLUMNS, RUN_LENGTH];
  return (from, to) => {
    let row = 0;
    let run = 0;
    for (let at = Math.max(0, from - longest); at < to; at += 1) {
      const column = columns[units[at] ?? 0] ?? 0;
      // A branch here would be mispredicted at the end of every word.
      run = (run + 1) & ((column - runColumns) >> 31);
      if (run === runLength) listener.run(at + 1 - runLength);
      row = steps[row + column] ?? 0;
      if (row >= 0) continue;
      row = -row;
      if (at >= from) listener.cue(ends.get(row) ?? [], at + 1);
    }
  };
}
