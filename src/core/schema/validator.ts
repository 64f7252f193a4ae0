import { createRequire } from 'node:module';

import type {
  Ajv2020,
  AnySchema,
  ErrorObject,
  SchemaObject,
  ValidateFunction,
} from 'ajv/dist/2020.js';
import type { DataValidateFunction, DataValidationCxt } from 'ajv/dist/types/index.js';

import { ExactNumber, isWhole } from '../json/exact-number.js';
import {
  holdsExactNumber,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  pointerSegments,
} from '../json/json.js';
import type { Assertion } from './assertions.js';
import { checkDeadline } from './deadline.js';
import { alongside, LISTS, readSchema, type SchemaNode, SINGLES } from './graph.js';
import { compilePattern } from './pattern.js';

/** Where a value departs from its schema, and how. */
export interface Fault {
  readonly path: readonly string[];
  readonly cause: string;
}

export const UNDECLARED = 'is not declared';

/** One untrusted schema, compiled by an ajv of its own. */
export class Validator {
  readonly root: SchemaNode;
  readonly #ajv = createAjv();
  /** Subschemas with a function of their own: the shared ones, and those asked about singly. */
  readonly #names = new Map<SchemaNode, string>();
  readonly #functions = new Map<SchemaNode, ValidateFunction>();

  /** @throws Error, which says why the schema can't be used. */
  constructor(schema: JsonObject) {
    const { root, nodes } = readSchema(schema);
    this.root = root;
    for (const node of [root, ...nodes.flatMap(alongside)]) {
      if (!this.#names.has(node)) this.#names.set(node, `n${this.#names.size}`);
    }
    for (const [node, name] of this.#names) this.#ajv.addSchema(this.#body(node), name);
    this.#function(root);
  }

  /** The first fault of a value under the root, or under a subschema that stands alongside one. */
  fault(value: Json, node: SchemaNode = this.root): Fault | undefined {
    const validate = this.#function(node);
    const holder = holdsExactNumber(value) ? standIn([value]) : [value];
    const data = isArray(holder) ? holder[0] : undefined;
    const context = { parentData: holder, parentDataProperty: 0 } as DataValidationCxt;
    return validate(data, context) ? undefined : explain(validate.errors ?? []);
  }

  #function(node: SchemaNode): ValidateFunction {
    const validate = this.#functions.get(node) ?? this.#ajv.compile(this.#use(node));
    this.#functions.set(node, validate);
    return validate;
  }

  #use(node: SchemaNode): SchemaObject | boolean {
    if (typeof node.source === 'boolean') return node.source;
    const name = this.#names.get(node);
    return name === undefined ? this.#body(node) : { $ref: name };
  }

  #body(node: SchemaNode): SchemaObject | boolean {
    if (typeof node.source === 'boolean') return node.source;
    const body: SchemaObject = { ...node.plain, ...this.#members(node) };
    for (const keyword of SINGLES) if (node[keyword]) body[keyword] = this.#use(node[keyword]);
    for (const keyword of LISTS) {
      if (node[keyword]) body[keyword] = node[keyword].map((item) => this.#use(item));
    }
    const dependents = node.dependents.map(([name, then]) => ({
      if: { type: 'object', required: [name] },
      then: this.#use(then),
    }));
    if (dependents.length > 0) {
      body['allOf'] = [...(node.allOf ?? []).map((item) => this.#use(item)), ...dependents];
    }
    if ('patternProperties' in body) isolateMembers(body);
    // Every recursion passes through a named subschema, so that is where the clock is read.
    const assertions = this.#names.has(node)
      ? [checkDeadline, ...node.assertions]
      : node.assertions;
    if (assertions.length > 0) body['assert'] = () => assertions;
    return body;
  }

  #members({ properties, patternProperties, required }: SchemaNode): SchemaObject {
    const named: [string, AnySchema][] = [];
    const matched = patternProperties.map(([key, node]): [string, AnySchema] => [
      String(key) === '__proto__' ? '(?:__proto__)' : String(key),
      this.#use(node),
    ]);
    for (const [name, node] of properties ?? []) {
      // ajv passes over a property of this name.
      if (name === '__proto__') matched.push(['^(?:__proto__)$', this.#use(node)]);
      else named.push([name, this.#use(node)]);
    }
    return {
      ...(required.length > 0 && { required }),
      ...(named.length > 0 && { properties: Object.fromEntries(named) }),
      ...(matched.length > 0 && { patternProperties: Object.fromEntries(matched) }),
    };
  }
}

/** ajv 8 throws a TypeError where `patternProperties` stands beside a branch that wasn't taken. */
function isolateMembers(body: SchemaObject): void {
  const members: SchemaObject = {};
  for (const keyword of ['properties', 'patternProperties', 'additionalProperties']) {
    members[keyword] = body[keyword] as unknown;
    body[keyword] = undefined;
  }
  body['allOf'] = [body['allOf'] ?? [], members].flat();
}

function createAjv(): Ajv2020 {
  const library = createRequire(import.meta.url)('ajv/dist/2020.js') as { Ajv2020: typeof Ajv2020 };
  const regExp = Object.assign((source: string) => compilePattern(source), { code: 'pattern' });
  return new library.Ajv2020({
    meta: false,
    validateSchema: false,
    strict: false,
    logger: false,
    ownProperties: true,
    inlineRefs: false,
    code: { regExp, optimize: false },
    keywords: [{ keyword: 'assert', compile: (get: () => Assertion[]) => asKeyword(get()) }],
  });
}

function asKeyword(assertions: readonly Assertion[]): DataValidateFunction {
  const validate: DataValidateFunction = (data: Json, context) => {
    const value = original(data, context);
    for (const assertion of assertions) {
      const message = assertion(value);
      if (message === undefined) continue;
      validate.errors = [{ keyword: 'assert', message, params: {} }];
      return false;
    }
    return true;
  };
  return validate;
}

const originals = new WeakMap<object, readonly Json[] | JsonObject>();

/** A copy for ajv, which asks only a number's type. Assertions look up the number itself. */
function standIn(value: Json): Json {
  if (value instanceof ExactNumber) return isWhole(value) ? 0 : 0.5;
  if (typeof value !== 'object' || value === null) return value;
  const copy = isArray(value)
    ? value.map(standIn)
    : Object.fromEntries(Object.keys(value).map((key) => [key, value[key] && standIn(value[key])]));
  originals.set(copy, value);
  return copy;
}

function original(data: Json, context: DataValidationCxt | undefined): Json {
  if (isArray(data) || isObject(data)) return originals.get(data) ?? data;
  if (typeof data !== 'number' || !context) return data;
  const parent = originals.get(context.parentData);
  const key = context.parentDataProperty;
  return (isArray(parent) ? parent[Number(key)] : parent?.[key]) ?? data;
}

/** Of the faults in a union's branches, the deepest is most likely in the one that was meant. */
function explain(errors: readonly ErrorObject[]): Fault {
  const faults = errors
    .slice(-100)
    .filter(({ keyword }) => keyword !== 'if')
    .map(faultOf);
  const outermost = faults.at(-1) ?? { path: [], cause: 'does not fit the schema' };
  return faults.reduce(
    (best, fault) => (fault.path.length > best.path.length ? fault : best),
    outermost,
  );
}

function faultOf({ instancePath, keyword, params, message }: ErrorObject): Fault {
  const path = pointerSegments(instancePath);
  const { missingProperty, additionalProperty, unevaluatedProperty } = params as JsonObject;
  const extra = additionalProperty ?? unevaluatedProperty;
  if (typeof missingProperty === 'string')
    return { path: [...path, missingProperty], cause: 'is required' };
  if (typeof extra === 'string') return { path: [...path, extra], cause: UNDECLARED };
  if (keyword === 'false schema') return { path, cause: 'is not allowed' };
  if (keyword === 'anyOf') return { path, cause: 'fits none of the forms that the schema allows' };
  return { path, cause: message ?? 'does not fit the schema' };
}
