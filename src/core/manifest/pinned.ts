import { childPointer, isObject, type Json, type JsonObject, own, sameJson } from '../json/json.js';
import type { InputSchemas } from '../mcp/http/headers.js';
import { withoutOptionalNulls } from '../schema/argument.js';
import { withSetsSorted } from '../schema/rewrite.js';
import { formsOf, type Manifest, type Pinned } from './format.js';

/** The lists that a manifest pins. */
export const LISTS = {
  tools: { method: 'tools/list', key: 'name', noun: 'tool' },
  prompts: { method: 'prompts/list', key: 'name', noun: 'prompt' },
  resourceTemplates: { method: 'resources/templates/list', key: 'uriTemplate', noun: 'template' },
} as const;
export type ListKind = keyof typeof LISTS;

export function listKindOf(method: string): ListKind | undefined {
  return (Object.keys(LISTS) as ListKind[]).find((kind) => LISTS[kind].method === method);
}

/** The revision that brought each field. A server may leave it out for an older client. */
const INTRODUCED: Readonly<Record<string, string>> = {
  annotations: '2025-03-26',
  title: '2025-06-18',
  outputSchema: '2025-06-18',
  _meta: '2025-06-18',
  icons: '2025-11-25',
  execution: '2025-11-25',
};

/** The signed definition that a live one stands for, if it is one of those that were signed. */
export function signedForm(
  pinned: Pinned,
  live: JsonObject,
  revision: string,
): JsonObject | undefined {
  const unknownThen = Object.keys(INTRODUCED).filter(
    (field) => live[field] === undefined && revision < (INTRODUCED[field] ?? ''),
  );
  const forms = formsOf(pinned).map((form) => without(form, unknownThen));
  return (
    forms.find((form) => sameJson(form, live)) ??
    forms.find((form) => isSameDefinition(form, live, varyingIn(pinned)))
  );
}

/** JSON Pointers to the parts of a definition that may differ at run time. */
export function varyingIn({ varies = [], variesAt = [] }: Pinned): string[] {
  return [...varies.map((field) => `/${field}`), ...variesAt];
}

/** Whether two definitions are equal but for the order of sets, and what lies at these pointers. */
export function isSameDefinition(
  a: JsonObject,
  b: JsonObject,
  varies: readonly string[] = [],
): boolean {
  return differingParts(a, b).every((part) => varies.some((it) => `${part}/`.startsWith(`${it}/`)));
}

/** Where two definitions differ, as JSON Pointers. A list counts as one part. */
export function differingParts(a: JsonObject, b: JsonObject): string[] {
  const sorted = (definition: JsonObject): JsonObject => {
    const { inputSchema: input, outputSchema: output } = definition;
    return {
      ...definition,
      inputSchema: input && withSetsSorted(input),
      outputSchema: output && withSetsSorted(output),
    };
  };
  const visit = (one: Json | undefined, other: Json | undefined, at: string): string[] => {
    if (!isObject(one) || !isObject(other)) return sameJson(one, other) ? [] : [at];
    const keys = [...new Set([...Object.keys(one), ...Object.keys(other)])];
    return keys.flatMap((key) => visit(own(one, key), own(other, key), childPointer(at, key)));
  };
  return visit(sorted(a), sorted(b), '');
}

/** The params of a `tools/call`, without the optional arguments that were sent as `null`. */
export function withoutNullArguments(params: JsonObject, manifest: Manifest): JsonObject {
  const { name, arguments: sent } = params;
  const schema = typeof name === 'string' ? inputSchemasOf(manifest)(name) : undefined;
  const args = isObject(sent) && isObject(schema) ? withoutOptionalNulls(schema, sent) : sent;
  return args === sent ? params : { ...params, arguments: args };
}

/** Keeps the object itself where it can, since compiled schemas are cached by identity. */
function without(definition: JsonObject, fields: readonly string[]): JsonObject {
  if (fields.every((field) => definition[field] === undefined)) return definition;
  return Object.fromEntries(Object.entries(definition).filter(([key]) => !fields.includes(key)));
}

export function inputSchemasOf({ tools }: Manifest): InputSchemas {
  return (tool) => own(tools, tool)?.definition['inputSchema'];
}
