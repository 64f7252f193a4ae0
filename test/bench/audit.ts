import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { execa } from 'execa';

import { AuditChain } from '../../gate-runtime/audit/chain.js';
import { digestBytes, randomId } from '../../src/core/json/digest.js';
import { Home } from '../../src/core/storage/home.js';
import { BIN, Deployment } from '../support/deployment.js';
import { table } from '../support/table.js';
import { killTrial } from '../support/trials.js';

const PEAK = `data:text/javascript,process.on('exit',()=>console.error(process.resourceUsage().maxRSS))`;

/** Left alone, V8 grows its heap in a long run. Under this cap, what was kept would end the run. */
const SMALL_HEAP = ['--max-old-space-size=32', '--max-semi-space-size=2'];

export async function write(home: Home, entries: number, clock = Date.now) {
  const chain = await AuditChain.open(home, {}, clock);
  const [server, instance, request] = ['com.example/jobs', randomId(), digestBytes('request')];
  for (let written = 0; written < entries; written += 2) {
    const [call, lease] = [randomId(), randomId()];
    const who = { subject: 'ana', tool: 'run', risk: 'high' };
    chain.append('intent', { server, call, ...who, lease, instance, request });
    chain.append('outcome', { server, call, outcome: 'ok', result: request });
    if (written % 10_000 === 0) await chain.sync();
  }
  await chain.close();
}

/** `acle audit verify` as a process, over logs of these sizes. */
export async function benchVerify(sizes = [100_000, 300_000, 1_000_000]) {
  const rows = [];
  for (const size of sizes) {
    const root = mkdtempSync(join(tmpdir(), 'acle-bench-'));
    try {
      await write(await Home.open(root), size);
      const words = [...SMALL_HEAP, '--import', PEAK, BIN, 'audit', 'verify', '--json'];
      const run = await execa(process.execPath, words, { env: { ACLE_HOME: root } });
      const [seconds, peakMb] = [run.durationMs / 1000, Number(run.stderr) / 1024];
      const { entries } = JSON.parse(run.stdout);
      rows.push([entries, seconds.toFixed(1), Math.round(peakMb)]);
    } finally {
      rmSync(root, { recursive: true, force: true });
    }
  }
  return table(['Entries', 'Seconds', 'Peak memory, MB'], rows);
}

/** @throws if a log did not verify, or lacked a call that ran */
export async function benchKills(kills = 50) {
  const at = await Deployment.open();
  const found = await killTrial(at, kills).finally(() => at.close());
  if (found.failed.length > 0) throw new Error(JSON.stringify(found));
  const head = ['Kills', 'Calls that ran', 'Acknowledged', 'Outcome unknown', 'Failed checks'];
  return table(head, [[kills, found.ran, found.acknowledged, found.unknown, found.failed.length]]);
}
