// What confinement and per-call isolation cost: npx tsx test/bench/launch.ts [PAIRS]
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

import { execa } from 'execa';

import { EgressGuard } from '../../gate-runtime/guards/egress/guard.js';
import { launchWorkload } from '../../gate-runtime/sandbox/launch.js';
import type { Launch } from '../../gate-runtime/sandbox/options.js';
import { draftWorkload } from '../../gate-runtime/workload/prepare.js';
import { silentLog as log } from '../../src/core/errors/log.js';
import { PACKAGE_ROOT } from '../../src/core/platform/package.js';
import { Home } from '../../src/core/storage/home.js';
import { gateProcess } from '../support/gate-process.js';
import { table } from '../support/table.js';
import { median, show } from './figures.js';

const SERVER = join(PACKAGE_ROOT, 'node_modules', '.bin', 'mcp-server-filesystem');
const BIN = fileURLToPath(new URL('../../bin/run.js', import.meta.url));
/** Long enough for the pool to be warm again, and for its launch to have left the processors. */
const REFILL_MS = 2000;
const clientInfo = { name: 'bench', version: '1' };
const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo };
const INITIALIZE = `${JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params })}\n`;

async function timeLaunch(launch: Omit<Launch, 'egress'>) {
  const routing = { resolve: new Map<string, string>() };
  const onAttempt = () => undefined;
  const egress = new EgressGuard({
    always: [],
    blocked: [],
    mode: 'enforce',
    routing,
    onAttempt,
    log,
  });
  const start = performance.now();
  const server = await launchWorkload({ ...launch, egress });
  server.stdin.write(INITIALIZE);
  const how = await Promise.race([once(server.stdout, 'data'), server.ended]);
  const ms = performance.now() - start;
  if (typeof how === 'string') throw new Error(`The server ${how}.`);
  await server.stop();
  return { ms, confinement: server.confinement };
}

/**
 * Milliseconds from the launch of server-filesystem, whose private copy is ready, to its answer to
 * `initialize`. Confined and unconfined launches alternate, and the first pair is left out.
 */
async function measureLaunch(pairs = 15) {
  const cwd = realpathSync(mkdtempSync(join(tmpdir(), 'acle-bench-')));
  try {
    const [home, data] = [await Home.open(join(cwd, 'home')), join(cwd, 'data')];
    mkdirSync(data);
    const { workload } = await draftWorkload(
      [SERVER, data],
      { home, cwd, env: process.env, log },
      [],
    );
    const launch = { workload, reads: [], writes: [data], env: {}, loaded: [], home, log };
    const timed = [];
    for (let pair = 0; pair <= pairs; pair += 1) {
      const confined = await timeLaunch({ ...launch, sandbox: 'confined' });
      const unconfined = await timeLaunch({ ...launch, sandbox: 'unconfined' });
      if (pair > 0) timed.push({ confined, unconfined });
    }
    return {
      pairs,
      confinement: timed[0]!.confined.confinement,
      confinedMs: median(timed.map(({ confined }) => confined.ms)),
      unconfinedMs: median(timed.map(({ unconfined }) => unconfined.ms)),
      addedMs: median(timed.map(({ confined, unconfined }) => confined.ms - unconfined.ms)),
    };
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}

/**
 * Milliseconds for the SDK's client to have a call answered by server-filesystem behind
 * `acle gate serve`. A `shared` and a `per-call` gate take turns, each after the same pause.
 */
async function measurePerCall(pairs = 15) {
  const cwd = realpathSync(mkdtempSync(join(tmpdir(), 'acle-bench-')));
  const [home, data] = [join(cwd, 'home'), join(cwd, 'data')];
  const options = { cwd, env: { ACLE_HOME: home }, reject: false } as const;
  const acle = (...args: string[]) => execa(process.execPath, [BIN, ...args], options);
  const gates: Awaited<ReturnType<typeof gateProcess>>[] = [];
  try {
    mkdirSync(data);
    await acle(
      'manifest',
      'init',
      '--name=bench/files',
      '--out=m.json',
      '--write',
      data,
      '--',
      SERVER,
      data,
    );
    await acle('manifest', 'sign', 'm.json');
    for (const isolation of ['shared', 'per-call']) {
      const serve = ['gate', 'serve', '--manifest=m.json', '--isolation', isolation];
      gates.push(await gateProcess(acle(...serve, '--', SERVER, data), home));
    }
    const path = join(data, 'a.txt');
    const high = await timeCalls(gates, pairs, 'write_file', { path, content: 'hi' });
    return { pairs, high, low: await timeCalls(gates, pairs, 'read_text_file', { path }) };
  } finally {
    await Promise.all(gates.map((gate) => gate.stop()));
    rmSync(cwd, { recursive: true, force: true });
  }
}

async function timeCalls(
  gates: Awaited<ReturnType<typeof gateProcess>>[],
  pairs: number,
  tool: string,
  args: object,
) {
  const times = gates.map(() => new Array<number>());
  for (let pair = 0; pair <= pairs; pair += 1) {
    for (const [index, gate] of gates.entries()) {
      await sleep(REFILL_MS);
      const start = performance.now();
      const { message } = await gate.call(tool, args);
      if (message !== undefined) throw new Error(message);
      if (pair > 0) times[index]!.push(performance.now() - start);
    }
  }
  const [shared, perCall] = times as [number[], number[]];
  const addedMs = median(perCall.map((ms, pair) => ms - shared[pair]!));
  return { sharedMs: median(shared), perCallMs: median(perCall), addedMs };
}

export async function benchLaunch() {
  const [launch, { high, low }] = [await measureLaunch(), await measurePerCall()];
  const rows = [
    ['Launch: unconfined, confined', launch.unconfinedMs, launch.confinedMs, launch.addedMs, 300],
    ['High risk: shared, per-call', high.sharedMs, high.perCallMs, high.addedMs, 10],
    ['Low risk: shared, per-call', low.sharedMs, low.perCallMs, low.addedMs, 10],
  ] as const;
  const shown = rows.map(([what, ...ms]) => [what, ...ms.map(show)]);
  return table(['Median ms', 'Without', 'With', 'Added', 'Target'], shown);
}
