import { type JsonObject, own, sameJson } from '../json/json.js';
import type { InputSchemas } from '../mcp/http/headers.js';
import type { Manifest, Pinned } from './format.js';

/** The lists that a manifest pins. */
export const LISTS = {
  tools: { method: 'tools/list', key: 'name', noun: 'tool' },
  prompts: { method: 'prompts/list', key: 'name', noun: 'prompt' },
  resourceTemplates: { method: 'resources/templates/list', key: 'uriTemplate', noun: 'template' },
} as const;
export type ListKind = keyof typeof LISTS;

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
  const varies = pinned.varies ?? [];
  return [pinned.definition, ...(pinned.alternates ?? [])]
    .map((form) => without(form, unknownThen))
    .find((form) => sameJson(without(form, varies), without(live, varies)));
}

/** Keeps the object itself where it can, since compiled schemas are cached by identity. */
function without(definition: JsonObject, fields: readonly string[]): JsonObject {
  if (fields.every((field) => definition[field] === undefined)) return definition;
  return Object.fromEntries(Object.entries(definition).filter(([key]) => !fields.includes(key)));
}

export function inputSchemasOf({ tools }: Manifest): InputSchemas {
  return (tool) => own(tools, tool)?.definition['inputSchema'];
}
