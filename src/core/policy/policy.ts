import { digestJson } from '../json/digest.js';
import { childPointer, pointerSegments } from '../json/json.js';
import { type Manifest, operationOf, profileOf } from '../manifest/format.js';
import { printable } from '../text/text.js';
import type { PolicyRef, Step } from './boundary.js';
import { parseDuration } from './duration.js';
import { type Condition, listOf, type Owner, type PolicyDocument, type Terms } from './format.js';

/** The id of the policy in force when no file is given. It leaves the manifest's terms alone. */
export const BUILT_IN = 'built-in';

/** A tool's place in a workflow, before any call. */
interface PlannedStep extends Omit<Step, 'same' | 'object'> {
  readonly same: readonly string[];
  readonly onObject: boolean;
}

/** A checked policy, laid out by tool for the one manifest that it was checked against. */
export interface Policy {
  readonly owner: Owner;
  readonly ref: PolicyRef;
  readonly document: PolicyDocument;
  readonly rules: ReadonlyMap<string, readonly Rule[]>;
  /** The rules that deny, for whichever tool. */
  readonly denials: readonly Rule[];
  /** The rules that add labels to a tool. */
  readonly labelling: readonly Rule[];
  /** Whether it has a flow, or it or the manifest a label that another server's flow may ask about. */
  readonly usesFlows: boolean;
  /** Of its budgets, or 0 if it has none. */
  readonly longestWindowMs: number;
  readonly steps: ReadonlyMap<string, readonly PlannedStep[]>;
  /** Names the part of the file at a JSON Pointer, in words for a denial. */
  readonly cite: (pointer: string) => string;
}

/** `lineOf` gives `FILE:LINE` for a pointer. Callers see it, so it should hold no folder. */
export function buildPolicy(
  document: PolicyDocument,
  owner: Owner,
  manifest: Manifest,
  lineOf: (pointer: string) => string,
): Policy {
  const { id, version } = document;
  const cited = new Map<string, string>();
  const cite = (pointer: string): string => {
    let name = cited.get(pointer);
    if (name === undefined) {
      const path = printable(pointerSegments(pointer).join('.')).slice(0, 400);
      name = `${owner} policy ${id}, ${path} (${printable(lineOf(pointer)).slice(-300)})`;
      cited.set(pointer, name);
    }
    return name;
  };
  const [all, rules] = [rulesOf(document, manifest), new Map<string, Rule[]>()];
  const denials = all.filter(({ terms }) => terms.deny);
  for (const rule of all) {
    for (const tool of rule.tools) {
      if (!rules.get(tool)?.push(rule)) rules.set(tool, [rule]);
    }
  }
  const longestWindowMs = all
    .flatMap(({ terms }) => listOf(terms.budget))
    .reduce((most, { per }) => (per === 'lease' ? most : Math.max(most, parseDuration(per))), 0);
  const ref = { id, version, digest: digestJson(document) };
  const labelling = all.filter(({ terms }) => terms.data ?? terms.untrusted);
  const isLabelled = Object.values(manifest.tools).some((it) => it.data?.length || it.untrusted);
  return {
    owner,
    ref,
    document,
    rules,
    denials,
    labelling,
    usesFlows: isLabelled || labelling.length > 0 || document.flows !== undefined,
    longestWindowMs,
    steps: planSteps(document, owner, manifest, cite),
    cite,
  };
}

function planSteps(
  document: PolicyDocument,
  owner: Owner,
  manifest: Manifest,
  cite: Policy['cite'],
): Map<string, PlannedStep[]> {
  const planned = new Map<string, PlannedStep[]>();
  for (const [name, definition] of Object.entries(document.workflows ?? {})) {
    const { steps, same = [], within = '1h' } = definition;
    const common = {
      // A run begun under one definition can't be finished under another.
      workflow: `${owner}:${document.id}:${digestJson([name, steps, same]).slice(-32)}`,
      steps,
      same,
      onObject: steps.every((tool) => profileOf(manifest, tool).object !== undefined),
      withinMs: parseDuration(within),
      rule: cite(childPointer('/workflows', name)),
    };
    steps.forEach((tool, index) => {
      planned.set(tool, [...(planned.get(tool) ?? []), { ...common, index }]);
    });
  }
  return planned;
}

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
  // Rules that differ only in whom they are about select the same tools, and share one list.
  const selections = new Map<string, Selection>();
  const names = Object.keys(manifest.tools);
  return entriesOf(document).map((entry) => {
    const { tool, terms } = entry;
    const { when = {}, unless } = terms;
    const key = JSON.stringify([
      tool,
      aboutTools(when),
      unless && [aboutTools(unless), looksAtCall(unless)],
    ]);
    const selection = selections.get(key) ?? select(entry, names, manifest);
    selections.set(key, selection);
    return { ...entry, ...selection, pool: digestJson({ tool, when, unless }).slice(-32) };
  });
}

type Selection = Pick<Rule, 'tools' | 'exemptible'>;

function select({ tool, terms }: Entry, names: readonly string[], manifest: Manifest): Selection {
  const { when = {}, unless } = terms;
  const named =
    tool === undefined ? names : [tool].filter((it) => Object.hasOwn(manifest.tools, it));
  const candidates = named.filter((name) => selects(when, manifest, name));
  const exemptible = candidates.filter((name) => unless && selects(unless, manifest, name));
  const alwaysExempt = new Set(unless && !looksAtCall(unless) ? exemptible : []);
  return { tools: candidates.filter((name) => !alwaysExempt.has(name)), exemptible };
}

function aboutTools(condition: Condition): Condition {
  const { subject, group, scope, tenant, arguments: bounds, ...rest } = condition;
  return rest;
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

/** Whether a rule applies to every call of one of its tools, whoever makes it. */
export function alwaysApplies({ terms: { when = {} }, exemptible }: Rule, tool: string): boolean {
  return !looksAtCall(when) && !exemptible.includes(tool);
}

function looksAtCall({ subject, group, scope, tenant, arguments: bounds }: Condition): boolean {
  return (subject ?? group ?? scope ?? tenant ?? bounds) !== undefined;
}

/** True also if the condition doesn't ask. */
export function namesAny(wanted: string | string[] | undefined, held: readonly string[]): boolean {
  return wanted === undefined || listOf(wanted).some((name) => held.includes(name));
}
