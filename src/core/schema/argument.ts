import {
  childPointer,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  own,
  pointerSegments,
  valueAt,
} from '../json/json.js';
import { quote, suggest } from '../text/text.js';

/** Stands for a part that the input schema allows without describing it. */
const ANYTHING: JsonObject = {};

/** The subschemas that describe an argument, or why the input schema has no such argument. */
export function describeArgument(
  tool: string,
  root: JsonObject,
  pointer: string,
): { readonly schemas: JsonObject[]; readonly fault?: string } {
  let schemas = alternatives(root, root);
  let reached = '';
  for (const segment of pointerSegments(pointer)) {
    const children = schemas.flatMap((schema) => childrenOf(schema, segment));
    if (children.length === 0 && !schemas.every(isUndescribed)) {
      const known = [...new Set(schemas.flatMap(namesIn))].map((key) => childPointer(reached, key));
      const listed = known.length > 0 ? ` It has ${known.map((at) => quote(at)).join(', ')}.` : '';
      const advice = suggest(childPointer(reached, segment), known) || listed;
      return { schemas: [], fault: `${quote(tool)} has no argument ${quote(pointer)}.${advice}` };
    }
    schemas = children.length > 0 ? children.flatMap((at) => alternatives(root, at)) : [ANYTHING];
    reached = childPointer(reached, segment);
  }
  return { schemas };
}

/**
 * Many clients send `null` for an optional argument that they mean to leave out. This leaves those
 * out where the schema has no null, and gives the same object if there are none.
 */
export function withoutOptionalNulls(root: JsonObject, args: JsonObject): JsonObject {
  const visit = (value: Json | undefined, schemas: readonly Json[]): Json | undefined => {
    if (schemas.length === 0 || !(isArray(value) || isObject(value))) return value;
    const forms = schemas.flatMap((schema) => alternatives(root, schema));
    const inside = (key: string): Json[] => forms.flatMap((form) => childrenOf(form, key));
    const within = (member: Json | undefined, key: string | number): Json | undefined =>
      isArray(member) || isObject(member) ? visit(member, inside(String(key))) : member;
    if (isArray(value)) {
      const items = value.map((it, at) => within(it, at) ?? null);
      return items.every((it, at) => it === value[at]) ? value : items;
    }
    const isLeftOut = (key: string): boolean => {
      const named = forms.flatMap(({ properties }) => own(objectOf(properties), key) ?? []);
      const kinds = named.flatMap((schema) => alternatives(root, schema));
      return kinds.length > 0 && !kinds.some(allowsNull) && !forms.some((it) => insists(it, key));
    };
    const keys = Object.keys(value);
    const kept = keys
      .filter((key) => value[key] !== null || !isLeftOut(key))
      .map((key) => [key, within(value[key], key)] as const);
    const isSame = kept.length === keys.length && kept.every(([key, it]) => it === value[key]);
    return isSame ? value : Object.fromEntries(kept);
  };
  return holdsNull(args) ? objectOf(visit(args, [root])) : args;
}

/** The arguments as a server has them once it has filled in its schema's defaults. */
export function withDefaults(root: JsonObject, args: JsonObject): JsonObject {
  const defaults = Object.entries(objectOf(root['properties'])).flatMap(([name, schema]) => {
    const { default: value } = objectOf(schema);
    return value === undefined ? [] : [[name, value] as const];
  });
  return defaults.length === 0 ? args : { ...Object.fromEntries(defaults), ...args };
}

export function holdsNull(value: Json | undefined): boolean {
  if (isArray(value)) return value.some(holdsNull);
  return isObject(value) ? Object.keys(value).some((key) => holdsNull(value[key])) : value === null;
}

function allowsNull({ type, nullable, enum: values, const: only }: JsonObject): boolean {
  if (isArray(values)) return values.includes(null) || nullable === true;
  if (only !== undefined) return only === null;
  return type === undefined || nullable === true || [type].flat().includes('null');
}

function insists({ required, properties }: JsonObject, key: string): boolean {
  const { default: fallback } = objectOf(own(objectOf(properties), key));
  return isArray(required) && required.includes(key) && fallback === undefined;
}

/** A schema with its local references and combinations spread out. */
function alternatives(root: JsonObject, schema: Json, seen = new Set<Json>()): JsonObject[] {
  if (!isObject(schema)) return schema === false ? [] : [ANYTHING];
  if (seen.has(schema)) return [];
  seen.add(schema);
  const { $ref, anyOf, oneOf, allOf, then, else: otherwise } = schema;
  const parts = [anyOf, oneOf, allOf, then, otherwise].flatMap((part) => part ?? []);
  if (typeof $ref === 'string') {
    parts.push(($ref.startsWith('#') ? valueAt(root, $ref.slice(1)) : undefined) ?? true);
  }
  const itself = parts.length === 0 || (schema['type'] ?? schema['properties']) ? [schema] : [];
  return [...itself, ...parts.flatMap((part) => alternatives(root, part, seen))];
}

function childrenOf(schema: JsonObject, segment: string): Json[] {
  const { type, properties, additionalProperties, patternProperties, items, prefixItems } = schema;
  const named = own(objectOf(properties), segment);
  if (named !== undefined) return [named];
  const children = Object.values(objectOf(patternProperties));
  // `true` is how many generators say nothing, and must not let a misspelt name through.
  if (isObject(additionalProperties) && Object.keys(additionalProperties).length > 0) {
    children.push(additionalProperties);
  } else if (additionalProperties && Object.keys(objectOf(properties)).length === 0) {
    children.push(true);
  }
  if (segment === '*') children.push(...Object.values(objectOf(properties)));
  if (/^(\*|\d+)$/.test(segment) && (items ?? prefixItems ?? [type].flat().includes('array'))) {
    children.push(...[items ?? true, prefixItems].flat());
  }
  return children.filter((child) => child !== undefined);
}

function isUndescribed({ type, properties, additionalProperties }: JsonObject): boolean {
  const mayBeObject = type === undefined || type === 'null' || [type].flat().includes('object');
  return mayBeObject && properties === undefined && additionalProperties !== false;
}

function namesIn({ type, properties }: JsonObject): string[] {
  return type === 'array' ? ['*'] : Object.keys(objectOf(properties));
}
