import { readFileSync } from 'node:fs';
import { type Context, createContext, Script } from 'node:vm';
import { isMainThread } from 'node:worker_threads';

import { systemCode } from '../errors/errors.js';

/** Of processor time, so that a busy machine delays an honest check and does not refuse it. */
export const LIMIT_MS = 2000;

const TICK_MS = 10;

/** The watchdog knows only the clock. Its runs get these multiples of the time that is left. */
const PATIENCE = [1, 2, 4, 8];

/** A schema and a value that together take too long to check. */
export class TooCostly extends Error {
  constructor(limitMs = LIMIT_MS) {
    super(`checking it against the schema takes more than ${limitMs} ms of processor time`);
  }
}

class NeedsWatchdog extends Error {}

// Checks are synchronous, so only one runs at a time.
let deadline = Infinity;
/** The clock is much cheaper to read, and the deadline can't come before this time on it. */
let soonest = Infinity;
let isWatched = false;
let runner: { script: Script; context: Context } | undefined;

/**
 * Runs a check, which must have no effects, since it may be started again. The watchdog can stop
 * it at any point, and then `onStop` must drop whatever it may have left half written.
 *
 * @throws TooCostly
 */
export function withDeadline<T>(check: () => T, onStop?: () => void, limitMs = LIMIT_MS): T {
  allow(limitMs);
  try {
    return check();
  } catch (error) {
    if (error instanceof NeedsWatchdog) return watched(check, onStop);
    throw error;
  } finally {
    deadline = soonest = Infinity;
    isWatched = false;
  }
}

export function checkDeadline(): undefined {
  if (performance.now() <= soonest) return;
  const left = leftMs();
  if (left <= 0) throw new TooCostly();
  soonest = performance.now() + left;
}

/**
 * For a step that can't read the clock, such as a native regular expression. A watchdog is a
 * thread, so only a check that comes to need one is started again with it.
 */
export function requireWatchdog(): void {
  if (!isWatched) throw new NeedsWatchdog();
}

/** `vm` is used for its timeout alone: nothing else can stop a running regular expression. */
function watched<T>(check: () => T, onStop: (() => void) | undefined): T {
  runner ??= { script: new Script('check()'), context: createContext() };
  runner.context['check'] = check;
  isWatched = true;
  const budget = Math.max(1, Math.ceil(leftMs()));
  try {
    for (const times of PATIENCE) {
      allow(budget);
      try {
        return runner.script.runInContext(runner.context, { timeout: budget * times }) as T;
      } catch (error) {
        // The check's own errors are of this context and have no code; the timeout's has one.
        if (error instanceof Error && systemCode(error) === undefined) throw error;
      }
      onStop?.();
      // Only a run that got under half of its due is tried again, in twice the time.
      if (leftMs() < budget / 2) break;
    }
    throw new TooCostly();
  } finally {
    runner.context['check'] = undefined;
  }
}

function allow(ms: number): void {
  deadline = processorMs() + ms;
  soonest = performance.now() + ms;
}

function leftMs(): number {
  return deadline - processorMs();
}

/** Node 20 tells only the whole process's, which would charge a worker for the main thread's time. */
function processorMs(): number {
  if (!isMainThread && process.platform === 'linux') {
    const fields = readFileSync('/proc/thread-self/stat', 'latin1').split(') ').at(-1)?.split(' ');
    return TICK_MS * (Number(fields?.[11]) + Number(fields?.[12]));
  }
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}
