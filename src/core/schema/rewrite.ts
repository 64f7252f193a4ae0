import {
  canonicalJson,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  own,
} from '../json/json.js';
import { LISTS, SINGLES } from './graph.js';

const HOLD_SCHEMAS: readonly string[] = [...SINGLES, ...LISTS, 'additionalItems', 'contentSchema'];
const HOLD_MAPS = [
  ...['properties', 'patternProperties', '$defs', 'definitions'],
  ...['dependentSchemas', 'dependencies'],
];
/** Lists whose order means nothing. Runtimes also build the last two from their own sets. */
const SETS = ['required', 'enum', 'type', 'allOf', 'anyOf', 'oneOf', 'default', 'examples'];
const MAPS_OF_SETS = ['dependentRequired', 'dependencies'];

/** A copy of a schema with every subschema changed, the innermost first. */
function rewrite(schema: Json, change: (schema: JsonObject) => JsonObject): Json {
  const each = (value: Json): Json =>
    isArray(value) ? value.map((it) => rewrite(it, change)) : rewrite(value, change);
  if (!isObject(schema)) return schema;
  return change(
    mapValues(schema, (value, key) => {
      if (HOLD_SCHEMAS.includes(key)) return each(value);
      return HOLD_MAPS.includes(key) && isObject(value) ? mapValues(value, each) : value;
    }),
  );
}

/** Two schemas that differ only in the order of their sets come out equal. */
export function withSetsSorted(schema: Json): Json {
  const sorted = (value: Json): Json =>
    isArray(value) ? value.map((it) => canonicalJson(it)).sort() : value;
  return rewrite(schema, (it) =>
    mapValues(it, (value, key) => {
      if (MAPS_OF_SETS.includes(key) && isObject(value)) return mapValues(value, sorted);
      return SETS.includes(key) ? sorted(value) : value;
    }),
  );
}

/** Generators list an argument with a default as required, though the server does without it. */
export function withDefaultsOptional(schema: Json): Json {
  return rewrite(schema, (it) => {
    const { required, properties } = it;
    const hasDefault = (name: Json): boolean =>
      typeof name === 'string' &&
      objectOf(own(objectOf(properties), name))['default'] !== undefined;
    return isArray(required)
      ? { ...it, required: required.filter((name) => !hasDefault(name)) }
      : it;
  });
}

function mapValues(object: JsonObject, change: (value: Json, key: string) => Json): JsonObject {
  return Object.fromEntries(
    Object.entries(object).flatMap(([key, it]) =>
      it === undefined ? [] : [[key, change(it, key)]],
    ),
  );
}
