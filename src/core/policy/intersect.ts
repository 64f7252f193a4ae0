import { AcleError, orUndefined } from '../errors/errors.js';
import { type Json, sameJson } from '../json/json.js';
import { normaliseEndpoint } from '../manifest/endpoint.js';
import { printable } from '../text/text.js';
import { areDisjoint, boundFault } from './bound-fault.js';
import {
  applyRiskTable,
  type ArgumentBound,
  type Boundary,
  type Charge,
  narrow,
  noteReason,
  type Step,
} from './boundary.js';
import { readBound } from './bounds.js';

/** Of bounds, charges, steps or endpoints that a Host adds. Each costs the gate work. */
const MAX_ADDED = 64;
const MAX_PATTERNS = 16;

/**
 * The boundary that admits exactly what both admit. `asked` is a Host's or a lease's and is not
 * trusted: it can add terms of its own, but the provider's charges and steps come from `provided`
 * alone, which the caller compiled itself.
 *
 * @throws `policy_conflict`
 */
export function intersectBoundaries(asked: Boundary, provided: Boundary): Boundary {
  checkSameCall(asked, provided);
  const draft: Boundary = {
    ...provided,
    bounds: [...hostBounds(asked, provided), ...provided.bounds],
    charges: [...hostCharges(asked, provided), ...provided.charges],
    steps: [...hostSteps(asked, provided), ...provided.steps],
    approval: { ...asked.approval, ...provided.approval },
    assurance: { ...provided.assurance },
  };
  const { risk, calls, downstream, receipt, lifetimeMs: lifetime } = asked;
  const { evidence, confinement, freshnessMs: freshness } = asked.assurance;
  checkEndpoints(downstream.filter((endpoint) => !provided.downstream.includes(endpoint)));
  narrow(
    draft,
    { risk, calls, downstream, receipt, lifetime, evidence, confinement, freshness },
    (term) => asked.why?.[term],
  );
  const demands = [asked.assurance, provided.assurance].filter((it) => it.evidence === 'tpm');
  if (demands.length > 0 && demands.every((it) => it.simulatedTpm))
    draft.assurance.simulatedTpm = true;
  else if (draft.assurance.simulatedTpm) delete draft.assurance.simulatedTpm;
  if (draft.exact === undefined && asked.exact !== undefined) {
    draft.exact = asked.exact;
    noteReason(draft, 'exact', asked.why?.exact);
    narrow(draft, { calls: 1 }, () => asked.why?.exact);
  }
  const personal = draft.steps.length > 0 || Object.keys(draft.approval).length > 0;
  if ((draft.risk === 'high' || personal) && draft.exact === undefined) {
    throw malformed('does not name the exact arguments, as high risk, steps and approvals must');
  }
  applyRiskTable(draft);
  return draft;
}

function checkSameCall(asked: Boundary, provided: Boundary): void {
  for (const part of ['tool', 'operation', 'object', 'effects'] as const) {
    if (!sameJson(asked[part], provided[part])) {
      const advice = 'Check that both sides use the same manifest and arguments.';
      throw conflict(`the ${part}`, "the Host's boundary", "the gate's manifest", advice);
    }
  }
  if (asked.exact !== undefined && asked.exact !== (provided.exact ?? asked.exact)) {
    const rule = provided.why?.exact ?? "the call's risk class";
    throw conflict('the exact arguments', "the Host's boundary", rule, 'Get a new lease.');
  }
}

function hostBounds(asked: Boundary, provided: Boundary): ArgumentBound[] {
  const added = notIn(provided.bounds, asked.bounds);
  if (added.filter(({ bound }) => bound['pattern'] !== undefined).length > MAX_PATTERNS) {
    throw malformed(`adds more than ${MAX_PATTERNS} patterns`);
  }
  for (const entry of added) {
    const bound = readBound(entry);
    const fault = boundFault(bound);
    if (fault !== undefined) throw malformed(`has a bound that can't be checked (${fault})`);
    const rival = provided.bounds.find(
      (other) => other.pointer === entry.pointer && areDisjoint(bound, readBound(other)),
    );
    if (rival) {
      const what = `the argument ${printable(rival.pointer)}`;
      throw conflict(what, entry.rule, rival.rule, 'No value satisfies both; change one.');
    }
  }
  return added;
}

function hostCharges(asked: Boundary, provided: Boundary): Charge[] {
  const added = notIn(provided.charges, asked.charges, ({ rule, ...charge }) => charge);
  if (added.some(({ key }) => !key.startsWith('host:'))) {
    throw malformed("names a budget of the provider's that is not this call's");
  }
  return added;
}

function hostSteps(asked: Boundary, provided: Boundary): Step[] {
  const added = notIn(provided.steps, asked.steps, ({ rule, ...step }) => step);
  if (added.some(({ workflow }) => !workflow.startsWith('host:'))) {
    throw malformed("names a step of the provider's that is not this call's");
  }
  if (added.some(({ steps, index }) => steps[index] !== asked.tool)) {
    throw malformed("names another tool's step");
  }
  const object = provided.object?.value ?? null;
  if (added.some((step) => step.object !== undefined && !sameJson(step.object, object))) {
    throw malformed('names a step on another object');
  }
  return added;
}

function notIn<T extends Json>(
  known: readonly T[],
  items: readonly T[],
  essence: (item: T) => Json = (item) => item,
): T[] {
  if (items.length > known.length + MAX_ADDED) {
    throw malformed(`adds more than ${MAX_ADDED} bounds, budgets or steps`);
  }
  return items.filter((item) => !known.some((other) => sameJson(essence(item), essence(other))));
}

/** A wildcard is matched against the end of a name, so the name must be nothing but a name. */
function checkEndpoints(added: readonly string[]): void {
  const isPlain = (endpoint: string): boolean =>
    orUndefined(() => normaliseEndpoint(endpoint)) === endpoint;
  if (added.length > 16 * MAX_ADDED || !added.every(isPlain)) {
    throw malformed('has too many endpoints, or one that is not HOST:PORT');
  }
}

export function conflict(what: string, first: string, second: string, nextStep: string): AcleError {
  const cause = `Two rules disagree on ${what}: ${printable(first)}, and ${printable(second)}.`;
  return new AcleError('policy_conflict', `${cause} ${nextStep}`, { rules: [first, second] });
}

function malformed(fault: string): AcleError {
  const message = `The Host's boundary ${fault}. Compile it again and get a new lease.`;
  return new AcleError('policy_conflict', message);
}
