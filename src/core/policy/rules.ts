import { digestJson } from '../json/digest.js';
import { childPointer } from '../json/pointer.js';
import type { Manifest } from '../manifest/format.js';
import { operationOf, profileOf } from '../manifest/profile.js';
import { type Condition, listOf, type PolicyDocument, type Terms } from './format.js';

/** One item of `tools` or `rules`. */
export interface Entry {
  readonly terms: Terms;
  /** Where it is in the file, as a JSON Pointer. */
  readonly at: string;
  /** The tool that it is listed under. */
  readonly tool?: string;
}

/** An entry as it bears on one manifest. */
export interface Rule extends Entry {
  /** The tools that it can apply to. */
  readonly tools: readonly string[];
  /** Those for which its `unless` can hold. */
  readonly exemptible: readonly string[];
  /** Names its budgets in the ledger. It outlasts edits to limits and to the order of rules. */
  readonly pool: string;
}

export function entriesOf({ rules = [], tools = {} }: PolicyDocument): Entry[] {
  return [
    ...itemsAt('/rules', rules).map(([at, terms]) => ({ terms, at })),
    ...Object.entries(tools).flatMap(([tool, entry]) =>
      itemsAt(childPointer('/tools', tool), entry).map(([at, terms]) => ({ terms, at, tool })),
    ),
  ];
}

/** The items of a field that takes one value or a list, each with its pointer. */
export function itemsAt<T>(at: string, value: T | T[] | undefined): [string, T][] {
  return listOf(value).map((item, index) => [Array.isArray(value) ? `${at}/${index}` : at, item]);
}

export function rulesOf(document: PolicyDocument, manifest: Manifest): Rule[] {
  return entriesOf(document).map((entry) => {
    const { tool, terms } = entry;
    const { when = {}, unless } = terms;
    const candidates = Object.keys(manifest.tools).filter(
      (name) => (tool ?? name) === name && selects(when, manifest, name),
    );
    const exemptible = candidates.filter((name) => unless && selects(unless, manifest, name));
    const alwaysExempt = unless && !looksAtCall(unless) ? exemptible : [];
    const tools = candidates.filter((name) => !alwaysExempt.includes(name));
    return { ...entry, tools, exemptible, pool: digestJson({ tool, when, unless }).slice(-32) };
  });
}

/** The part of a condition that the manifest alone decides. */
function selects(condition: Condition, manifest: Manifest, tool: string): boolean {
  const profile = profileOf(manifest, tool);
  const transmits = [profile.endpoints, manifest.server?.endpoints].some((list) => list?.length);
  return (
    namesAny(condition.feature, ['tools']) &&
    namesAny(condition.tool, [tool]) &&
    namesAny(condition.operation, [operationOf(profile)]) &&
    namesAny(condition.risk, [profile.risk]) &&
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
