import {
  isArray,
  isNumber,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  own,
} from '../json/json.js';
import type { SchemaNode } from '../schema/graph.js';
import type { Validator } from '../schema/validator.js';
import { compile, outputFault, readsAsName } from './tool-schemas.js';

/** An object with more keys than this is taken for a map. */
const MAX_PROPERTIES = 100;

const DOCUMENT_KEYWORDS = ['$schema', '$id', '$defs', 'definitions'];
const LIMIT_KEYWORDS =
  /^(const|enum|pattern|multipleOf|uniqueItems|(exclusiveM|m)(in|ax)(?!Cont).*)$/;

/**
 * A schema that admits the samples: the declared one, loosened only where a sample breaks it. It is
 * undefined if the declared one admits them already. No sample's value is copied into it.
 */
export function inferOutputSchema(
  declared: JsonObject | undefined,
  samples: readonly Json[],
): JsonObject | undefined {
  if (samples.length === 0) return undefined;
  const validator = declared && compile(declared);
  if (typeof validator !== 'object') return describe(samples);
  if (admits(validator, samples)) return undefined;
  const document = pick(declared ?? {}, (keyword) => DOCUMENT_KEYWORDS.includes(keyword));
  const widened = { ...objectOf(widen(validator, validator.root, samples)), ...document };
  return admits(compile(widened), samples) ? widened : describe(samples);
}

/** Lets every object of an inferred schema gain members. The gate would otherwise refuse them. */
export function openSchema(schema: JsonObject): JsonObject {
  const open = (part: Json | undefined): Json | undefined =>
    isObject(part) ? openSchema(part) : part;
  const { properties, items, additionalProperties: rest, anyOf, unevaluatedProperties } = schema;
  const members = Object.entries(objectOf(properties)).map(([key, it]) => [key, open(it)] as const);
  return {
    ...schema,
    ...(properties !== undefined && { properties: Object.fromEntries(members) }),
    ...(properties !== undefined &&
      unevaluatedProperties === undefined && { additionalProperties: true }),
    ...(rest !== undefined && { additionalProperties: open(rest) }),
    ...(items !== undefined && { items: open(items) }),
    ...(isArray(anyOf) && { anyOf: anyOf.map((it) => open(it) ?? it) }),
  };
}

function admits(
  validator: Validator | string,
  samples: readonly Json[],
  node?: SchemaNode,
): boolean {
  return typeof validator !== 'string' && !samples.some((one) => outputFault(validator, one, node));
}

/** Types and member names only: a few samples can't show that a member is always there. */
function describe(samples: readonly Json[]): JsonObject {
  const types = typesOf(samples);
  // A member that was only ever null has a type that is yet to be seen.
  if (types.every((type) => type === 'null')) return {};
  const items = samples.filter(isArray).flatMap((array) => array);
  return {
    type: types.length === 1 ? types[0] : types,
    ...(types.includes('object') && describeMembers(membersOf(samples))),
    ...(items.length > 0 && { items: describe(items) }),
  };
}

function describeMembers(members: ReadonlyMap<string, Json[]>): JsonObject {
  const isField = (key: string): boolean =>
    readsAsName(key) && /^[\p{L}_$@][\p{L}\d_-]*$/u.test(key);
  if (members.size > MAX_PROPERTIES || ![...members.keys()].every(isField)) {
    return { additionalProperties: describe([...members.values()].flat()) };
  }
  const properties = [...members].map(([key, values]): [string, Json] => [key, describe(values)]);
  return { properties: Object.fromEntries(properties) };
}

function widen(validator: Validator, node: SchemaNode, samples: readonly Json[]): Json {
  const misfits = samples.filter((sample) => !admits(validator, [sample], node));
  const { source } = node;
  if (misfits.length === 0) return source;
  if (!isObject(source)) return describe(misfits);
  const schema = pick(source, (keyword) => !DOCUMENT_KEYWORDS.includes(keyword));
  const [target, ...others] = node.allOf ?? [];
  if (target && others.length === 0 && !node.properties) return widen(validator, target, samples);
  if (target ?? node.anyOf ?? node.oneOf ?? node.if ?? node.not ?? node.prefixItems) {
    return { anyOf: [schema, describe(misfits)] };
  }
  const holds = (keyword: string): boolean =>
    admits(compile({ [keyword]: source[keyword] }), misfits);
  const items = samples.filter(isArray).flatMap((array) => array);
  return {
    ...pick(schema, (keyword) => !LIMIT_KEYWORDS.test(keyword) || holds(keyword)),
    ...(!holds('type') && { type: [...new Set([source['type'] ?? [], typesOf(misfits)].flat())] }),
    ...(node.items && { items: widen(validator, node.items, items) }),
    ...widenMembers(validator, node, samples.filter(isObject)),
  };
}

function widenMembers(validator: Validator, node: SchemaNode, samples: JsonObject[]): JsonObject {
  const members = membersOf(samples);
  const known = [...(node.properties ?? [])].map(([key, member]): [string, Json] => [
    key,
    widen(validator, member, members.get(key) ?? []),
  ]);
  const extras = new Map([...members].filter(([key]) => !node.properties?.has(key)));
  const rest = node.additionalProperties;
  let added: JsonObject = {};
  if (rest && rest.source !== false) {
    added = { additionalProperties: widen(validator, rest, [...extras.values()].flat()) };
  } else if (extras.size > 0 && (node.properties ?? rest)) added = describeMembers(extras);
  const properties = { ...Object.fromEntries(known), ...objectOf(added['properties']) };
  const required = node.required.filter((key) =>
    samples.every((one) => own(one, key) !== undefined),
  );
  return {
    ...added,
    ...(Object.keys(properties).length > 0 && { properties }),
    ...(required.length < node.required.length && { required }),
  };
}

function membersOf(samples: readonly Json[]): Map<string, Json[]> {
  const members = new Map<string, Json[]>();
  for (const [key, value] of samples.filter(isObject).flatMap((one) => Object.entries(one))) {
    const values = members.get(key) ?? [];
    if (value !== undefined) values.push(value);
    members.set(key, values);
  }
  return members;
}

function typesOf(samples: readonly Json[]): string[] {
  const typeOf = (value: Json): string => {
    if (value === null) return 'null';
    if (isNumber(value)) return 'number';
    return isArray(value) ? 'array' : typeof value;
  };
  return [...new Set(samples.map(typeOf))].sort();
}

function pick(schema: JsonObject, keeps: (keyword: string) => boolean): JsonObject {
  return Object.fromEntries(Object.entries(schema).filter(([keyword]) => keeps(keyword)));
}
