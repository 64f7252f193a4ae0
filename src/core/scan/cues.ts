import { type Cue, cueTable, RUN_COLUMNS } from './cue-table.js';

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
