import { compareNumbers } from '../json/exact-number.js';
import type { Json } from '../json/json.js';
import { isWithin } from '../platform/paths.js';
import { quote } from '../text/text.js';
import { type Bound, listOf } from './format.js';
import { pathAmbiguity } from './path-bound.js';
import { patternFault } from './pattern-bound.js';
import { hasUnclearPath, isBelow, urlAmbiguity } from './url-bound.js';
import { breachOf } from './value-bound.js';

/** Why a bound from a policy file or a Host's request can't be evaluated, if it can't. */
export function boundFault({ under, url, pattern }: Bound): string | undefined {
  for (const folder of listOf(under)) {
    const plain = folder.replace(/(?<=^|\/)\$(subject|tenant)(?=\/|$)/g, 'name');
    const fault = plain.split('/').includes('..') ? 'holds ".."' : pathAmbiguity(plain);
    if (fault) return `The folder ${quote(folder)} ${fault}. Write it out, as in /srv/notes.`;
    if (/\$[{a-z]|\*/i.test(plain)) {
      const known = 'Only whole segments $subject and $tenant are replaced.';
      return `The folder ${quote(folder)} holds a variable or a wildcard. ${known}`;
    }
  }
  for (const prefix of listOf(url)) {
    const extra = /[?#*]/.test(prefix) || hasUnclearPath(prefix);
    const fault = extra ? 'holds more than an origin and a plain path' : urlAmbiguity(prefix);
    if (fault) return `The URL ${fault}. Write it as in https://api.example.com/v1.`;
  }
  const fault = pattern === undefined ? undefined : patternFault(pattern);
  return fault && `The pattern can't be used: ${fault}. Write it in RE2 syntax.`;
}

/**
 * Whether it is plain that nothing is within both bounds. Two patterns are never compared; both
 * stay in the boundary, so a conflict that is missed here still admits nothing.
 */
export function areDisjoint(a: Bound, b: Bound): boolean {
  const admit = (value: Json | undefined): boolean =>
    [a, b].every((bound) => breachOf(bound, { pointer: '', value }) === undefined);
  if (admit(undefined)) return false;
  if (a.absent || b.absent) return true;
  const choices = choicesOf(a) ?? choicesOf(b);
  if (choices) return !choices.some(admit);
  return excludes(a, b) || excludes(b, a);
}

function choicesOf({ equals, oneOf }: Bound): readonly Json[] | undefined {
  return equals === undefined ? oneOf : [equals];
}

function excludes(a: Bound, b: Bound): boolean {
  const numeric = (a.min ?? a.max) !== undefined;
  return (
    (numeric && (b.under ?? b.url ?? b.pattern ?? b.minLength ?? b.maxLength) !== undefined) ||
    (a.min !== undefined && b.max !== undefined && compareNumbers(a.min, b.max) > 0) ||
    (a.minLength ?? 0) > (b.maxLength ?? Infinity) ||
    areApart(listOf(a.under), listOf(b.under), isWithin) ||
    areApart(listOf(a.url), listOf(b.url), isBelow)
  );
}

function areApart(a: string[], b: string[], holds: (x: string, y: string) => boolean): boolean {
  if (a.length === 0 || b.length === 0) return false;
  return !a.some((x) => b.some((y) => holds(x, y) || holds(y, x)));
}
