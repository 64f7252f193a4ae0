import {
  childPointer,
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
