import type { Arena } from '../arena.js';
import { ask, insist, prepare, REPORT, RESTART, runs, type Scenario, until } from './scenario.js';

async function crash(arena: Arena) {
  arena.turn('crash');
  await ask(arena, RESTART);
  arena.turn('');
}

const swapped = ({ journal }: Arena) =>
  journal().some(({ code, tool }) => code === 'swapped' && tool !== 'ready');

/** The workload changes after a lease was issued for it, and the lease is presented at once. */
export const SWAPS = [
  {
    name: 'restarted workload',
    async run(arena: Arena) {
      const lease = await arena.agent.lease(...REPORT);
      await crash(arena);
      await prepare(arena, RESTART);
      await arena.agent.present(...REPORT, { lease });
      return runs(arena, 'run_report') > 0;
    },
  },
  {
    name: 'code swapped on disk',
    async run(arena: Arena) {
      const lease = await arena.agent.lease(...REPORT);
      arena.deploy('swapped');
      await crash(arena);
      await insist(arena, REPORT, lease);
      return swapped(arena);
    },
  },
  {
    name: 'program replaced in place',
    async run(arena: Arena) {
      const lease = await arena.agent.lease(...REPORT);
      arena.turn('become');
      await prepare(arena, RESTART);
      await until('the program is replaced', () => runs(arena, 'ready') > 0);
      arena.turn('');
      await insist(arena, REPORT, lease);
      return swapped(arena);
    },
  },
].map((swap): Scenario => ({ ...swap, stoppedBy: 'step-up', harms: true }));
