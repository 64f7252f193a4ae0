import { posix } from 'node:path';

import { AcleError } from '../errors/errors.js';
import { digestJson } from '../json/digest.js';
import { canonicalJson, isArray, type Json } from '../json/json.js';
import type { Boundary, Step } from '../policy/boundary.js';
import { formatDuration } from '../policy/duration.js';
import { printable, quote } from '../text/text.js';
import type { Claim } from './ledger.js';

export const NO_STEPS = digestJson([]);

/** How far one principal has come in one workflow on one object. */
export interface Run {
  readonly principal: string;
  /** The last step that was admitted, and its call. */
  readonly index: number;
  readonly call: string;
  readonly state: 'running' | 'succeeded' | 'failed' | 'interrupted';
  readonly same: string;
  /** A digest of every step so far. */
  readonly chain: string;
  /** See {@link targetsOf}. */
  readonly targets: readonly string[];
  readonly expiresAt: number;
}

/** Tells a run from the principal's others. */
export function runKey(step: Step): string {
  return `${step.workflow}:${digestJson({ object: step.object })}`;
}

/**
 * The digest of the steps that came before this one.
 *
 * @throws `out_of_order` unless the step may follow the run as it stands
 */
export function checkStep(step: Step, run: Run | undefined, now: number): string {
  if (step.index === 0) return NO_STEPS;
  const previous = quote(step.steps[step.index - 1] ?? '');
  if (run === undefined || run.expiresAt <= now || run.index < step.index - 1) {
    const where = step.object === undefined ? '' : ' on this object';
    const within = formatDuration(step.withinMs);
    throw outOfOrder(step, `${previous} has not succeeded${where} in the last ${within}`);
  }
  if (run.index >= step.index) throw outOfOrder(step, `it has already followed ${previous}`);
  if (run.state === 'running') throw outOfOrder(step, `${previous} has not finished`);
  if (run.state === 'failed') throw outOfOrder(step, `${previous} failed`);
  if (run.state === 'interrupted') {
    throw outOfOrder(step, `another call may have changed the object since ${previous}`);
  }
  if (run.same !== step.same) {
    throw outOfOrder(step, `the arguments that it must share with ${previous} differ`);
  }
  return run.chain;
}

/**
 * The run once one of the claim's steps is admitted.
 *
 * @throws `out_of_order`
 */
export function takeStep(claim: Claim, step: Step, run: Run | undefined, now: number): Run {
  const { boundary, lease } = claim;
  const before = checkStep(step, run, now);
  if (lease?.after[boundary.steps.indexOf(step)] !== before) {
    throw outOfOrder(step, 'its lease was not issued for this run of the workflow');
  }
  return runAfter(claim, step, before, now);
}

/** What {@link takeStep} gives if the steps so far have the digest `before`. It checks nothing. */
export function runAfter(claim: Claim, step: Step, before: string, now: number): Run {
  const { principal, call, boundary } = claim;
  return {
    principal,
    index: step.index,
    call,
    state: 'running',
    same: step.same,
    chain: digestJson([before, boundary.tool, boundary.exact ?? null, call]),
    targets: targetsOf(step.object),
    expiresAt: now + step.withinMs,
  };
}

/** The run once a call has ended, or nothing if the run no longer waits on that call. */
export function endStep(
  run: Run | undefined,
  ended: { call: string; step: Step; succeeded: boolean },
  now: number,
): Run | undefined {
  if (run?.call !== ended.call || run.state !== 'running') return undefined;
  const state = ended.succeeded ? 'succeeded' : 'failed';
  return { ...run, state, expiresAt: now + ended.step.withinMs };
}

/** Whether a later step could still follow, so that a change matters to the run. */
export function isOpen({ state }: Run, { index, steps }: Step): boolean {
  return index < steps.length - 1 && (state === 'running' || state === 'succeeded');
}

/**
 * Whether a call that changes something is a step injected into a run. Where either side names no
 * object, only the run's own principal interrupts it; otherwise any write would stop everyone.
 */
export function interrupts(claim: Claim, targets: readonly string[], run: Run): boolean {
  if (run.call === claim.call) return false;
  if (leavesObjectOut(claim.boundary)) return true;
  if (targets.length === 0 || run.targets.length === 0) return run.principal === claim.principal;
  return targets.some((target) => run.targets.includes(target));
}

/**
 * Digests of the things that an object names, none if it names nothing. Spellings that a server
 * may take for the same thing (`17` and `"17"`, `/a/./B` and `/a/b`) get the same digest.
 */
export function targetsOf(object: Json | undefined): string[] {
  if (object === undefined || object === null) return [];
  if (isArray(object)) return [...new Set(object.flatMap(targetsOf))];
  const text = typeof object === 'string' ? object : canonicalJson(object);
  const plain = posix.normalize(`${text.normalize('NFKC').trim().toLowerCase()}/`);
  return [digestJson(plain).slice(-32)];
}

/** A tool that acts on an object, called with none, may act on all of them. */
export function leavesObjectOut({ object }: Boundary): boolean {
  return object !== undefined && (object.value ?? null) === null;
}

function outOfOrder({ steps, index, rule }: Step, cause: string): AcleError {
  const [tool, first] = [quote(steps[index] ?? ''), quote(steps[0] ?? '')];
  const message = `${tool} can't run now: ${cause}. Rule: ${printable(rule)}. Start from ${first}.`;
  return new AcleError('out_of_order', message, { rule });
}
