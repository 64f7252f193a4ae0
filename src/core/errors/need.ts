import { isArray, objectOf } from '../json/json.js';
import { shellWord } from '../text/text.js';
import type { AcleError } from './errors.js';

export const NEED_FLAGS = [
  '--read',
  '--write',
  '--endpoint',
  '--resolve',
  '--listen',
  '--unix-sockets',
] as const;

/** Something that a wrapped server lacks: a flag of `acle wrap`, with its value. */
export type Need = { readonly flag: (typeof NEED_FLAGS)[number]; readonly value: string };

/** The needs that a failure carries in `details.needs`. */
export function needsIn({ details }: AcleError): Need[] {
  return (isArray(details['needs']) ? details['needs'] : []).map(objectOf).flatMap((need) => {
    const [flag, value] = [NEED_FLAGS.find((it) => it === need['flag']), need['value']];
    return flag !== undefined && typeof value === 'string' ? { flag, value } : [];
  });
}

/** A need as it is typed in a shell. Equal needs have equal words. */
export function wordsOf({ flag, value }: Need): string {
  return `${flag} ${shellWord(value)}`;
}

export function distinct(needs: readonly Need[]): Need[] {
  return [...new Map(needs.map((need) => [wordsOf(need), need])).values()];
}
