import { AcleError } from '../errors/errors.js';
import { isArray, type Json } from '../json/json.js';
import { type Manifest, profileOf } from '../manifest/format.js';
import { ToolSchemas } from '../manifest/tool-schemas.js';
import { quote } from '../text/text.js';
import { type Boundary, MANY_CALLS, type Reasons } from './boundary.js';
import { checkBoundary } from './bounds.js';
import { compileBoundary } from './compile.js';
import type { Call } from './conditions.js';
import { formatDuration } from './duration.js';
import { intersectBoundaries } from './intersect.js';
import type { Policy } from './policy.js';
import { showValue } from './show-value.js';

const MANIFEST = 'the manifest';

/** One term of a boundary in words, and the rule behind it. */
export type Part = Readonly<Record<'term' | 'value' | 'rule', string>>;

export interface Explanation {
  readonly boundary: Boundary;
  readonly parts: readonly Part[];
  /** Set if the call is outside the boundary. Budgets and workflows are not consulted. */
  readonly refusal?: AcleError;
}

/**
 * What a Host and a gate would make of a call, by the code that they run.
 *
 * @throws if there is no boundary: the tool is undeclared or denied, or the policies conflict
 */
export function explainCall(
  policies: { host: Policy; provider: Policy },
  manifest: Manifest,
  call: Call,
): Explanation {
  const boundary = intersectBoundaries(
    compileBoundary(policies.host, manifest, call),
    compileBoundary(policies.provider, manifest, call),
  );
  const parts = [...callParts(boundary), ...stateParts(boundary), ...leaseParts(boundary)];
  try {
    checkBoundary(boundary, call.tool, call.arguments);
    const { definition } = profileOf(manifest, call.tool);
    new ToolSchemas(manifest).checkArguments(call.tool, definition, call.arguments);
    return { boundary, parts };
  } catch (error) {
    if (error instanceof AcleError) return { boundary, parts, refusal: error };
    throw error;
  }
}

function callParts(boundary: Boundary): Part[] {
  const { risk, operation, object, bounds, downstream, effects, why = {} } = boundary;
  return [
    part('risk', risk, why.risk ?? MANIFEST),
    part('operation', operation, MANIFEST),
    ...(object ? [object] : []).map(({ pointer, value }) =>
      part('object', `${pointer} ${showValue(pointer, value)}`, MANIFEST),
    ),
    ...bounds.map(({ pointer, bound, rule }) => {
      const tests = Object.entries(bound).map(([key, at]) => `${key} ${showAll(pointer, at)}`);
      return part('bound', `${pointer} ${tests.join(', ')}`, rule);
    }),
    part('endpoints', downstream.join(', ') || 'none of its own', why.downstream ?? MANIFEST),
    ...Object.entries(effects).map(([name, count]) =>
      part('effect', `${count} of ${quote(name)}`, MANIFEST),
    ),
  ];
}

function stateParts({ charges, steps, approval }: Boundary): Part[] {
  return [
    ...charges.map(({ amount, limit, windowMs, rule }) =>
      part('budget', `${amount} of ${limit} per ${formatDuration(windowMs)}`, rule),
    ),
    ...steps.map(({ index, steps: tools, rule }) =>
      part('workflow', `step ${index + 1} of ${tools.join(', ')}`, rule),
    ),
    ...Object.entries(approval).map(([owner, rule]) => part('approval', `at the ${owner}`, rule)),
  ];
}

function leaseParts(boundary: Boundary): Part[] {
  const { risk, exact, calls, lifetimeMs, receipt, assurance, why = {} } = boundary;
  const term = (name: keyof Reasons, value: string): Part =>
    part(name, value, why[name] ?? `the terms for ${risk} risk`);
  const lease = [
    ...(exact === undefined ? [] : [term('exact', 'these arguments only')]),
    term('calls', calls === MANY_CALLS ? 'many on one lease' : `${calls} on one lease`),
    term('lifetime', formatDuration(lifetimeMs)),
  ];
  return [
    ...(risk === 'low' ? [part('lease', 'none needed', 'the terms for low risk')] : lease),
    term('freshness', formatDuration(assurance.freshnessMs)),
    ...(['evidence', 'confinement'] as const)
      .filter((name) => assurance[name] !== 'none')
      .map((name) => term(name, `at least ${assurance[name]}`)),
    term('receipt', receipt ? 'yes' : 'no'),
  ];
}

function part(term: string, value: string, rule: string): Part {
  return { term, value, rule };
}

function showAll(pointer: string, value: Json | undefined): string {
  return (isArray(value) ? value : [value]).map((item) => showValue(pointer, item)).join(' or ');
}
