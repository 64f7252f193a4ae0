import { toDouble } from '../json/exact-number.js';
import { isArray, isNumber, isObject, type Json, type JsonObject } from '../json/json.js';
import { type Assertion, assertionsOf, expect, isString } from './assertions.js';
import { compilePattern, type Pattern } from './pattern.js';
import { References } from './references.js';

const MAX_NODES = 20_000;
const MAX_APPLIED = 10_000;

const COUNTS = ['Length', 'Items', 'Contains', 'Properties'].flatMap((of) => [
  `min${of}`,
  `max${of}`,
]);
export const SINGLES = [
  ...['not', 'if', 'then', 'else', 'contains', 'propertyNames', 'items'],
  ...['additionalProperties', 'unevaluatedProperties', 'unevaluatedItems'],
] as const;
export const LISTS = ['allOf', 'anyOf', 'oneOf', 'prefixItems'] as const;

/** One subschema, in 2020-12's terms whatever draft it was written in, with references followed. */
export interface SchemaNode
  extends
    Partial<Record<(typeof SINGLES)[number], SchemaNode>>,
    Partial<Record<(typeof LISTS)[number], SchemaNode[]>> {
  readonly source: JsonObject | boolean;
  /** Keywords that ajv takes as they are. */
  readonly plain: Record<string, Json>;
  assertions: Assertion[];
  required: string[];
  properties?: Map<string, SchemaNode>;
  patternProperties: [Pattern, SchemaNode][];
  /** What applies to an object that has the named member. */
  dependents: [string, SchemaNode][];
}

/**
 * Reads a schema of draft-04 to 2020-12. Where the drafts differ, a keyword's shape tells which is
 * meant, and real schemas often name one draft and use another. Only known keywords are carried
 * over, so `$async`, `$data` and `$id` never reach ajv. `format` is an annotation.
 */
export function readSchema(schema: JsonObject): { root: SchemaNode; nodes: SchemaNode[] } {
  const reader = new Reader(new References(schema));
  const root = reader.node(schema);
  const nodes = [...reader.nodes.values()];
  const counted = new Map<SchemaNode, number>();
  for (const node of nodes) countApplied(node, counted);
  return { root, nodes };
}

/** The subschemas that may describe the same value as `node`. */
export function alongside(node: SchemaNode): SchemaNode[] {
  const { allOf = [], anyOf = [], oneOf = [], dependents } = node;
  const conditional = [node.if, node.then, node.else, ...dependents.map(([, then]) => then)];
  return [...allOf, ...anyOf, ...oneOf, ...conditional.filter((other) => other !== undefined)];
}

class Reader {
  readonly nodes = new Map<JsonObject | boolean, SchemaNode>();

  constructor(private readonly references: References) {}

  node(source: Json | undefined): SchemaNode {
    if (!isObject(source) && typeof source !== 'boolean') {
      throw new Error('a subschema is neither an object nor a boolean');
    }
    const known = this.nodes.get(source);
    if (known) return known;
    if (this.nodes.size >= MAX_NODES) throw new Error(`it has over ${MAX_NODES} subschemas`);
    const lists = { assertions: [], required: [], patternProperties: [], dependents: [] };
    const node: SchemaNode = { source, plain: {}, ...lists };
    this.nodes.set(source, node);
    if (isObject(source)) {
      readLimits(node, source);
      this.#readApplicators(node, source);
      this.#readMembers(node, source);
    }
    return node;
  }

  #readApplicators(node: SchemaNode, source: JsonObject): void {
    const { items, additionalItems } = source;
    const schema = isArray(items)
      ? { ...source, prefixItems: items, items: additionalItems }
      : source;
    for (const keyword of SINGLES) {
      if (schema[keyword] != null) node[keyword] = this.node(schema[keyword]);
    }
    for (const keyword of LISTS) {
      if (schema[keyword] == null) continue;
      node[keyword] = expect(keyword, schema[keyword], isArray).map((item) => this.node(item));
    }
    for (const keyword of ['$ref', '$dynamicRef', '$recursiveRef']) {
      if (source[keyword] == null) continue;
      const reference = expect(keyword, source[keyword], isString);
      const resolve = keyword === '$ref' ? 'resolve' : 'resolveDynamic';
      (node.allOf ??= []).push(this.node(this.references[resolve](reference, source)));
    }
  }

  #readMembers(node: SchemaNode, source: JsonObject): void {
    const members = (keyword: string): [string, SchemaNode][] =>
      Object.entries(expect(keyword, source[keyword] ?? {}, isObject)).map(([name, member]) => [
        name,
        this.node(keyword.startsWith('depend') && isArray(member) ? { required: member } : member),
      ]);
    if (source['properties'] != null) node.properties = new Map(members('properties'));
    node.patternProperties = members('patternProperties').map(([pattern, member]) => [
      compilePattern(pattern),
      member,
    ]);
    node.dependents = ['dependencies', 'dependentRequired', 'dependentSchemas'].flatMap(members);
  }
}

function readLimits(node: SchemaNode, source: JsonObject): void {
  const { type, nullable, required } = source;
  node.assertions = assertionsOf(source);
  // OpenAPI's `nullable` and draft-03's `required: true` survive in generated schemas.
  if (type != null) {
    const types = isArray(type) ? type : [type];
    node.plain['type'] = [...new Set(nullable === true ? [...types, 'null'] : types)];
  }
  if (required != null && typeof required !== 'boolean') {
    const names = expect('required', required, isArray);
    node.required = names.map((name) => expect('required', name, isString));
  }
  for (const keyword of COUNTS) {
    const count = source[keyword];
    if (count == null) continue;
    node.plain[keyword] = Math.min(toDouble(expect(keyword, count, isNumber)), Number.MAX_VALUE);
  }
}

/** Refuses references that loop, or multiply, without ever moving into the value. */
function countApplied(node: SchemaNode, counted: Map<SchemaNode, number>): number {
  const known = counted.get(node);
  if (known === 0) throw new Error('its references form a loop that never ends');
  if (known !== undefined) return known;
  counted.set(node, 0);
  const others = [...alongside(node), ...(node.not ? [node.not] : [])];
  const count = others.reduce((sum, other) => sum + countApplied(other, counted), 1);
  if (count > MAX_APPLIED)
    throw new Error(`it applies over ${MAX_APPLIED} subschemas to one value`);
  counted.set(node, count);
  return count;
}
