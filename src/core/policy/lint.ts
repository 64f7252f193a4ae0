import { messageOf } from '../base/errors.js';
import type { Fault } from '../base/faults.js';
import { objectOf } from '../base/json.js';
import { childPointer } from '../base/pointer.js';
import { quote, suggest } from '../base/text.js';
import { intersectEndpoints, normaliseEndpoint } from '../manifest/endpoint.js';
import type { Manifest } from '../manifest/format.js';
import { argumentFault } from './argument-schema.js';
import { areDisjoint, boundFault } from './bound-fault.js';
import { MAX_WINDOW_MS } from './boundary.js';
import { formatDuration, parseDuration } from './duration.js';
import { type Bound, type Budget, type Condition, listOf, type PolicyDocument } from './format.js';
import { RISK_TABLE } from './narrow.js';
import { BUILT_IN } from './policy.js';
import { profileOf } from './profile.js';
import { type Rule, rulesOf } from './rules.js';

type Faults = Generator<Fault, void>;

/** What a well-formed policy says that could not take effect on this manifest's tools. */
export function* policyFaults(document: PolicyDocument, manifest: Manifest): Faults {
  if (document.id === BUILT_IN) {
    yield { pointer: '/id', message: 'This id is taken by the default policy. Choose another.' };
  }
  for (const [section, tools] of [
    ['/tools', document.tools],
    ['/guards/tools', document.guards?.tools],
  ] as const) {
    for (const tool of Object.keys(tools ?? {})) {
      yield* toolFaults(manifest, tool, childPointer(section, tool));
    }
  }
  const { freshness } = document.workload ?? {};
  yield* durationFaults(freshness, '/workload/freshness', 0, RISK_TABLE.low.freshness);
  for (const rule of rulesOf(document, manifest)) yield* ruleFaults(rule, manifest);
  yield* workflowFaults(document, manifest);
}

function* ruleFaults({ terms, at, tools, exemptible }: Rule, manifest: Manifest): Faults {
  const { when, unless, ...demands } = terms;
  yield* conditionFaults(when, `${at}/when`, tools, manifest);
  yield* conditionFaults(unless, `${at}/unless`, exemptible, manifest);
  if (tools.length === 0) {
    yield { pointer: at, message: 'This rule selects no tool. Correct its conditions.' };
  }
  if ((when ?? unless) && Object.keys(demands).length === 0) {
    const message = 'This rule has a condition and no terms. To refuse calls, add "deny: true".';
    yield { pointer: at, message };
  }
  yield* boundsFaults(terms.arguments, `${at}/arguments`, tools, manifest);
  yield* durationFaults(terms.lifetime, `${at}/lifetime`, 1000, RISK_TABLE.low.lifetime);
  yield* durationFaults(terms.freshness, `${at}/freshness`, 0, RISK_TABLE.low.freshness);
  const profiles = tools.map((tool) => profileOf(manifest, tool));
  const effects = profiles.flatMap((profile) => Object.keys(profile.effects ?? {}));
  for (const [index, budget] of listOf(terms.budget).entries()) {
    const pointer = Array.isArray(terms.budget) ? `${at}/budget/${index}` : `${at}/budget`;
    yield* budgetFaults(budget, pointer, effects);
  }
  const declared = profiles.flatMap((profile) => profile.endpoints ?? []);
  for (const [index, endpoint] of (terms.endpoints ?? []).entries()) {
    const message = endpointFault(endpoint, declared);
    if (message !== undefined) yield { pointer: `${at}/endpoints/${index}`, message };
  }
}

function* conditionFaults(
  condition: Condition | undefined,
  at: string,
  tools: readonly string[],
  manifest: Manifest,
): Faults {
  if (condition === undefined) return;
  if (Object.keys(condition).length === 0 || isEmpty(condition.arguments)) {
    yield { pointer: at, message: 'This condition is empty. Fill it in or remove it.' };
  }
  for (const tool of listOf(condition.tool)) yield* toolFaults(manifest, tool, `${at}/tool`);
  const classes = new Set(Object.values(manifest.tools).flatMap(({ data }) => data ?? []));
  for (const name of listOf(condition.data).filter((data) => !classes.has(data))) {
    const advice = suggest(name, classes) || " Name one from a tool's data in the manifest.";
    yield { pointer: `${at}/data`, message: `No tool handles ${quote(name)} data.${advice}` };
  }
  yield* boundsFaults(condition.arguments, `${at}/arguments`, tools, manifest);
}

function* boundsFaults(
  bounds: Readonly<Record<string, Bound>> | undefined,
  at: string,
  tools: readonly string[],
  manifest: Manifest,
): Faults {
  for (const [pointer, bound] of Object.entries(bounds ?? {})) {
    const misfits = tools.flatMap((tool) => pointerFault(manifest, tool, pointer, bound) ?? []);
    // An argument that may be left out need not be one that every selected tool has.
    const fitsEnough = (bound.optional ?? bound.absent) && misfits.length < tools.length;
    const message = ownFault(bound) ?? (fitsEnough ? undefined : misfits[0]);
    if (message !== undefined) yield { pointer: childPointer(at, pointer), message };
  }
}

function ownFault(bound: Bound): string | undefined {
  const { optional, caller, ...tests } = bound;
  const count = Object.keys(tests).length + Number(caller !== undefined);
  if (count === 0) return 'This bound says nothing. Add a test such as "equals" or "max".';
  if (bound.absent && count > 1) return '"absent" leaves nothing to test. Use "optional: true".';
  if (caller !== undefined && bound.equals !== undefined) {
    return '"caller" already says what the value equals. Remove one of the two.';
  }
  const fault = boundFault(bound);
  // `$subject` is not filled in yet, so a choice can't be tried against its folder.
  const { under, ...fixed } = tests;
  return fault ?? (areDisjoint(fixed, fixed) ? 'No value is within this bound. Widen it.' : fault);
}

function pointerFault(
  manifest: Manifest,
  tool: string,
  pointer: string,
  bound?: Bound,
): string | undefined {
  if (!pointer.startsWith('/')) {
    const meant = quote(`/${pointer.replaceAll('.', '/')}`);
    return `An argument is named by a JSON Pointer. Did you mean ${meant}?`;
  }
  const schema = objectOf(profileOf(manifest, tool).definition['inputSchema']);
  return argumentFault(tool, schema, pointer, bound);
}

function* budgetFaults(budget: Budget, at: string, declared: readonly string[]): Faults {
  const effects = Object.keys(budget.effects ?? {});
  if (budget.calls === undefined && effects.length === 0) {
    yield { pointer: at, message: 'This budget limits nothing. Add "calls" or "effects".' };
  }
  if (budget.per !== 'lease') yield* durationFaults(budget.per, `${at}/per`, 1, MAX_WINDOW_MS);
  for (const effect of effects.filter((name) => !declared.includes(name))) {
    const advice = suggest(effect, new Set(declared)) || ' Limit "calls" instead.';
    const message = `The manifest declares no effect ${quote(effect)} here.${advice}`;
    yield { pointer: childPointer(`${at}/effects`, effect), message };
  }
}

function endpointFault(endpoint: string, declared: readonly string[]): string | undefined {
  try {
    const plain = normaliseEndpoint(endpoint);
    if (plain !== endpoint) return `Write this endpoint as ${quote(plain)}.`;
  } catch (error) {
    return messageOf(error);
  }
  if (intersectEndpoints([endpoint], declared).length > 0) return undefined;
  const advice = suggest(endpoint, new Set(declared)) || ' A policy can only close endpoints.';
  return `The manifest doesn't give the tool the endpoint ${quote(endpoint)}.${advice}`;
}

function* workflowFaults({ workflows = {} }: PolicyDocument, manifest: Manifest): Faults {
  for (const [name, { steps, same = [], within }] of Object.entries(workflows)) {
    const at = childPointer('/workflows', name);
    for (const [index, tool] of steps.entries()) {
      const pointer = `${at}/steps/${index}`;
      yield* toolFaults(manifest, tool, pointer);
      if (steps.indexOf(tool) < index) {
        yield { pointer, message: 'A tool can be only one step of a workflow. Remove this one.' };
      }
    }
    const known = steps.filter((tool) => Object.hasOwn(manifest.tools, tool));
    for (const [index, pointer] of same.entries()) {
      const [message] = pointer.split('/').includes('*')
        ? ['"same" takes no *. Name the whole list.']
        : known.flatMap((tool) => pointerFault(manifest, tool, pointer) ?? []);
      if (message !== undefined) yield { pointer: `${at}/same/${index}`, message };
    }
    yield* durationFaults(within, `${at}/within`, 1, MAX_WINDOW_MS);
  }
}

function* toolFaults(manifest: Manifest, tool: string, pointer: string): Faults {
  if (Object.hasOwn(manifest.tools, tool)) return;
  const fallback = tool.includes('*')
    ? ' Put a rule for many tools under "rules".'
    : ' Check that this policy is for that manifest.';
  const advice = suggest(tool, Object.keys(manifest.tools)) || fallback;
  yield { pointer, message: `${manifest.name} has no tool ${quote(tool)}.${advice}` };
}

function* durationFaults(
  text: string | undefined,
  pointer: string,
  least: number,
  most: number,
): Faults {
  if (text === undefined) return;
  const ms = parseDuration(text);
  if (ms >= least && ms <= most) return;
  const range = `from ${formatDuration(least)} to ${formatDuration(most)}`;
  const message = `${quote(text)} is not a time ${range}. Write a whole number and ms, s, m, h or d.`;
  yield { pointer, message };
}

function isEmpty(map: object | undefined): boolean {
  return map !== undefined && Object.keys(map).length === 0;
}
