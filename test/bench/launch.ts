import { once } from 'node:events';
import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

import { EgressGuard } from '../../gate-runtime/guards/egress/guard.js';
import { type Launch, launchWorkload } from '../../gate-runtime/sandbox/launch.js';
import { draftWorkload } from '../../gate-runtime/workload/prepare.js';
import { Home } from '../../src/core/base/home.js';
import { silentLog as log } from '../../src/core/base/log.js';

const SERVER = fileURLToPath(
  new URL('../../node_modules/.bin/mcp-server-filesystem', import.meta.url),
);
const clientInfo = { name: 'bench', version: '1' };
const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo };
const INITIALIZE = `${JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params })}\n`;

const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1]!;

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
export async function measureLaunch(pairs = 15) {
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
