import { childPointer } from '../json/json.js';
import { type Manifest, operationOf } from '../manifest/format.js';
import { printable, quote } from '../text/text.js';
import { areDisjoint } from './bound-fault.js';
import { type Bound, listOf } from './format.js';
import { conflict } from './intersect.js';
import type { Policy } from './policy.js';
import { relaxedGuards } from './settings.js';

/**
 * Finds, before any call, two rules that leave no way to call a tool. Rules with a condition on
 * the call are left out, as they may never meet.
 *
 * @throws `policy_conflict`
 */
export function checkAgreement(policies: readonly Policy[], manifest: Manifest): void {
  for (const tool of Object.keys(manifest.tools)) {
    const bounds = policies.flatMap((policy) => fixedBounds(policy, tool));
    for (const [index, a] of bounds.entries()) {
      const rival = bounds
        .slice(index + 1)
        .find((b) => a.pointer === b.pointer && areDisjoint(a.bound, b.bound));
      if (rival === undefined) continue;
      const what = `the argument ${printable(a.pointer)} of ${quote(tool)}`;
      throw conflict(what, a.rule, rival.rule, 'No value satisfies both; change one.');
    }
    checkOrder(policies, tool);
  }
}

/** What a valid policy enforces less than its author might think. */
export function policyWarnings(policy: Policy, manifest: Manifest): string[] {
  const workflows = [...policy.steps.values()].flat().filter((step) => step.index === 0);
  const warnings = workflows
    .filter((step) => !step.onObject)
    .map(({ rule }) => `A step names no object, so each caller has one run at a time: ${rule}.`);
  const blind = Object.entries(manifest.tools)
    .filter(([, profile]) => operationOf(profile) !== 'read' && profile.object === undefined)
    .map(([tool]) => quote(tool));
  if (blind.length > 0 && workflows.some((step) => step.onObject)) {
    const cause = `The manifest names no object for ${blind.join(', ')}`;
    warnings.push(`${cause}, so a call by someone else interrupts no workflow.`);
  }
  return [...warnings, ...relaxedGuards(policy).map((guard) => `Not enforced: ${guard}.`)];
}

function fixedBounds(
  policy: Policy,
  tool: string,
): { pointer: string; bound: Bound; rule: string }[] {
  return (policy.rules.get(tool) ?? [])
    .filter(({ terms }) => terms.when === undefined && terms.unless === undefined)
    .flatMap(({ terms, at }) =>
      Object.entries(terms.arguments ?? {})
        .filter(([, { under }]) => !listOf(under).some((folder) => folder.includes('$')))
        .map(([pointer, bound]) => {
          const rule = policy.cite(childPointer(`${at}/arguments`, pointer));
          return { pointer, bound, rule };
        }),
    );
}

/** Two workflows that each put the other's step first can never start. */
function checkOrder(policies: readonly Policy[], tool: string): void {
  const places = policies.flatMap((policy) => policy.steps.get(tool) ?? []);
  for (const a of places) {
    const earlier = a.steps.slice(0, a.index);
    const rival = places.find((b) => b.steps.slice(b.index).some((step) => earlier.includes(step)));
    if (rival) throw conflict(`when ${quote(tool)} runs`, a.rule, rival.rule, 'Reorder one.');
  }
}
