import { once } from 'node:events';
import { text } from 'node:stream/consumers';

import { table } from '../support/table.js';
import { baselineBin } from './baseline.js';
import { drive, message, openStdio } from './callers.js';
import { median, ratios, spread, type Target, targets } from './figures.js';
import { openStage, type Stage, stop } from './stage.js';

const ROUNDS = 9;
const [WARM_UP, TIMED] = [2000, 300];
const RISKS = ['low', 'medium', 'high'];

type Measure = (stage: Stage, isBaseline: boolean) => Promise<number>;

/** Of acle and all that it starts, as the shell counts it. */
async function invokeCpuMs(stage: Stage) {
  const command = stage.onServer('invoke', 'high', '--args', '{"text":"hello"}');
  const shell = stage.start(['bash', '-c', '"$@" && times', 'bash', ...command], 'ignore');
  const [printed, [status]] = await Promise.all([text(shell.stdout), once(shell, 'exit')]);
  if (status !== 0 || !printed.startsWith('hello')) throw new Error(`invoke printed: ${printed}`);
  const spent = [...printed.matchAll(/(\d+)m([\d.]+)s/g)].slice(-2);
  return spent.reduce((sum, [, minutes, seconds]) => sum + (+minutes * 60 + +seconds) * 1000, 0);
}

async function firstListMs(stage: Stage, isBaseline: boolean) {
  const start = performance.now();
  const { child, ask } = await openStdio(
    stage,
    isBaseline ? stage.onServer('connect') : stage.onServer('connect', '--lazy'),
  );
  const listed = await ask(message('tools/list', {}));
  const ms = performance.now() - start;
  if (!listed.includes('"medium"')) throw new Error(`The list was: ${listed}`);
  await stop(child);
  return ms;
}

/** What a script and an editor pay, beside what they paid with the last release. */
export async function benchRelease(stage: Stage) {
  const baseline = openStage(await baselineBin());
  const [rows, judged] = [new Array<string[]>(), new Array<Target>()];
  async function compare(what: string, limit: number, measure: Measure) {
    const [before, now] = [new Array<number>(), new Array<number>()];
    for (let round = -1; round < ROUNDS; round += 1) {
      const pair = [await measure(baseline, true), await measure(stage, false)];
      // The first round copies the server's code, and fills the code cache.
      if (round >= 0) [before, now].forEach((figures, at) => figures.push(pair[at]));
    }
    rows.push([what, spread(before), spread(now)]);
    judged.push([what, ratios(now, before), '≤', limit]);
  }
  try {
    await compare('CPU time of one high-risk invoke', 0.35, invokeCpuMs);
    await compare('Time to the first list of tools', 0.25, firstListMs);
    const sessions = new Map<Stage, Awaited<ReturnType<typeof openStdio>>>();
    for (const it of [baseline, stage])
      sessions.set(it, await openStdio(it, it.onServer('connect')));
    for (const risk of RISKS) {
      for (const { callerOf } of sessions.values()) await drive(callerOf(risk), WARM_UP, 1);
      await compare(`Median ${risk}-risk call through connect`, 0.5, async (it) =>
        median((await drive(sessions.get(it)!.callerOf(risk), TIMED, 1)).latencies),
      );
    }
  } finally {
    await baseline.close();
  }
  return [table(['Figure', 'Baseline ms', 'Now ms'], rows), targets(judged)].join('\n\n');
}
