const IN_WORDS = 'abcdefghijklmnopqrstuvwxyz0123456789';
const IN_RUNS = `${IN_WORDS}_+/-`;
/** The letters of base64's alphabets have the first columns. Next is one for all that no cue has. */
export const RUN_COLUMNS = IN_RUNS.length;
const [BETWEEN_WORDS, INSIDE_A_WORD] = [0, 1];

export type Cue<T> = readonly [cue: string, value: T];

/** An Aho-Corasick automaton, which starts at row 0. */
export interface CueTable<T> {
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
export function cueTable<T>(cues: readonly Cue<T>[]): CueTable<T> {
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
