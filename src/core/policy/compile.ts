import type { Principal } from '../identity/access-token.js';
import { digestJson } from '../json/digest.js';
import { childPointer, type JsonObject, valueAt } from '../json/json.js';
import { type Manifest, operationOf, profileOf, type ToolProfile } from '../manifest/format.js';
import { printable, quote } from '../text/text.js';
import {
  applyRiskTable,
  type Boundary,
  isChange,
  MANY_CALLS,
  narrow,
  noteReason,
  RISK_TABLE,
} from './boundary.js';
import { outOfBounds } from './bounds.js';
import { applyBudget } from './budget.js';
import { adviceOnDenial, alwaysSelected, applies, bindToCaller, type Call } from './conditions.js';
import { parseDuration } from './duration.js';
import type { Terms } from './format.js';
import { checkOversharing } from './oversharing.js';
import { itemsAt, type Policy, type Rule } from './policy.js';
import { missingScopes } from './scopes.js';

/**
 * Refines the manifest's terms for a tool by one policy and one call. The bounds are gathered,
 * not checked. Calls that one reusable lease can serve get equal boundaries.
 *
 * @throws `tool_undeclared`, `out_of_bounds` for a denied call, `budget_exhausted` for a budget
 *   too small for even one
 */
export function compileBoundary(policy: Policy, manifest: Manifest, call: Call): Boundary {
  const profile = profileOf(manifest, call.tool);
  const draft = declaredBoundary(profile, call);
  const { workload } = policy.document;
  if (workload) applyLimits(draft, workload, (term) => policy.cite(`/workload/${term}`));
  for (const rule of policy.rules.get(call.tool) ?? []) {
    if (applies(rule, call)) applyRule(draft, policy, rule, call, profile);
  }
  for (const { same, onObject, ...step } of policy.steps.get(call.tool) ?? []) {
    const shared = Object.fromEntries(same.map((at) => [at, valueAt(call.arguments, at)]));
    const object = onObject ? { object: draft.object?.value ?? null } : {};
    draft.steps.push({ ...step, ...object, same: digestJson(shared) });
  }
  const personal = draft.steps[0]?.rule ?? draft.approval[policy.owner];
  if (personal !== undefined) {
    narrow(draft, { risk: 'medium' }, () => personal);
    bindExactly(draft, call, personal);
  }
  // Only a lease brings a receipt, and only a lease carries a Host's terms to the gate.
  const leased = policy.owner === 'host' ? gateEnforcedRule(draft) : draft.why?.receipt;
  if (leased !== undefined) narrow(draft, { risk: 'medium' }, () => leased);
  if (draft.risk === 'high') bindExactly(draft, call, draft.why?.risk);
  if (workload?.simulatedTpm && draft.assurance.evidence === 'tpm')
    draft.assurance.simulatedTpm = true;
  applyRiskTable(draft);
  return draft;
}

/** Makes a test that is false for a tool which this caller is denied whatever the arguments. */
export function callableBy(policy: Policy, principal: Principal): (tool: string) => boolean {
  const denied = new Set<string>();
  for (const rule of policy.denials)
    for (const tool of alwaysSelected(rule, principal)) denied.add(tool);
  return (tool) => !denied.has(tool);
}

/** The `by` of each rule that demands approval of this call, if all of them have one. */
export function approversOf(policy: Policy, call: Call): JsonObject[] | undefined {
  const rules =
    policy.rules.get(call.tool)?.filter((it) => it.terms.approval && applies(it, call)) ?? [];
  const by = rules.flatMap(({ terms: { approval } }) =>
    typeof approval === 'object' ? approval.by : [],
  );
  return by.length > 0 && by.length === rules.length ? by : undefined;
}

function declaredBoundary(profile: ToolProfile, call: Call): Boundary {
  const draft: Boundary = {
    tool: call.tool,
    operation: operationOf(profile),
    risk: profile.risk,
    bounds: [],
    downstream: profile.endpoints ?? [],
    effects: profile.effects ?? {},
    calls: MANY_CALLS,
    charges: [],
    steps: [],
    approval: {},
    receipt: false,
    lifetimeMs: RISK_TABLE.low.lifetime,
    assurance: { evidence: 'none', confinement: 'none', freshnessMs: RISK_TABLE.low.freshness },
  };
  const pointer = profile.object;
  if (pointer === undefined) return draft;
  const value = valueAt(call.arguments, pointer);
  draft.object = value === undefined ? { pointer } : { pointer, value };
  // With no object named, the call may act on all of them. For a plain read that is ordinary.
  if ((value ?? null) === null && (isChange(draft) || profile.data?.length)) {
    const doubt = `doubt, as the call names no object at ${printable(pointer.slice(0, 200))}`;
    narrow(draft, { risk: profile.risk === 'low' ? 'medium' : 'high' }, () => doubt);
  }
  return draft;
}

function applyRule(
  draft: Boundary,
  policy: Policy,
  rule: Rule,
  call: Call,
  profile: ToolProfile,
): void {
  const { terms, at } = rule;
  const cite = (term: string): string => policy.cite(`${at}/${term}`);
  const byArguments = (terms.when?.arguments ?? terms.unless?.arguments) !== undefined;
  if (terms.deny) {
    const cause = `${quote(call.principal.subject)} may not call ${quote(call.tool)}`;
    const how = byArguments ? ' with these arguments' : '';
    const scopes = missingScopes(policy, call);
    const flags = scopes?.map((scope) => `--add-scope ${scope}`).join(' ');
    const advice = flags
      ? `The token lacks a scope. Run "acle login URL ${flags}", or give --scope for a token of this home.`
      : adviceOnDenial(terms, call.principal);
    throw outOfBounds(cite('deny'), `${cause}${how}.`, advice).with(
      scopes ? { missingScopes: scopes } : {},
    );
  }
  if (terms.oversharing) checkOversharing(terms.oversharing, profile, call, cite('oversharing'));
  applyLimits(draft, terms, cite);
  for (const [pointer, written] of Object.entries(terms.arguments ?? {})) {
    const name = cite(childPointer('arguments', pointer));
    const bound = bindToCaller(written, call.principal);
    if (bound === undefined) {
      const cause = `The token has no usable subject or tenant to bound ${printable(pointer)} by.`;
      throw outOfBounds(name, cause, 'Use a token that has one.');
    }
    draft.bounds.push({ pointer, bound, rule: name });
  }
  const pool = `${policy.owner}:${policy.ref.id}:${rule.pool}`;
  for (const [place, budget] of itemsAt(`${at}/budget`, terms.budget)) {
    applyBudget(draft, budget, { pool, rule: policy.cite(place), profile });
  }
  if (terms.host) narrow(draft, { risk: 'medium' }, () => cite('host'));
  if (terms.approval) draft.approval[policy.owner] ??= cite('approval');
  // These terms would be wrong for other arguments, so their lease must serve no others.
  if (byArguments && (terms.arguments ?? terms.budget ?? terms.endpoints)) {
    bindExactly(draft, call, policy.cite(at));
  }
}

function applyLimits(draft: Boundary, terms: Terms, cite: (term: string) => string): void {
  const { risk, endpoints: downstream, receipt, evidence, confinement } = terms;
  const lifetime = terms.lifetime === undefined ? undefined : parseDuration(terms.lifetime);
  const freshness = terms.freshness === undefined ? undefined : parseDuration(terms.freshness);
  narrow(draft, { risk, downstream, receipt, lifetime, evidence, confinement, freshness }, (term) =>
    cite(term === 'downstream' ? 'endpoints' : term),
  );
}

function bindExactly(draft: Boundary, call: Call, rule: string | undefined): void {
  if (draft.exact !== undefined) return;
  draft.exact = digestJson(call.arguments);
  noteReason(draft, 'exact', rule);
  narrow(draft, { calls: 1 }, () => rule);
}

function gateEnforcedRule({ charges, why = {} }: Boundary): string | undefined {
  const { downstream, receipt, evidence, confinement, freshness } = why;
  return charges[0]?.rule ?? downstream ?? receipt ?? evidence ?? confinement ?? freshness;
}
