import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { mintToken } from '../../src/core/identity/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { PACKAGE_ROOT } from '../../src/core/platform/package.js';
import { Home } from '../../src/core/storage/home.js';
import { table } from '../support/table.js';
import { message, openSession } from './callers.js';
import { show } from './figures.js';
import { stop } from './stage.js';

const BIN = join(PACKAGE_ROOT, 'bin', 'run.js');
const [MB, ROUNDS] = [2 ** 20, 10];
/** Linear growth gives 10 and quadratic growth 100. */
const MOST = 15;

const calling = (name: string, args: object) => message('tools/call', { name, arguments: args });
const rows = (count: number) => Array.from({ length: count }, (_, id) => ({ id, name: 'a' }));

/** What grows, its usual size, and the request at a size. */
const CASES: [string, number, (size: number) => string][] = [
  ['Bytes in a request', MB, (size) => calling('ping', { text: 'a'.repeat(size) })],
  ['Bytes in a result', MB, (bytes) => calling('say', { bytes })],
  ['Rows held to a schema', 2000, (size) => calling('ping', { rows: rows(size) })],
  ['Stray lines from a server', 1000, (lines) => calling('shout', { lines })],
  ['Tools listed', 500, () => message('tools/list', {})],
];

/** The main thread's time on a core, which other work on the machine barely changes. */
const cpuMs = (pid: number) => parseInt(fs.readFileSync(`/proc/${pid}/schedstat`, 'utf8')) / 1e6;
const memoryMb = (pid: number, field: string) =>
  Number(RegExp(`${field}:\\s+(\\d+)`).exec(fs.readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) /
  1024;

/** One request's cost to a fresh gate, and how far its memory rose. */
async function measure(cwd: string, tools: number, request: () => string) {
  const env = { ...process.env, ACLE_HOME: join(cwd, 'home') };
  const [file, server] = [`${tools}.json`, ['--', 'node', 'bulk.mjs', String(tools)]];
  const acle = (...args: string[]) =>
    execFileSync(process.execPath, [BIN, ...args], { cwd, env, stdio: 'pipe' });
  if (!fs.existsSync(join(cwd, file))) {
    acle('manifest', 'init', '--name', `com.example/bulk${tools}`, '--out', file, ...server);
    acle('manifest', 'sign', file);
  }
  const args = [BIN, 'gate', 'serve', '--manifest', file, ...server];
  const gate = spawn(process.execPath, args, { cwd, env, stdio: ['ignore', 'pipe', 'ignore'] });
  try {
    const [line] = await Promise.race([once(gate.stdout, 'data'), once(gate, 'exit')]);
    if (!Buffer.isBuffer(line)) throw new Error('The gate did not start.');
    const [url, pid] = [`${line}`.trim(), gate.pid!];
    const key = await homeKey(await Home.open(env.ACLE_HOME), 'authority');
    const grant = { audience: url, subject: 'local', lifetimeSeconds: 3600 };
    const session = await openSession(url, mintToken(grant, key, Date.now()));
    await session.call(calling('ping', {}));
    // This starts the peak anew.
    fs.writeFileSync(`/proc/${pid}/clear_refs`, '5');
    const [before, resident] = [cpuMs(pid), memoryMb(pid, 'VmRSS')];
    for (let round = 0; round < ROUNDS; round += 1) {
      const { answer } = await session.post(request());
      if (!answer.includes('"result"')) throw new Error(`A call failed: ${answer}`);
    }
    const cost = { ms: (cpuMs(pid) - before) / ROUNDS, mb: memoryMb(pid, 'VmHWM') - resident };
    await session.close();
    return cost;
  } finally {
    await stop(gate);
  }
}

/** The gate's time and memory at a usual size, and at ten times that. */
export async function benchGrowth() {
  const cwd = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'acle-bench-')));
  fs.cpSync(new URL('../support/servers/bulk.mjs', import.meta.url), join(cwd, 'bulk.mjs'));
  const lines = [];
  try {
    for (const [what, usual, request] of CASES) {
      const at = (size: number) =>
        measure(cwd, what === 'Tools listed' ? size : 0, () => request(size));
      const [one, ten] = [await at(usual), await at(10 * usual)];
      // Less than this is lost in the collector's own swings.
      const [time, memory] = [ten.ms / one.ms, ten.mb / Math.max(one.mb, 4)];
      const verdict = Math.max(time, memory) <= MOST ? 'linear' : 'worse than linear';
      const pair = (key: 'ms' | 'mb') => `${show(one[key])} → ${show(ten[key])}`;
      lines.push([what, show(usual), pair('ms'), show(time), pair('mb'), show(memory), verdict]);
    }
  } finally {
    fs.rmSync(cwd, { recursive: true, force: true, maxRetries: 3 });
  }
  return table(['What grows', 'Usual', 'CPU ms', '×', 'Peak MB added', '×', 'Verdict'], lines);
}
