const LIMIT_MS = 2000;

/** A schema and a value that together take too long to check. */
export class TooCostly extends Error {
  constructor() {
    super(`checking it against the schema takes more than ${LIMIT_MS} ms`);
  }
}

// Checks are synchronous, so only one runs at a time.
let deadline = Infinity;

export function withDeadline<T>(check: () => T): T {
  deadline = performance.now() + LIMIT_MS;
  try {
    return check();
  } finally {
    deadline = Infinity;
  }
}

/**
 * The milliseconds that the running check has left.
 *
 * @throws TooCostly
 */
export function checkDeadline(): number {
  const left = deadline - performance.now();
  if (left <= 0) throw new TooCostly();
  return Math.min(left, LIMIT_MS);
}
