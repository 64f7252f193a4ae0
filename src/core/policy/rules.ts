import { digestJson } from '../base/digest.js';
import { childPointer } from '../base/pointer.js';
import type { Manifest } from '../manifest/format.js';
import type { Condition, PolicyDocument, Terms } from './format.js';
import { listOf } from './format.js';
import { operationOf, profileOf } from './profile.js';

/** One entry of `tools` or `rules`. */
export interface Rule {
  readonly terms: Terms;
  /** Where it is in the file, as a JSON Pointer. */
  readonly at: string;
  /** The tools that it can apply to. */
  readonly tools: readonly string[];
  /** Those for which its `unless` can hold. */
  readonly exemptible: readonly string[];
  /** Names its budgets in the ledger. It outlasts edits to limits and to the order of rules. */
  readonly pool: string;
}

export function rulesOf(document: PolicyDocument, manifest: Manifest): Rule[] {
  const rule = (terms: Terms, at: string, tool?: string): Rule => {
    const { when = {}, unless } = terms;
    const candidates = Object.keys(manifest.tools).filter(
      (name) => (tool ?? name) === name && selects(when, manifest, name),
    );
    const exemptible = candidates.filter((name) => unless && selects(unless, manifest, name));
    const alwaysExempt = unless && !looksAtCall(unless) ? exemptible : [];
    const tools = candidates.filter((name) => !alwaysExempt.includes(name));
    return { terms, at, tools, exemptible, pool: digestJson({ tool, when, unless }).slice(-32) };
  };
  return [
    ...(document.rules ?? []).map((terms, index) => rule(terms, `/rules/${index}`)),
    ...Object.entries(document.tools ?? {}).flatMap(([tool, entry]) => {
      const at = childPointer('/tools', tool);
      return Array.isArray(entry)
        ? entry.map((terms, index) => rule(terms, childPointer(at, index), tool))
        : [rule(entry, at, tool)];
    }),
  ];
}

/** The part of a condition that the manifest alone decides. */
function selects(condition: Condition, manifest: Manifest, tool: string): boolean {
  const profile = profileOf(manifest, tool);
  const transmits = [profile.endpoints, manifest.server?.endpoints].some((list) => list?.length);
  return (
    namesAny(condition.tool, [tool]) &&
    namesAny(condition.operation, [operationOf(profile)]) &&
    namesAny(condition.data, profile.data ?? []) &&
    (condition.transmits ?? transmits) === transmits
  );
}

function looksAtCall({ subject, group, scope, tenant, arguments: bounds }: Condition): boolean {
  return (subject ?? group ?? scope ?? tenant ?? bounds) !== undefined;
}

/** True also if the condition doesn't ask. */
export function namesAny(wanted: string | string[] | undefined, held: readonly string[]): boolean {
  return wanted === undefined || listOf(wanted).some((name) => held.includes(name));
}
