import type { Fault } from '../config/faults.js';
import { messageOf } from '../errors/errors.js';
import { childPointer, isArray, isObject, type Json } from '../json/json.js';
import { normaliseEndpoint } from '../manifest/endpoint.js';
import { RULE_IDS } from '../scan/scan.js';
import { quote, suggest } from '../text/text.js';
import { areDisjoint, boundFault } from './bound-fault.js';
import { LONGEST_MARK_MS, MAX_WINDOW_MS, RISK_TABLE } from './boundary.js';
import { formatDuration, parseDuration } from './duration.js';
import {
  type Bound,
  type Condition,
  HostPolicy,
  type Owner,
  type PolicyDocument,
  type Terms,
} from './format.js';
import { BUILT_IN, entriesOf, itemsAt } from './policy.js';
import { guardSections } from './settings.js';

type Faults = Generator<Fault, void>;

const PASTED = /^[‘“„]|[\u00a0\u200b\u202f\ufeff]/;

/** What a well-formed policy says that could not take effect, whatever the manifest. */
export function* policyFaults(document: PolicyDocument, owner: Owner): Faults {
  if (document.id === BUILT_IN) {
    yield { pointer: '/id', message: 'This id is taken by the default policy. Choose another.' };
  }
  const misplaced = [
    ...Object.keys(document).filter((key) => !(key in HostPolicy.properties)),
    ...Object.keys(document.workload ?? {})
      .filter((key) => key !== 'simulatedTpm')
      .map((key) => `workload/${key}`),
  ];
  for (const key of owner === 'host' ? misplaced : []) {
    const message = "Only a provider's policy has this. Move it to the file given as --policy.";
    yield { pointer: `/${key}`, message };
  }
  if (owner === 'provider' && document.afterReading) {
    const message = "Only a Host's policy has this. Move it to the file given as --host-policy.";
    yield { pointer: '/afterReading', message };
  }
  for (const [name, only] of Object.entries(document.afterReading ?? {})) {
    yield* endpointFaults(only, childPointer('/afterReading', name));
  }
  for (const [at, flow] of itemsAt('/flows', document.flows)) {
    if (Object.keys(flow.after).length === 0) {
      const message = 'Name a mark: "data", "untrusted" or both.';
      yield { pointer: `${at}/after`, message };
    }
    yield* endpointFaults(flow.only, `${at}/only`);
    yield* durationFaults(flow.for, `${at}/for`, 1000, LONGEST_MARK_MS);
  }
  const { freshness } = document.workload ?? {};
  yield* durationFaults(freshness, '/workload/freshness', 0, RISK_TABLE.low.freshness);
  for (const { terms, at } of entriesOf(document)) yield* termsFaults(terms, at, owner);
  yield* workflowFaults(document);
  for (const { at, settings } of guardSections(document)) {
    for (const [pointer, id] of itemsAt(`${at}/waive`, settings.waive)) {
      if (RULE_IDS.includes(id)) continue;
      const advice = suggest(id, RULE_IDS) || " Use the id that a finding's rule gives.";
      yield { pointer, message: `The scan has no rule ${quote(id)}.${advice}` };
    }
  }
}

function* termsFaults(terms: Terms, at: string, owner: Owner): Faults {
  const { when, unless, ...demands } = terms;
  yield* conditionFaults(when, `${at}/when`);
  yield* conditionFaults(unless, `${at}/unless`);
  if (typeof terms.approval === 'object')
    yield* conditionFaults(terms.approval.by, `${at}/approval/by`);
  // Rules only narrow, so `deny: false` under a condition would be an exception that isn't one.
  if ((when ?? unless) && Object.values(demands).every((term) => term === false)) {
    const advice = 'To refuse calls, add "deny: true". To exempt some, use "unless" on that rule.';
    yield { pointer: at, message: `This rule has a condition and demands nothing. ${advice}` };
  }
  yield* boundsFaults(terms.arguments, `${at}/arguments`);
  yield* durationFaults(terms.lifetime, `${at}/lifetime`, 1000, RISK_TABLE.low.lifetime);
  yield* durationFaults(terms.freshness, `${at}/freshness`, 0, RISK_TABLE.low.freshness);
  for (const [pointer, { calls, effects = {}, per, shared }] of itemsAt(
    `${at}/budget`,
    terms.budget,
  )) {
    if (calls === undefined && Object.keys(effects).length === 0) {
      yield { pointer, message: 'This budget limits nothing. Add "calls" or "effects".' };
    }
    if (shared && per === 'lease')
      yield { pointer, message: 'Nobody shares a lease. Give "per" a time, such as 1h.' };
    if (shared && owner === 'host') {
      yield { pointer, message: "A Host's budget is its own. Move this to the provider's policy." };
    }
    if (per !== 'lease') yield* durationFaults(per, `${pointer}/per`, 1, MAX_WINDOW_MS);
  }
  yield* endpointFaults(terms.endpoints, `${at}/endpoints`);
}

function* conditionFaults(condition: Condition | undefined, at: string): Faults {
  if (condition === undefined) return;
  if (Object.keys(condition.arguments ?? condition).length === 0) {
    yield { pointer: at, message: 'This condition is empty. Fill it in or remove it.' };
  }
  yield* boundsFaults(condition.arguments, `${at}/arguments`);
  for (const [pointer, scope] of itemsAt(`${at}/scope`, condition.scope)) {
    if (scope.includes(' ')) yield { pointer, message: 'A scope holds no space. Write a list.' };
  }
  yield* pastedFaults(condition, at);
}

/** A condition that a word processor has touched looks right, never matches, and denies no one. */
function* pastedFaults(value: Json | undefined, at: string): Faults {
  if (isObject(value) || isArray(value)) {
    for (const [key, item] of Object.entries(value))
      yield* pastedFaults(item, childPointer(at, key));
  } else if (typeof value === 'string' && PASTED.test(value)) {
    const message = `${quote(value)} has a curly quote or an invisible character. Type it again.`;
    yield { pointer: at, message };
  }
}

function* boundsFaults(bounds: Terms['arguments'], at: string): Faults {
  for (const [pointer, bound] of Object.entries(bounds ?? {})) {
    const message = pointerFault(pointer) ?? emptinessFault(bound);
    if (message !== undefined) yield { pointer: childPointer(at, pointer), message };
  }
}

function emptinessFault(bound: Bound): string | undefined {
  const { optional, caller, ...tests } = bound;
  const count = Object.keys(tests).length + Number(caller !== undefined);
  if (count === 0) return 'This bound says nothing. Add a test such as "equals" or "max".';
  if (bound.absent && count > 1) return '"absent" leaves nothing to test. Use "optional: true".';
  if (caller !== undefined && bound.equals !== undefined) {
    return '"caller" already says what the value equals. Remove one of the two.';
  }
  // `$subject` is not filled in yet, so a choice can't be tried against its folder.
  const { under, ...fixed } = tests;
  const empty = 'No value is within this bound. Widen it.';
  return boundFault(bound) ?? (areDisjoint(fixed, fixed) ? empty : undefined);
}

function pointerFault(pointer: string): string | undefined {
  if (pointer.length > 1000) return 'This pointer is longer than 1000 characters.';
  if (pointer.startsWith('/')) return undefined;
  const meant = quote(`/${pointer.replaceAll('.', '/')}`);
  return `An argument is named by a JSON Pointer. Did you mean ${meant}?`;
}

function* endpointFaults(endpoints: string[] | undefined, at: string): Faults {
  for (const [pointer, endpoint] of itemsAt(at, endpoints)) {
    try {
      const plain = normaliseEndpoint(endpoint);
      if (plain !== endpoint) yield { pointer, message: `Write this endpoint as ${quote(plain)}.` };
    } catch (error) {
      yield { pointer, message: messageOf(error) };
    }
  }
}

function* workflowFaults({ workflows = {} }: PolicyDocument): Faults {
  for (const [name, { steps, same, within }] of Object.entries(workflows)) {
    const at = childPointer('/workflows', name);
    const repeat = steps.findIndex((tool, index) => steps.indexOf(tool) < index);
    if (repeat >= 0) {
      const message = 'A tool can be only one step of a workflow. Remove this one.';
      yield { pointer: `${at}/steps/${repeat}`, message };
    }
    for (const [pointer, shared] of itemsAt(`${at}/same`, same)) {
      const wild = shared.split('/').includes('*');
      const message = wild ? '"same" takes no *. Name the whole list.' : pointerFault(shared);
      if (message !== undefined) yield { pointer, message };
    }
    yield* durationFaults(within, `${at}/within`, 1, MAX_WINDOW_MS);
  }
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
  const advice = 'Write a whole number and ms, s, m, h or d.';
  yield { pointer, message: `${quote(text)} is not a time ${range}. ${advice}` };
}
