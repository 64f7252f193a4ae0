import { type Context, createContext, Script } from 'node:vm';

import { systemCode } from '../../base/errors.js';

const LIMIT_MS = 2000;

/** A schema and a value that together take too long to check. */
export class TooCostly extends Error {
  constructor() {
    super(`checking it against the schema takes more than ${LIMIT_MS} ms`);
  }
}

class NeedsWatchdog extends Error {}

// Checks are synchronous, so only one runs at a time.
let deadline = Infinity;
let isWatched = false;
let runner: { script: Script; context: Context } | undefined;

/**
 * Runs a check, which must have no effects, since it may be started twice.
 *
 * @throws TooCostly
 */
export function withDeadline<T>(check: () => T): T {
  deadline = performance.now() + LIMIT_MS;
  try {
    return check();
  } catch (error) {
    if (error instanceof NeedsWatchdog) return watched(check);
    throw error;
  } finally {
    deadline = Infinity;
    isWatched = false;
  }
}

export function checkDeadline(): undefined {
  if (performance.now() > deadline) throw new TooCostly();
}

/**
 * For a step that can't read the clock, such as a native regular expression. A watchdog is a
 * thread, so only a check that comes to need one is started again with it.
 */
export function requireWatchdog(): void {
  if (!isWatched) throw new NeedsWatchdog();
}

/** `vm` is used for its timeout alone: nothing else can stop a running regular expression. */
function watched<T>(check: () => T): T {
  runner ??= { script: new Script('check()'), context: createContext() };
  runner.context['check'] = check;
  isWatched = true;
  try {
    const timeout = Math.max(1, Math.ceil(deadline - performance.now()));
    return runner.script.runInContext(runner.context, { timeout }) as T;
  } catch (error) {
    // The check's own errors are of this context and have no code; the timeout's has one.
    throw error instanceof Error && systemCode(error) === undefined ? error : new TooCostly();
  } finally {
    runner.context['check'] = undefined;
  }
}
