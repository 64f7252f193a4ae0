import { UNTRUSTED } from '../../core/flows/marks.js';
import { labelsIn, labelsOf } from '../../core/flows/rules.js';
import type { Manifest } from '../../core/manifest/format.js';
import { alwaysApplies, type Policy } from '../../core/policy/policy.js';
import { quote } from '../../core/text/text.js';
import { isData } from './paths.js';
import { PRIVATE, type Suggestion } from './suggest.js';

/** A call marks only with its own tool's labels, so one call without the label leaves a way open. */
export function missingLabels(
  manifest: Manifest,
  policies: readonly Policy[],
  suggested: readonly Suggestion[],
): Suggestion[] {
  const tools = Object.entries(manifest.tools).flatMap(([name, profile]) => {
    const rules = policies.flatMap((policy) => policy.rules.get(name) ?? []);
    const always = rules.filter((rule) => alwaysApplies(rule, name));
    if (always.some(({ terms }) => terms.deny)) return [];
    const under = (some: typeof rules): string[] =>
      [profile, ...some.map(({ terms }) => terms)].flatMap(labelsIn);
    return { name, sure: under(always), possible: under(rules) };
  });
  return [PRIVATE, UNTRUSTED].flatMap((label) => {
    const has = (labels: readonly string[]): boolean =>
      labels.some((it) => isData(it) === isData(label));
    const suggestion = suggested.find((it) => it.label === label);
    if (!has(policies.flatMap((policy) => labelsOf(manifest, policy)))) return suggestion ?? [];
    const bare = tools.find(({ sure, possible }) => !has(sure) && (suggestion ?? has(possible)));
    if (bare === undefined) return [];
    const gap = `a call of ${quote(bare.name)} can lack the label`;
    return { label, why: suggestion ? `${suggestion.why}, and ${gap}` : gap };
  });
}
