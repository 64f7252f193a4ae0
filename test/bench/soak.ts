import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import { orUndefined } from '../../src/core/errors/errors.js';
import { Home } from '../../src/core/storage/home.js';
import { Agent } from '../support/agent.js';
import { table } from '../support/table.js';
import type { Bulk } from './bulk-gate.js';
import { median, show } from './figures.js';
import { residentMb } from './stage.js';

const MINUTES = Number(process.env['SOAK_MINUTES'] ?? 20);
/** Each honest caller's pause between calls. */
const PAUSE_MS = Number(process.env['SOAK_PAUSE_MS'] ?? 100);
const [RELOAD_MS, KILL_MS] = [11_000, 29_000];
const HONEST = ['ana', 'bo', 'cy'];
/** Low, medium and high risk, under the policy below. */
const TOOLS = ['ping', 'tool_0', 'tool_1'];
/** By how much the last quarter's memory may pass the third's. */
const LEVEL = 1.1;

const proc = (path: string) => orUndefined(() => readFileSync(`/proc/${path}`, 'utf8')) ?? '';

function descendants(pid: number): number[] {
  const threads = orUndefined(() => readdirSync(`/proc/${pid}/task`)) ?? [];
  const children = threads.flatMap((id) => proc(`${pid}/task/${id}/children`).match(/\d+/g) ?? []);
  return children.map(Number).flatMap((child) => [child, ...descendants(child)]);
}

const isServer = (pid: number) => /^[^\0]*node\0[^\0]*bulk\.mjs\0/.test(proc(`${pid}/cmdline`));

/** Honest callers beside a greedy one and a flooding server, through reloads and kills of servers. */
export async function benchSoak(bulk: Bulk) {
  const budget = { calls: 1e7, per: '1m' };
  const tools = { tool_0: { risk: 'medium' }, tool_1: { risk: 'high', budget } };
  const savePolicy = (version: number) => bulk.write('policy.yaml', { id: 'soak', version, tools });
  const gate = await bulk.serve({ ...bulk.server(2), policy: savePolicy(1) });
  const home = await Home.open(bulk.home);
  const agents = await Promise.all(
    HONEST.map((subject) => Agent.open(gate.url, home, { subject, lifetimeSeconds: 86_400 })),
  );
  const greedy = await gate.greedy('large,greetings,unread,greetings,light', 1000);
  const flood = await gate.greedy('lines', 3000, 'flooded');

  const end = Date.now() + MINUTES * 60_000;
  const count = { calls: 0, reloads: 0, kills: 0 };
  const [failures, memory] = [new Array<string>(), new Array<number>()];
  const running = new Set<Promise<unknown>>();
  let held: Promise<void> | undefined;
  async function every(ms: number, work: () => unknown) {
    while ((await sleep(ms), Date.now() < end)) await work();
  }
  async function call(agent: Agent) {
    while (held) await held;
    const tool = TOOLS[(count.calls += 1) % 7] ?? 'ping';
    const calling = agent.call(tool, {});
    running.add(calling);
    const { code, message, result } = await calling.finally(() => running.delete(calling));
    if (JSON.stringify(result ?? '').includes('pong')) return;
    failures.push(`${tool}: ${code}: ${message}`);
    console.error(failures.at(-1));
  }
  /** A call whose own server dies under it must fail, so the honest callers are between calls. */
  async function killServers() {
    await Promise.all(running);
    for (const pid of descendants(gate.pid).filter(isServer)) {
      if (orUndefined(() => process.kill(pid, 'SIGKILL'))) count.kills += 1;
    }
    await sleep(500);
  }
  await Promise.all([
    ...agents.map((agent) => every(PAUSE_MS, () => call(agent))),
    every(RELOAD_MS, () => (savePolicy((count.reloads += 1) + 1), gate.reload())),
    every(KILL_MS, () => (held = killServers().finally(() => (held = undefined)))),
    every(60_000, () =>
      console.error(`${show(median(memory.slice(-60)))} MB, ${count.calls} calls`),
    ),
    every(1000, () => memory.push(residentMb(gate.pid))),
  ]);
  await Promise.all([greedy.stop(), flood.stop(), ...agents.map(({ host }) => host.close())]);
  await gate.stop();

  const { entries } = JSON.parse(bulk.acle('audit', 'verify', '--json'));
  const logged = HONEST.map((subject) =>
    bulk.acle('audit', 'show', '--subject', subject, '--outcome', 'ok'),
  );
  const recorded = logged.join('').split('\n').length - 1;
  const quarter = (at: number) =>
    median(memory.slice((at * memory.length) / 4, ((at + 1) * memory.length) / 4));
  const isLevel = quarter(3) <= LEVEL * quarter(2);
  const report = table(
    ['What', 'Measured'],
    [
      ['Minutes', MINUTES],
      ['Honest calls', count.calls],
      ['Lost or denied', failures.length],
      ['In the audit log', `${recorded}, of ${entries} entries that verify`],
      ['Greedy messages and floods', `${greedy.answers.length} and ${flood.answers.length}`],
      ['Reloads and servers killed', `${count.reloads} and ${count.kills}`],
      ['Median MB in each quarter', [0, 1, 2, 3].map((at) => show(quarter(at))).join(', ')],
      ['Peak MB', show(Math.max(...memory))],
    ],
  );
  if (failures.length > 0 || recorded !== count.calls || count.kills === 0 || !isLevel) {
    throw new Error(`The soak failed.\n${report}\n${[...new Set(failures)].join('\n')}`);
  }
  return report;
}
