import { compareNumbers } from '../json/exact-number.js';
import {
  canonicalJson,
  childPointer,
  isArray,
  isNumber,
  isObject,
  type Json,
  own,
  pointerSegments,
  sameJson,
  stringifyJson,
  valueAt,
} from '../json/json.js';
import { type Breach, doubtful, outside } from './boundary.js';
import { type Bound, listOf } from './format.js';
import { pathBreach } from './path-bound.js';
import { patternBreach } from './pattern-bound.js';
import { showValue } from './show-value.js';
import { urlBreach } from './url-bound.js';

const choiceSets = new WeakMap<readonly Json[], ReadonlySet<string>>();

/** One place in the arguments. `value` is undefined if nothing is there. */
export interface Found {
  readonly pointer: string;
  readonly value: Json | undefined;
  /** The way there led through a value of the wrong kind, which a server might still unpack. */
  readonly blocked?: true;
}

/** Every place that a pointer names. There is always one: an empty list counts as absent. */
export function findValues(root: Json, pointer: string): Found[] {
  return pointerSegments(pointer).reduce<Found[]>(
    (places, segment) => places.flatMap((place) => descend(place, segment)),
    [{ pointer: '', value: root }],
  );
}

function descend(place: Found, segment: string): Found[] {
  const { pointer, value, blocked } = place;
  if (blocked) return [place];
  const child = childPointer(pointer, segment);
  if (value === undefined) return [{ pointer: child, value }];
  if (segment === '*' && (isArray(value) || isObject(value))) {
    const items = Object.entries(value).map(([key, item]) => ({
      pointer: childPointer(pointer, key),
      value: item,
    }));
    return items.length > 0 ? items : [{ pointer: child, value: undefined }];
  }
  if (isObject(value)) return [{ pointer: child, value: own(value, segment) }];
  if (isArray(value) && /^\d+$/.test(segment)) {
    return [{ pointer: child, value: valueAt(value, `/${segment}`) }];
  }
  return [{ pointer, value, blocked: true }];
}

/** Why what was found is not within a bound, or nothing if it is. */
export function breachOf(bound: Bound, { pointer, value, blocked }: Found): Breach | undefined {
  if (blocked) return doubtful('does not have the structure that the bound looks into');
  if (value === undefined) {
    // The server would fall back on a default that nobody checked.
    return bound.optional || bound.absent ? undefined : doubtful('must be given');
  }
  if (bound.absent) return outside('must not be given');
  return (
    choiceBreach(bound.equals === undefined ? undefined : [bound.equals], pointer, value) ??
    choiceBreach(bound.oneOf, pointer, value) ??
    rangeBreach(bound, value) ??
    lengthBreach(bound, value) ??
    textBreach(bound, value)
  );
}

function choiceBreach(
  choices: readonly Json[] | undefined,
  pointer: string,
  value: Json,
): Breach | undefined {
  if (choices === undefined || isAmong(choices, value)) return undefined;
  const shown = choices.slice(0, 8).map((choice) => showValue(pointer, choice));
  const reason = `is not ${shown.join(' or ')}${choices.length > 8 ? ' or the like' : ''}`;
  // Many servers take "true" for true, "7" for 7 and "Prod " for "prod".
  const mistakable = choices.some(
    (choice) => kindOf(choice) !== kindOf(value) || loosely(choice) === loosely(value),
  );
  return (mistakable ? doubtful : outside)(reason);
}

/** By a set, as both the choices and the items of a list that they bound may be many. */
function isAmong(choices: readonly Json[], value: Json): boolean {
  if (choices.length === 1) return sameJson(choices[0], value);
  const set = choiceSets.get(choices) ?? new Set(choices.map(canonicalJson));
  choiceSets.set(choices, set);
  return set.has(canonicalJson(value));
}

function rangeBreach({ min, max }: Bound, value: Json): Breach | undefined {
  if (min === undefined && max === undefined) return undefined;
  if (!isNumber(value)) return doubtful('is not a number');
  if (min !== undefined && compareNumbers(value, min) < 0) {
    return outside(`is below the minimum of ${stringifyJson(min)}`);
  }
  if (max !== undefined && compareNumbers(value, max) > 0) {
    return outside(`is above the maximum of ${stringifyJson(max)}`);
  }
  return undefined;
}

function lengthBreach({ minLength, maxLength }: Bound, value: Json): Breach | undefined {
  if (minLength === undefined && maxLength === undefined) return undefined;
  if (typeof value !== 'string' && !isArray(value)) return doubtful('is not text or a list');
  const length = typeof value === 'string' ? codePoints(value) : value.length;
  if (length < (minLength ?? 0)) {
    return outside(`has length ${length}, below the minimum of ${String(minLength)}`);
  }
  if (length > (maxLength ?? Infinity)) {
    return outside(`has length ${length}, above the maximum of ${String(maxLength)}`);
  }
  return undefined;
}

function textBreach({ under, url, pattern }: Bound, value: Json): Breach | undefined {
  if (under === undefined && url === undefined && pattern === undefined) return undefined;
  if (typeof value !== 'string') return doubtful('is not text');
  return (
    (under === undefined ? undefined : pathBreach(listOf(under), value)) ??
    (url === undefined ? undefined : urlBreach(listOf(url), value)) ??
    (pattern === undefined ? undefined : patternBreach(pattern, value))
  );
}

/** Length as JSON Schema counts it. */
function codePoints(text: string): number {
  return text.replace(/[\ud800-\udbff][\udc00-\udfff]/g, ' ').length;
}

function kindOf(value: Json): string {
  if (isNumber(value)) return 'number';
  return isArray(value) ? 'list' : typeof value;
}

function loosely(value: Json): string {
  return (typeof value === 'string' ? value : stringifyJson(value)).trim().toLowerCase();
}
