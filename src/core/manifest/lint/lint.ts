import { AcleError } from '../../errors/errors.js';
import { childPointer, isArray, type Json, type JsonObject, objectOf } from '../../json/json.js';
import { printable, quote } from '../../text/text.js';
import type { Manifest, ToolProfile } from '../format.js';
import { describeGrant, grantsOf, isAnyHost, reachesAnyHost } from '../permissions.js';
import { ToolSchemas } from '../tool-schemas.js';
import { lintInspection } from './inspection.js';
import type { Level, LintFinding } from './rules.js';
import { lintParameter, lintText } from './text.js';

/** A value somewhere in the manifest, under its key. */
interface Part {
  readonly pointer: string;
  readonly key: string;
  readonly value: Json | undefined;
}

/** Every finding, errors first. A waiver marks its finding and never removes it. */
export function lintManifest(manifest: Manifest): LintFinding[] {
  const all = [textFindings, lintAnnotations, lintInspection, otherFindings].flatMap((lint) => [
    ...lint(manifest),
  ]);
  const found = new Map<string, LintFinding>();
  for (const finding of errorsFirst(all)) {
    const key = `${finding.rule} ${finding.pointer}`;
    if (!found.has(key)) found.set(key, finding);
  }
  for (const [index, { rule, at, reason }] of (manifest.waivers ?? []).entries()) {
    const [key, pointer] = [`${rule} ${at}`, `/waivers/${index}`];
    const finding = found.get(key);
    const message = `No ${quote(rule)} finding is at ${quote(at)}`;
    if (finding) found.set(key, { ...finding, waived: reason });
    else found.set(pointer, { rule: 'stale-waiver', level: 'warning', pointer, message });
  }
  return [...found.values()];
}

/** @throws `lint_failed` if an error is not waived */
export function requireClean(
  findings: readonly LintFinding[],
  source: string,
  advice?: string,
): void {
  const errors = findings.filter(({ level, waived }) => level === 'error' && waived === undefined);
  const [first] = errors;
  if (!first) return;
  const waiver = printable(JSON.stringify({ rule: first.rule, at: first.pointer, reason: '…' }));
  const next = advice ?? `Fix each, or add a waiver to the manifest's "waivers", as in ${waiver}.`;
  const count = errors.length === 1 ? 'a lint error' : `${errors.length} lint errors`;
  throw new AcleError('lint_failed', `${source} has ${count}. ${next}`, { findings });
}

function errorsFirst(findings: LintFinding[]): LintFinding[] {
  return findings.sort((a, b) => Number(b.level === 'error') - Number(a.level === 'error'));
}

function* textFindings(manifest: Manifest): Generator<LintFinding> {
  const { description, instructions, tools, prompts, resourceTemplates } = manifest;
  const parts = [...walk({ description, instructions, tools, prompts, resourceTemplates }, '')];
  const isName = ({ key, value }: Part): string[] =>
    typeof value === 'string' && !/\s/.test(value) ? [key, value] : [key];
  // A word can't vouch for itself, so descriptions and defaults define no names.
  const naming = parts.filter(
    ({ key }) => !['description', 'title', 'default', 'instructions'].includes(key),
  );
  const ownNames = new Set(naming.flatMap(isName));
  for (const { pointer, key, value } of parts) {
    const addressesModel = pointer === '/instructions' || pointer.startsWith('/prompts/');
    for (const text of typeof value === 'string' ? [key, value] : [key]) {
      for (const found of lintText(text, ownNames, addressesModel)) yield { ...found, pointer };
    }
    const isParameter = /\/inputSchema\/(.*\/)?properties\/[^/]*$/s.test(pointer);
    const fishing = isParameter && lintParameter(key, value);
    if (fishing) yield { ...fishing, pointer };
  }
}

function* otherFindings(manifest: Manifest): Generator<LintFinding> {
  for (const grant of grantsOf(manifest).filter(reachesAnyHost)) {
    const message = `May ${describeGrant(grant)}`;
    yield { rule: 'any-host', level: 'warning', pointer: grant.pointer, message };
  }
  for (const { tool, problem } of new ToolSchemas(manifest).problems()) {
    const [pointer, message] = [childPointer('/tools', tool), `Calls will be refused: ${problem}`];
    yield { rule: 'unusable-schema', level: 'warning', pointer, message };
  }
}

function* walk(parent: Json | undefined, at: string): Generator<Part> {
  for (const [key, value] of isArray(parent)
    ? parent.entries()
    : Object.entries(objectOf(parent))) {
    const pointer = childPointer(at, key);
    yield { pointer, key: String(key), value };
    yield* walk(value, pointer);
  }
}

/** Clients decide from annotations whether to ask the user, so they mustn't understate a tool. */
function* lintAnnotations({ tools, server }: Manifest): Generator<LintFinding> {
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
