import { type JsonObject, objectOf } from '../../json/json.js';
import { childPointer } from '../../json/pointer.js';
import type { Manifest, ToolProfile } from '../format.js';
import { isAnyHost } from '../permissions.js';
import type { Level, LintFinding } from './rules.js';

/** Clients decide from annotations whether to ask the user, so they mustn't understate a tool. */
export function* lintAnnotations({ tools, server }: Manifest): Generator<LintFinding> {
  for (const [name, tool] of Object.entries(tools)) {
    for (const [field, level, message] of mismatches(tool)) {
      const pointer = `${childPointer('/tools', name)}/${field}`;
      yield { rule: 'wider-than-annotated', level, pointer, message };
    }
  }
  const hints = Object.values(tools).map(hintsOf);
  const all = (hint: string, value: boolean): boolean =>
    hints.length > 0 && hints.every((it) => it[hint] === value);
  const warning = { rule: 'wider-than-annotated', level: 'warning' } as const;
  if (server?.writes?.length && all('readOnlyHint', true)) {
    const message = 'Every tool is annotated read-only, but the server may write files';
    yield { ...warning, pointer: '/server/writes', message };
  }
  if (server?.endpoints?.length && all('openWorldHint', false)) {
    const message = 'Every tool is annotated closed-world, but the server has endpoints';
    yield { ...warning, pointer: '/server/endpoints', message };
  }
}

function* mismatches(tool: ToolProfile): Generator<[string, Level, string]> {
  const { readOnlyHint, destructiveHint, openWorldHint } = hintsOf(tool);
  const { writes = [], endpoints = [], effects = {}, operation = 'read' } = tool;
  if (readOnlyHint === true) {
    // A cache is an honest reason to write; a side effect is not.
    if (writes.length > 0) yield ['writes', 'warning', 'Annotated read-only, but may write files'];
    if (Object.values(effects).some((count) => count > 0)) {
      yield ['effects', 'error', 'Annotated read-only, but has side effects'];
    }
    if (operation !== 'read') {
      yield ['operation', 'error', `Annotated read-only, but its operation is ${operation}`];
    }
  } else {
    if (destructiveHint === false && operation === 'delete') {
      yield ['operation', 'error', 'Annotated non-destructive, but its operation is delete'];
    }
    if (destructiveHint === true && tool.risk === 'low') {
      yield ['risk', 'warning', 'Annotated destructive, but low risk needs no lease'];
    }
  }
  if (openWorldHint === false && endpoints.length > 0) {
    const level = endpoints.some(isAnyHost) ? 'error' : 'warning';
    yield ['endpoints', level, 'Annotated closed-world, but has endpoints'];
  }
}

function hintsOf({ definition }: ToolProfile): JsonObject {
  return objectOf(definition['annotations']);
}
