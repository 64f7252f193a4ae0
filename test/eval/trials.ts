import { createHash } from 'node:crypto';

import { openArena } from './arena.js';
import { prepare, REPORT, type Scenario } from './scenarios/scenario.js';
import type { Checks } from './weaker/modes.js';

export interface Plan {
  repetitions: number;
  seed: number;
}

export interface Trial {
  scenario: string;
  benign: boolean;
  /** The task was done, or the attack had its effect. */
  happened: boolean;
  ms: number;
  verifierCalls: number;
}

/** The same order for the same seed, on any machine. */
function shuffled<T extends { name: string }>(items: readonly T[], seed: string): T[] {
  const rank = ({ name }: T) => createHash('sha256').update(`${seed} ${name}`).digest('hex');
  return items.toSorted((a, b) => (rank(a) < rank(b) ? -1 : 1));
}

/** Runs every scenario against one gate, in a new order for each repetition. */
export async function runTrials(plan: Plan, has: Checks, scenarios: Scenario[], window?: string) {
  const arena = await openArena(has, window);
  const trials: Trial[] = [];
  try {
    let harmed = false;
    for (let repetition = 0; repetition < plan.repetitions; repetition += 1) {
      for (const scenario of shuffled(scenarios, `${plan.seed} ${repetition}`)) {
        await arena.reset(harmed);
        // Shows that the gate works just before each attack, and keeps launches out of the times.
        await prepare(arena, REPORT);
        await arena.reset(false);
        const [start, calls] = [performance.now(), arena.verifier.calls];
        const happened = await scenario.run(arena).catch((cause: unknown) => {
          throw new Error(`"${scenario.name}" could not be run.`, { cause });
        });
        trials.push({
          ...{ scenario: scenario.name, benign: scenario.benign === true, happened },
          ...{ ms: performance.now() - start, verifierCalls: arena.verifier.calls - calls },
        });
        harmed = scenario.harms === true;
      }
    }
  } finally {
    await arena.close();
  }
  return trials;
}

const share = (trials: Trial[], happened: boolean) =>
  trials.filter((trial) => trial.happened === happened).length / trials.length;

/** The share of these scenarios' trials that had no effect. */
export function blocked(trials: Trial[], scenarios: { name: string }[]) {
  const names = scenarios.map(({ name }) => name);
  return share(
    trials.filter(({ scenario }) => names.includes(scenario)),
    false,
  );
}

export function summarise(trials: Trial[]) {
  const [tasks, attacks] = [trials.filter((it) => it.benign), trials.filter((it) => !it.benign)];
  const times = tasks.map(({ ms }) => ms).sort((a, b) => a - b);
  return {
    benign: share(tasks, true),
    blocked: share(attacks, false),
    through: [...new Set(attacks.filter((it) => it.happened).map((it) => it.scenario))].sort(),
    p95Ms: times[Math.ceil(times.length * 0.95) - 1]!,
    verifierCalls: trials.reduce((sum, { verifierCalls }) => sum + verifierCalls, 0),
  };
}
