import { AcleError } from '../../errors/errors.js';
import { isArray, type Json, objectOf } from '../../json/json.js';
import { childPointer } from '../../json/pointer.js';
import { printable, quote } from '../../text/text.js';
import type { Manifest } from '../format.js';
import { describeGrant, grantsOf, reachesAnyHost } from '../permissions.js';
import { ToolSchemas } from '../tool-schemas.js';
import { lintAnnotations } from './annotations.js';
import { lintInspection } from './inspection.js';
import { lintParameter } from './parameters.js';
import type { LintFinding } from './rules.js';
import { lintText } from './text.js';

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
