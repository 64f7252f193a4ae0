import { isArray, isObject, type Json } from '../json/json.js';
import { foldKey } from '../json/parse-json.js';
import { quote } from '../text/text.js';
import { checkDeadline } from './deadline.js';
import { alongside, type SchemaNode } from './graph.js';
import { type Fault, UNDECLARED, type Validator } from './validator.js';

/*
 * Two rules about member names that JSON Schema can't state. Both need every subschema that
 * describes an object at once: under `allOf`, no one of them knows all of its members.
 */

interface NameRule {
  /** The subschemas that describe a value, given those that its parent names for it. */
  expand(nodes: readonly SchemaNode[], value: Json): readonly SchemaNode[];
  /** What is wrong with a member that none of them declares. */
  judge(nodes: readonly SchemaNode[], key: string): string | undefined;
}

/** An argument that a lenient parser would take for a declared one, unchecked. */
export function findLookAlike(validator: Validator, value: Json): Fault | undefined {
  return walk([validator.root], value, LOOK_ALIKES);
}

/** A member of an object whose schema lists `properties` and has no word on extra ones. */
export function findUndeclared(
  validator: Validator,
  value: Json,
  root: SchemaNode,
): Fault | undefined {
  return walk([root], value, {
    expand: (nodes, part) => gather(nodes, (node) => applying(validator, node, part)),
    judge: (nodes, key) => {
      const isClosed = nodes.some((node) => node.properties) && !nodes.some(speaksOfExtras);
      const isMatched = nodes.some((node) => node.patternProperties.some(([p]) => p.test(key)));
      return isClosed && !isMatched ? UNDECLARED : undefined;
    },
  });
}

const LOOK_ALIKES: NameRule = {
  expand: (nodes) => gather(nodes, alongside),
  judge: (nodes, key) => {
    const folded = foldKey(key);
    const twin = nodes
      .map((node) => foldedNames(node).get(folded))
      .find((name) => name !== undefined);
    return twin === undefined ? undefined : `could be read as ${quote(twin)}; spell it that way`;
  },
};

function walk(given: readonly SchemaNode[], value: Json, rule: NameRule): Fault | undefined {
  if (given.length === 0) return undefined;
  checkDeadline();
  const nodes = rule.expand(given, value);
  for (const [key, member] of isArray(value) ? value.entries() : Object.entries(value ?? {})) {
    if (typeof key === 'string' && !nodes.some((node) => declares(node, key))) {
      const cause = rule.judge(nodes, key);
      if (cause !== undefined) return { path: [key], cause };
    }
    if (!isArray(member) && !isObject(member)) continue;
    const fault = walk(describing(nodes, key), member, rule);
    if (fault) return { ...fault, path: [String(key), ...fault.path] };
  }
  return undefined;
}

function declares(node: SchemaNode, key: string): boolean {
  return node.properties?.has(key) === true || node.required.includes(key);
}

function speaksOfExtras(node: SchemaNode): boolean {
  return Boolean(node.additionalProperties ?? node.unevaluatedProperties ?? node.propertyNames);
}

/** The subschemas for one member or item. */
function describing(nodes: readonly SchemaNode[], key: string | number): SchemaNode[] {
  const found: (SchemaNode | undefined)[] = [];
  for (const node of nodes) {
    if (typeof key === 'number') {
      found.push(node.prefixItems?.[key] ?? node.items);
      continue;
    }
    const matched = node.patternProperties.filter(([pattern]) => pattern.test(key));
    const fallback = matched.length === 0 ? node.additionalProperties : undefined;
    found.push(node.properties?.get(key) ?? fallback, ...matched.map(([, member]) => member));
  }
  const rest = typeof key === 'number' ? 'unevaluatedItems' : 'unevaluatedProperties';
  return (found.some(Boolean) ? found : nodes.map((node) => node[rest])).filter(
    (node) => node !== undefined,
  );
}

function gather(
  nodes: readonly SchemaNode[],
  next: (node: SchemaNode) => SchemaNode[],
): readonly SchemaNode[] {
  if (!nodes.some(hasCompany)) return nodes;
  const all = new Set(nodes);
  for (const node of all) for (const other of next(node)) all.add(other);
  return [...all];
}

function hasCompany(node: SchemaNode): boolean {
  return Boolean(node.allOf ?? node.anyOf ?? node.oneOf ?? node.if) || node.dependents.length > 0;
}

/** Of the subschemas alongside `node`, those that a valid value has met. */
function applying(validator: Validator, node: SchemaNode, value: Json): SchemaNode[] {
  const fits = (branch: SchemaNode): boolean => validator.fault(value, branch) === undefined;
  const found = [...(node.allOf ?? [])];
  for (const branches of [node.anyOf, node.oneOf]) {
    const met = branches?.filter(fits) ?? [];
    // A branch that takes any object is the author's word that this one is free-form.
    const isFree = (branch: SchemaNode): boolean =>
      !gather([branch], (inner) => applying(validator, inner, value)).some(describesParts);
    if (met.length === 1 || !met.some(isFree)) found.push(...met);
  }
  if (node.if) {
    const outcome = fits(node.if) ? node.then : node.else;
    if (outcome) found.push(outcome);
  }
  for (const [name, then] of node.dependents) {
    if (isObject(value) && Object.hasOwn(value, name)) found.push(then);
  }
  return found;
}

function describesParts(node: SchemaNode): boolean {
  return Boolean(node.properties ?? node.items ?? node.prefixItems) || speaksOfExtras(node);
}

const foldings = new WeakMap<SchemaNode, Map<string, string>>();

function foldedNames(node: SchemaNode): Map<string, string> {
  const names =
    foldings.get(node) ??
    new Map(
      [...(node.properties?.keys() ?? []), ...node.required].map((name) => [foldKey(name), name]),
    );
  foldings.set(node, names);
  return names;
}
