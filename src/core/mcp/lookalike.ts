import type { JsonObject } from '../json/json.js';
import { quote } from '../text/text.js';

/** Makes a test for keys that another parser would take for one of `names`. It returns the fault. */
export function lookalikeFinder(
  names: readonly string[],
): (object: JsonObject) => string | undefined {
  const exact = new Set(names);
  const folded = new Map(names.map((name) => [foldKey(name), name]));
  return (object) => {
    for (const key in object) {
      const meant = exact.has(key) ? undefined : folded.get(foldKey(key));
      if (meant !== undefined) return `the key ${quote(key)} could be read as "${meant}"`;
    }
    return undefined;
  };
}

/**
 * A form in which keys are equal if some parser takes one for the other. Go ignores case and folds
 * Unicode, C stops at a NUL, others drop invisible characters, and Python models take snake_case.
 */
export function foldKey(key: string): string {
  const [beforeNul = ''] = key.split('\0', 1);
  const visible = beforeNul
    .normalize('NFKC')
    .replace(/[\p{Default_Ignorable_Code_Point}\p{Cs}]/gu, '');
  return visible
    .replaceAll('İ', 'i')
    .toLowerCase()
    .toUpperCase()
    .replace(/(?<=.)[-_]/g, '');
}
