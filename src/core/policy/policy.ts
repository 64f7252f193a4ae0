import { digestJson } from '../json/digest.js';
import { childPointer, pointerSegments } from '../json/pointer.js';
import type { Manifest } from '../manifest/format.js';
import { profileOf } from '../manifest/profile.js';
import { printable } from '../text/text.js';
import type { PolicyRef, Step } from './boundary.js';
import { parseDuration } from './duration.js';
import type { Owner, PolicyDocument } from './format.js';
import { type Rule, rulesOf } from './rules.js';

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
  const rules = new Map<string, Rule[]>();
  for (const rule of rulesOf(document, manifest)) {
    for (const tool of rule.tools) rules.set(tool, [...(rules.get(tool) ?? []), rule]);
  }
  const ref = { id, version, digest: digestJson(document) };
  return { owner, ref, document, rules, steps: planSteps(document, owner, manifest, cite), cite };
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
