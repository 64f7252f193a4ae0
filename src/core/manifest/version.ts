import compare from 'semver/functions/compare.js';
import valid from 'semver/functions/valid.js';

/** Semantic versions by their rules; others, such as dates, by the numbers in them. */
export function compareVersions(a: string, b: string): number {
  return valid(a) && valid(b) ? compare(a, b) : a.localeCompare(b, 'en', { numeric: true });
}
