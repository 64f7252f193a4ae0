import * as fs from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';

import { Home } from '../../src/core/storage/home.js';
import { BIN } from '../support/deployment.js';
import { table } from '../support/table.js';
import { write } from './audit.js';
import type { Bulk, BulkGate } from './bulk-gate.js';
import { message, openSession } from './callers.js';
import { show } from './figures.js';

const [MB, ROUNDS] = [2 ** 20, 10];
/** Linear growth gives 10 and quadratic growth 100. */
const MOST = 15;

const USAGE = `data:text/javascript,process.on('exit',()=>console.error(JSON.stringify(process.resourceUsage())))`;

type Cost = { ms: number; mb: number };
type Case = (bulk: Bulk, size: number) => Promise<Cost>;

const calling = (name: string, args: object) => message('tools/call', { name, arguments: args });
const times = <T>(length: number, make: (at: number) => T) =>
  Array.from({ length }, (_, at) => make(at));

/** The time of all its threads on a core, which other work on the machine barely changes. */
function cpuMs(pid: number) {
  const [user, system] = fs
    .readFileSync(`/proc/${pid}/stat`, 'utf8')
    .split(') ')[1]!
    .split(' ')
    .slice(11);
  return 10 * (Number(user) + Number(system));
}
const memoryMb = (pid: number, field: string) =>
  Number(RegExp(`${field}:\\s+(\\d+)`).exec(fs.readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) /
  1024;

/** What some work costs a fresh gate, and how far its memory rises. */
async function costOf(
  gate: BulkGate,
  work: (ask: (request: string) => Promise<void>) => Promise<unknown>,
) {
  const { url, pid } = gate;
  const session = await openSession(url, gate.token('local'));
  await session.call(calling('ping', {}));
  // This starts the peak anew.
  fs.writeFileSync(`/proc/${pid}/clear_refs`, '5');
  const [before, resident] = [cpuMs(pid), memoryMb(pid, 'VmRSS')];
  await work(async (request) => {
    const { answer } = await session.post(request);
    if (!answer.includes('"result"')) throw new Error(`A call failed: ${answer}`);
  });
  const cost = { ms: cpuMs(pid) - before, mb: memoryMb(pid, 'VmHWM') - resident };
  await session.close();
  await gate.stop();
  return cost;
}

const requests =
  (request: (size: number) => string, tools?: (size: number) => number): Case =>
  async (bulk, size) =>
    costOf(await bulk.serve(bulk.server(tools?.(size))), async (ask) => {
      for (let round = 0; round < ROUNDS; round += 1) await ask(request(size));
    });

let version = 0;
const rules: Case = async (bulk, size) => {
  const save = (count: number) => {
    const denials = times(count, (at) => ({ deny: true, when: { subject: `former${at}` } }));
    return bulk.write('policy.yaml', { id: 'growth', version: (version += 1), rules: denials });
  };
  const gate = await bulk.serve({ ...bulk.server(300), policy: save(1) });
  return costOf(gate, async (ask) => {
    save(size);
    await gate.reload();
    await ask(message('tools/list', {}));
    for (let round = 0; round < 100; round += 1) await ask(calling('ping', {}));
  });
};

const sessions: Case = async (bulk, size) => {
  const gate = await bulk.serve({ ...bulk.server(), limits: { sessions: size + 1 } });
  const token = gate.token('local');
  return costOf(gate, async () => {
    for (let opened = 0; opened < size; opened += 1) {
      const session = await openSession(gate.url, token);
      await session.call(calling('ping', {}));
      await session.close();
    }
  });
};

/** All that the gate has used once it is ready. */
const servers: Case = async (bulk, size) => {
  const gate = await bulk.serve({
    servers: Object.fromEntries(times(size, (at) => [`s${at}`, bulk.server()])),
  });
  const cost = { ms: cpuMs(gate.pid), mb: memoryMb(gate.pid, 'VmHWM') };
  await gate.stop();
  return cost;
};

/** A command's whole run, over a log of 100 entries a minute that ends now. */
const reading =
  (...args: string[]): Case =>
  async (bulk, size) => {
    const root = join(bulk.home, '..', `log-${size}`);
    if (!fs.existsSync(root)) {
      // The log reads its clock twice for each entry.
      let now = Date.now() - size * 600;
      await write(await Home.open(root), size, () => (now += 300));
    }
    const run = await execa(process.execPath, ['--import', USAGE, BIN, 'audit', ...args], {
      env: { ACLE_HOME: root },
    });
    if (run.stdout === '') throw new Error(`audit ${args.join(' ')} printed nothing.`);
    const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(run.stderr);
    return { ms: (userCPUTime + systemCPUTime) / 1000, mb: maxRSS / 1024 };
  };

const rows = (count: number) => times(count, (id) => ({ id, name: 'a' }));

/** What grows, its usual size, and its cost at a size. */
const CASES: [string, number, Case][] = [
  ['Bytes in a request', MB, requests((size) => calling('ping', { text: 'a'.repeat(size) }))],
  ['Bytes in a result', MB, requests((bytes) => calling('say', { bytes }))],
  ['Rows held to a schema', 2000, requests((size) => calling('ping', { rows: rows(size) }))],
  ['Stray lines from a server', 1000, requests((lines) => calling('shout', { lines }))],
  [
    'Tools listed',
    400,
    requests(
      () => message('tools/list', {}),
      (size) => size,
    ),
  ],
  ['Rules, over 300 tools', 300, rules],
  ['Sessions', 1000, sessions],
  ['Servers', 3, servers],
  ['Log entries, verified', 100_000, reading('verify')],
  ['Log entries, last hour shown', 100_000, reading('show', '--since', '1h')],
];

/** Time and memory at a usual size, and at ten times that. */
export async function benchGrowth(bulk: Bulk) {
  const lines = [];
  const only = RegExp(process.env['BENCH_KINDS'] ?? '', 'i');
  for (const [what, usual, at] of CASES.filter(([name]) => only.test(name))) {
    const [one, ten] = [await at(bulk, usual), await at(bulk, 10 * usual)];
    // Less than this is lost in the collector's own swings.
    const [time, memory] = [ten.ms / one.ms, ten.mb / Math.max(one.mb, 4)];
    const verdict = Math.max(time, memory) <= MOST ? 'linear' : 'worse than linear';
    const pair = (key: keyof Cost) => `${show(one[key])} → ${show(ten[key])}`;
    lines.push([
      what,
      usual.toLocaleString('en'),
      pair('ms'),
      show(time),
      pair('mb'),
      show(memory),
      verdict,
    ]);
  }
  return table(['What grows', 'Usual', 'CPU ms', '×', 'Peak MB', '×', 'Verdict'], lines);
}
