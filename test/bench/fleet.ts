import { setTimeout as sleep } from 'node:timers/promises';

import { Deployment, policy } from '../support/deployment.js';
import { type Fleet, startFleet } from '../support/fleet.js';
import { table } from '../support/table.js';
import { fleetTrial } from '../support/trials.js';

const IDLE_SECONDS = 5;

async function withFleet<T>(
  size: number,
  budget: number,
  use: (at: Deployment, fleet: Fleet) => Promise<T>,
) {
  const at = await Deployment.open();
  try {
    const tools = { deploy: { budget: { calls: budget, per: '1h' } } };
    const fleet = await startFleet(at, size, [
      { policy: at.write('policy.yaml', policy(1, { tools })) },
    ]);
    return await use(at, fleet).finally(() => fleet.close());
  } finally {
    await at.close();
  }
}

/** Every operation of the ledger is one script. Redis itself counts those that run during `work`. */
async function scriptsDuring({ redis }: Fleet, work: () => Promise<unknown>) {
  await redis.command('CONFIG', 'RESETSTAT');
  const start = performance.now();
  await work();
  const stats = String(await redis.command('INFO', 'commandstats'));
  const scripts = Number(/cmdstat_evalsha:calls=(\d+)/.exec(stats)?.[1]);
  return { scripts, seconds: (performance.now() - start) / 1000 };
}

/** Ledger operations for a high-risk call with a budget, its lease included, by size of fleet. */
export async function benchLedgerOperations(sizes = [1, 2, 3, 5], calls = 400) {
  const rows = [];
  for (const replicas of sizes) {
    const row = await withFleet(replicas, 1e6, async (at, fleet) => {
      const client = await at.client(fleet.url);
      const load = async (count: number) => {
        for (let n = 0; n < count; n += 1) {
          const { code } = await client.call('deploy', { job: String(n) });
          if (code !== 'ok') throw new Error(`A call failed with ${code}.`);
        }
      };
      await load(4 * replicas);
      const idle = await scriptsDuring(fleet, () => sleep(IDLE_SECONDS * 1000));
      const busy = await scriptsDuring(fleet, () => load(calls));
      const upkeep = idle.scripts / idle.seconds;
      const perCall = (busy.scripts - upkeep * busy.seconds) / calls;
      return [perCall.toFixed(2), upkeep.toFixed(1)];
    });
    rows.push([replicas, ...row]);
  }
  return table(['Replicas', 'Operations a call', 'Operations a second when idle'], rows);
}

/**
 * The budget is set so that it runs out after the gate is killed and before Redis is emptied.
 *
 * @throws if a lease ran twice, the budget was overspent, or a receipt or an entry is missing
 */
export function benchFaults(calls = 10_000) {
  const budget = calls / 20;
  return withFleet(3, budget, async (at, fleet) => {
    const found = { budget, ...(await fleetTrial(at, fleet, calls)) };
    const { ranTwice, unreceipted, ranUnlogged, acknowledgedUnlogged, faults } = found;
    const wrong = ranTwice + unreceipted + ranUnlogged + acknowledgedUnlogged + faults.length;
    if (wrong > 0 || found.deploys > budget || found.acknowledged < calls) {
      throw new Error(JSON.stringify(found));
    }
    const { codes, ...counts } = { ...found, faults: faults.length };
    return table(['Count', 'Found'], [...Object.entries(counts), ...Object.entries(codes)]);
  });
}
