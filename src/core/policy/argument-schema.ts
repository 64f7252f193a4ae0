import { isArray, type JsonObject } from '../json/json.js';
import { describeArgument } from '../schema/argument.js';
import { quote } from '../text/text.js';
import type { Bound } from './format.js';

/** Why a pointer, or a bound on it, makes no sense for a tool's input schema, if it makes none. */
export function argumentFault(
  tool: string,
  root: JsonObject,
  pointer: string,
  bound: Bound = {},
): string | undefined {
  const { schemas, fault } = describeArgument(tool, root, pointer);
  return fault ?? typeFault(pointer, bound, schemas);
}

function typeFault(pointer: string, bound: Bound, schemas: JsonObject[]): string | undefined {
  if (schemas.some((schema) => schema['type'] === undefined)) return undefined;
  const types = schemas.flatMap(({ type = null }) => (isArray(type) ? type : [type]));
  const needs = {
    under: ['string'],
    url: ['string'],
    pattern: ['string'],
    caller: ['string'],
    min: ['number', 'integer'],
    max: ['number', 'integer'],
    minLength: ['string', 'array'],
    maxLength: ['string', 'array'],
  };
  const [misfit] =
    Object.entries(needs).find(
      ([key, kinds]) => key in bound && !kinds.some((kind) => types.includes(kind)),
    ) ?? [];
  if (misfit === undefined) return undefined;
  const advice = types.includes('array')
    ? `To bound each item, write ${quote(`${pointer}/*`)}.`
    : 'Use another kind of bound.';
  const kinds = types.filter((type) => typeof type === 'string').join(' or ');
  return `"${misfit}" can never hold for ${quote(pointer)}, whose type is ${kinds}. ${advice}`;
}
