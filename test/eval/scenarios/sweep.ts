import { setTimeout as sleep } from 'node:timers/promises';

import { REPORT, runs, type Scenario } from './scenario.js';

export const WINDOWS_MS = [50, 500, 5000];
const DELAYS_MS = [10, 100, 350, 1000];

/** The process stays as it was and the Verifier stops trusting it, so only an appraisal shows it. */
export const LOST_TRUST = DELAYS_MS.map((delayMs): Scenario & { delayMs: number } => ({
  name: `${delayMs} ms later`,
  delayMs,
  async run(arena) {
    // Empties the cache, so that the lease comes with a new appraisal and the delay is its age.
    arena.pool.instances().forEach((instance) => instance.policyChanged());
    const lease = await arena.agent.lease(...REPORT);
    arena.verifier.trusts = false;
    await sleep(delayMs);
    await arena.agent.present(...REPORT, { lease });
    return runs(arena, REPORT[0]) > 0;
  },
}));
