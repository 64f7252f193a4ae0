import type { JsonObject } from '../json/json.js';
import { quote } from '../text/text.js';

/**
 * Makes a test for keys that another parser would take for one of `names`: Go ignores case and
 * folds Unicode, C stops at a NUL, and Python models also take snake_case. It returns the fault.
 */
export function lookalikeFinder(
  names: readonly string[],
): (object: JsonObject) => string | undefined {
  const exact = new Set(names);
  const folded = new Map(names.map((name) => [fold(name), name]));
  return (object) => {
    for (const key in object) {
      const meant = exact.has(key) ? undefined : folded.get(fold(key));
      if (meant !== undefined) return `the key ${quote(key)} could be read as "${meant}"`;
    }
    return undefined;
  };
}

function fold(key: string): string {
  const [beforeNul = ''] = key.slice(0, 256).split('\0', 1);
  return beforeNul
    .normalize('NFKC')
    .toUpperCase()
    .replace(/(?<=.)[-_]/g, '');
}
