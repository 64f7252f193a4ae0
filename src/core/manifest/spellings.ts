import { canonicalNumber, ExactNumber } from '../json/exact-number.js';
import type { Json } from '../json/json.js';

/*
 * How an argument reads once a server has put it into a URL. That depends on the server's language
 * and HTTP client. Every spelling here names the same thing: none rounds a number or resolves `..`.
 */

type Scalar = string | number | boolean | ExactNumber;

const LANGUAGES: readonly ((value: Scalar) => string)[] = [
  (value) => (value instanceof ExactNumber ? value.text : String(value)),
  (value) => (value instanceof ExactNumber ? canonicalNumber(value) : String(value)),
  inPython,
];

const PATH_STYLES: readonly ((path: string) => string)[] = [
  withoutDots,
  (path) => withoutDots(path).replace(/^\/+|(?<=\/)\/+/g, ''),
];

interface Variable {
  readonly value: Json | undefined;
  /** Whether it may span segments. */
  readonly isPath: boolean;
}

/** None for a value that is missing, null, a list or an object. */
export function spellingsOf(value: Json | undefined, isPath = true): string[] {
  return spellingsOfAll([{ value, isPath }]).flat();
}

/** Each way to write all the variables. One server writes them all alike, so there are few. */
export function spellingsOfAll(variables: readonly Variable[]): string[][] {
  const scalars = variables.flatMap(({ value, isPath }) =>
    value instanceof ExactNumber || (typeof value !== 'object' && value !== undefined)
      ? { value, isPath }
      : [],
  );
  if (scalars.length < variables.length) return [];
  const ways = LANGUAGES.flatMap((write) =>
    PATH_STYLES.map((tidy) =>
      scalars.map(({ value, isPath }) => (isPath ? tidy(write(value)) : write(value))),
    ),
  );
  const firstLike = (way: string[]): number =>
    ways.findIndex((other) => other.every((text, at) => text === way[at]));
  return ways.filter((way, at) => firstLike(way) === at);
}

function inPython(value: Scalar): string {
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (!(value instanceof ExactNumber)) return String(value);
  const plain = canonicalNumber(value);
  return /[.e]/i.test(value.text) && /^-?\d+$/.test(plain) ? `${plain}.0` : plain;
}

/** HTTP clients drop a `.` segment (RFC 3986 §5.2.4). */
function withoutDots(path: string): string {
  return path.replace(/(?<=^|\/)\.(?:\/|$)/g, '');
}
