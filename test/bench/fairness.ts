import { setTimeout as sleep } from 'node:timers/promises';

import { Pool } from 'undici';

import { table } from '../support/table.js';
import type { Bulk } from './bulk-gate.js';
import { message, openSession } from './callers.js';
import { quantile, show } from './figures.js';

const SECONDS = Number(process.env['BENCH_SECONDS'] ?? 15);
const EVERY_MS = 10;
const KINDS = {
  numbers: 'A million numbers such as 1.0',
  quotes: '64 MiB of escaped quotes',
  keys: 'Half a million escaped keys',
  wide: '150,000 arguments, sent back',
  rows: '333,000 rows, sent back',
  nulls: '333,000 rows and a null to leave out',
  result: 'A result of 63 MiB',
  pattern: 'A pattern that never ends',
  light: 'The most that the main thread takes',
  lines: "A server's flood of lines",
};

/** Asks on a schedule, without waiting for answers, so that a stall counts for all that it delays. */
async function paced(ask: () => Promise<unknown>, isDone: () => boolean) {
  const asked: Promise<number>[] = [];
  for (; !isDone(); await sleep(EVERY_MS)) {
    const start = performance.now();
    asked.push(ask().then(() => performance.now() - start));
  }
  return Promise.all(asked);
}

/** One caller's small calls and `/healthz`, while another sends the costliest messages. */
export async function benchFairness(bulk: Bulk) {
  const gate = await bulk.serve(bulk.server());
  const session = await openSession(gate.url, gate.token('honest'));
  const probes = new Pool(new URL(gate.url).origin);
  const call = () => session.call(message('tools/call', { name: 'ping', arguments: {} }));
  const probe = async () => (await probes.request({ path: '/healthz', method: 'GET' })).body.dump();
  async function measure(seconds: number, isEnough = () => true) {
    const [end, latest] = [Date.now() + seconds * 1000, Date.now() + 120_000];
    const isDone = () => (Date.now() > end && isEnough()) || Date.now() > latest;
    const [calls, health] = await Promise.all([paced(call, isDone), paced(probe, isDone)]);
    return { p99: quantile(calls, 0.99), health: Math.max(...health) };
  }
  for (let warmed = 0; warmed < 1000; warmed += 1) await call();
  const only = process.env['BENCH_KINDS']?.split(',');
  const rows = [];
  for (const [kind, what] of Object.entries(KINDS).filter(([it]) => only?.includes(it) ?? true)) {
    const quiet = await measure(SECONDS / 3);
    const { answers, stop } = await gate.greedy(kind, 0, kind);
    const { p99, health } = await measure(SECONDS, () => answers.length >= 2);
    await stop();
    // A message that is refused early would flatter the figures.
    const expected = kind === 'pattern' ? /processor time/ : /^served$/;
    const odd = answers.length === 0 ? 'none' : answers.find((answer) => !expected.test(answer));
    if (odd !== undefined) throw new Error(`${what} got the answer ${odd}`);
    const ratio = p99 / quiet.p99;
    const verdict = ratio < 10 && health < 100 ? 'met' : 'missed';
    rows.push([
      what,
      answers.length,
      show(quiet.p99),
      show(p99),
      show(ratio),
      show(health),
      verdict,
    ]);
    console.error(rows.at(-1)!.join(' | '));
    // What it had sent is still being worked on.
    await sleep(SECONDS * 400);
  }
  await Promise.all([session.close(), probes.destroy()]);
  const head = [
    'The other caller sends',
    'Times',
    'Quiet p99 ms',
    'p99 ms',
    '×',
    'Slowest /healthz ms',
  ];
  return table([...head, 'Verdict'], rows);
}
