import { compareNumbers, isMultipleOf, type JsonNumber } from '../json/exact-number.js';
import {
  canonicalJson,
  isArray,
  isNumber,
  isObject,
  type Json,
  type JsonObject,
} from '../json/json.js';
import { printable, quote } from '../text/text.js';
import { checkDeadline } from './deadline.js';
import { compilePattern } from './pattern.js';

/** Says what is wrong with a value, in the schema's words and never the value's. */
export type Assertion = (value: Json) => string | undefined;

const LIMITS = {
  minimum: { words: 'at least', holds: (order: number) => order >= 0 },
  maximum: { words: 'at most', holds: (order: number) => order <= 0 },
  exclusiveMinimum: { words: 'more than', holds: (order: number) => order > 0 },
  exclusiveMaximum: { words: 'less than', holds: (order: number) => order < 0 },
};

/** The keywords that ajv would decide on rounded numbers, or in more than linear time. */
export function assertionsOf(schema: JsonObject): Assertion[] {
  const { const: only, enum: choices, multipleOf: step, pattern, uniqueItems } = schema;
  const found = [
    ...limits(schema, 'minimum', 'exclusiveMinimum'),
    ...limits(schema, 'maximum', 'exclusiveMaximum'),
  ];
  if (only !== undefined) found.push(among([only]));
  if (choices != null) found.push(among(expect('enum', choices, isArray)));
  if (step != null) found.push(multipleOf(expect('multipleOf', step, isNumber)));
  if (pattern != null) found.push(matching(expect('pattern', pattern, isString)));
  if (uniqueItems === true) found.push(unique);
  return found;
}

/** A keyword's value, if it is of the kind that the keyword takes. */
export function expect<T>(keyword: string, value: unknown, is: (value: unknown) => value is T): T {
  if (!is(value)) throw new Error(`"${keyword}" has a value of the wrong kind`);
  return value;
}

export function isString(value: unknown): value is string {
  return typeof value === 'string';
}

type Limit = keyof typeof LIMITS;

function limits(schema: JsonObject, inclusive: Limit, exclusive: Limit): Assertion[] {
  const limit = (keyword: Limit, kind: Limit): Assertion[] => {
    if (schema[keyword] == null) return [];
    const bound = expect(keyword, schema[keyword], isNumber);
    const { words, holds } = LIMITS[kind];
    const fault = `must be ${words} ${shown(bound)}`;
    return [
      (value) => (!isNumber(value) || holds(compareNumbers(value, bound)) ? undefined : fault),
    ];
  };
  // In draft-04 the exclusive keyword is a flag on the other.
  const flag = schema[exclusive];
  if (typeof flag === 'boolean') return limit(inclusive, flag ? exclusive : inclusive);
  return [...limit(inclusive, inclusive), ...limit(exclusive, exclusive)];
}

function among(choices: readonly Json[]): Assertion {
  const texts = new Set(choices.map(canonicalJson));
  const isCompound = (value: Json): boolean => isArray(value) || isObject(value);
  const hasCompound = choices.some(isCompound);
  const listed = choices.slice(0, 8).map(shown).join(', ') + (choices.length > 8 ? ', …' : '');
  const fault = `must be ${choices.length === 1 ? '' : 'one of '}${listed}`;
  return (value) =>
    (hasCompound || !isCompound(value)) && texts.has(canonicalJson(value)) ? undefined : fault;
}

function multipleOf(step: JsonNumber): Assertion {
  if (compareNumbers(step, 0) <= 0) throw new Error('"multipleOf" must be more than 0');
  const fault = `must be a multiple of ${shown(step)}`;
  return (value) => (!isNumber(value) || isMultipleOf(value, step) ? undefined : fault);
}

function matching(source: string): Assertion {
  const pattern = compilePattern(source);
  const fault = `must match the pattern ${quote(source)}`;
  return (value) => (!isString(value) || pattern.test(value) ? undefined : fault);
}

function unique(value: Json): string | undefined {
  if (!isArray(value)) return undefined;
  checkDeadline();
  const distinct = new Set(value.map(canonicalJson));
  return distinct.size === value.length ? undefined : 'must not hold the same item twice';
}

function shown(value: Json): string {
  const text = canonicalJson(value);
  return printable(text.length > 40 ? `${text.slice(0, 40)}…` : text);
}
