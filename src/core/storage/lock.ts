import { reasonOf } from '../config/user-file.js';
import { AcleError, systemCode } from '../errors/errors.js';

/** A holder renews its lock while it lives, so this is how long a killed one delays the rest. */
const STALE_MS = 10_000;
const WAIT_MS = 60_000;

/** Runs `work` while no other process holds the lock on `path`, which need not exist. */
export async function withLock<T>(path: string, work: () => Promise<T>): Promise<T> {
  const release = await acquire(path);
  try {
    return await work();
  } finally {
    await release().catch(() => undefined);
  }
}

async function acquire(path: string): Promise<() => Promise<void>> {
  const { lock } = await import('proper-lockfile');
  // The default for a lock that was lost, as after a suspend, is to end the process.
  const options = { realpath: false, stale: STALE_MS, onCompromised: () => undefined };
  const deadline = performance.now() + WAIT_MS;
  for (;;) {
    try {
      return await lock(path, options);
    } catch (error) {
      if (systemCode(error) !== 'ELOCKED') {
        const cause = `Can't lock ${path}: ${reasonOf(error)}.`;
        throw new AcleError(
          'input_unreadable',
          `${cause} Fix that and try again.`,
          {},
          { cause: error },
        );
      }
    }
    if (performance.now() > deadline) {
      throw new AcleError('timeout', `Another acle process keeps ${path} locked. Try again.`);
    }
    await new Promise((resolve) => setTimeout(resolve, 10 + Math.random() * 30));
  }
}
