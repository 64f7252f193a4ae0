import { canonicalNumber, ExactNumber, type JsonNumber } from './exact-number.js';
import { holdsLarge, largeValue } from './large.js';

export type Json = null | boolean | number | string | ExactNumber | readonly Json[] | JsonObject;

/** A member that is `undefined` counts as absent. */
export interface JsonObject {
  readonly [key: string]: Json | undefined;
}

export function isObject(value: unknown): value is JsonObject {
  return (
    typeof value === 'object' &&
    value !== null &&
    !Array.isArray(value) &&
    !(value instanceof ExactNumber)
  );
}

export function isArray(value: unknown): value is readonly Json[] {
  return Array.isArray(value);
}

/** The value if it is an object, else an empty one. */
export function objectOf(value: Json | undefined): JsonObject {
  return isObject(value) ? value : {};
}

/** Looks up a name that came from outside, so `constructor` and `__proto__` find nothing. */
export function own<T>(
  record: Readonly<Record<string, T>> | undefined,
  key: string,
): T | undefined {
  return record !== undefined && Object.hasOwn(record, key) ? record[key] : undefined;
}

/** JSON text with every number's digits as they were read. */
export function stringifyJson(value: Json, indent = 0): string {
  if (indent === 0 && holdsLarge(value)) return jsonParts(value).join('');
  if (!holdsExactNumber(value)) return JSON.stringify(value, null, indent);
  return writeExactly(value, ' '.repeat(indent), indent > 0 ? '\n' : '');
}

/** The same text in parts, in which a large value is the bytes that it already has. */
export function jsonParts(value: Json): (string | Buffer)[] {
  const large = largeValue(value);
  if (large) return [large.text];
  if (!holdsLarge(value)) return [stringifyJson(value)];
  const members = isArray(value)
    ? value.map(jsonParts)
    : Object.entries(objectOf(value)).flatMap(([key, member]) =>
        member === undefined ? [] : [[`${JSON.stringify(key)}:`, ...jsonParts(member)]],
      );
  const parts = members.flatMap((member, at) => (at === 0 ? member : [',', ...member]));
  return isArray(value) ? ['[', ...parts, ']'] : ['{', ...parts, '}'];
}

/** The RFC 8785 form, in which equal values have equal text. See {@link canonicalNumber}. */
export function canonicalJson(value: Json): string {
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (value instanceof ExactNumber) return canonicalNumber(value);
  if (isArray(value)) return `[${value.map(canonicalJson).join(',')}]`;
  let text = '';
  for (const key of Object.keys(value).sort()) {
    const member = value[key];
    if (member === undefined) continue;
    text += `${text === '' ? '' : ','}${JSON.stringify(key)}:${canonicalJson(member)}`;
  }
  return `{${text}}`;
}

export function sameJson(a: Json | undefined, b: Json | undefined): boolean {
  if (a === b) return true;
  return a !== undefined && b !== undefined && canonicalJson(a) === canonicalJson(b);
}

export function holdsExactNumber(value: Json | undefined): boolean {
  if (typeof value !== 'object' || value === null) return false;
  if (value instanceof ExactNumber) return true;
  if (isArray(value)) return value.some(holdsExactNumber);
  // On an object with very many members, `values` and `entries` are much slower than `keys`.
  return Object.keys(value).some((key) => holdsExactNumber(value[key]));
}

function writeExactly(value: Json, step: string, line: string): string {
  if (value instanceof ExactNumber) return value.text;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  const inner = line + step;
  const colon = step === '' ? ':' : ': ';
  const parts = isArray(value)
    ? value.map((item) => writeExactly(item, step, inner))
    : Object.keys(value)
        .filter((key) => value[key] !== undefined)
        .map((key) => JSON.stringify(key) + colon + writeExactly(value[key] ?? null, step, inner));
  const body = parts.length === 0 ? '' : inner + parts.join(`,${inner}`) + line;
  return isArray(value) ? `[${body}]` : `{${body}}`;
}

/** A member of an object, if it is text. */
export function textOf(object: JsonObject, name: string): string | undefined {
  const value = object[name];
  return typeof value === 'string' ? value : undefined;
}

export function isNumber(value: unknown): value is JsonNumber {
  return typeof value === 'number' || value instanceof ExactNumber;
}

/** The segments of an RFC 6901 pointer such as `/items/0/name`. */
export function pointerSegments(pointer: string): string[] {
  return pointer
    .split('/')
    .slice(1)
    .map((segment) => segment.replaceAll('~1', '/').replaceAll('~0', '~'));
}

export function childPointer(parent: string, key: string | number): string {
  return `${parent}/${String(key).replaceAll('~', '~0').replaceAll('/', '~1')}`;
}

export function valueAt(root: Json | undefined, pointer: string): Json | undefined {
  let value = root;
  for (const segment of pointerSegments(pointer)) {
    if (isArray(value)) value = /^(0|[1-9]\d*)$/.test(segment) ? value[Number(segment)] : undefined;
    else value = isObject(value) ? own(value, segment) : undefined;
  }
  return value;
}

/** The strings in a list from a peer. */
export function stringsOf(value: unknown): string[] {
  return Array.isArray(value) ? value.filter((item) => typeof item === 'string') : [];
}
