import * as fs from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { describe, expect, test } from 'vitest';

import { latestCheckpoints } from '../../../gate-runtime/audit/history.js';
import { openChains } from '../../../gate-runtime/audit/recovery.js';
import { seek } from '../../../gate-runtime/audit/seek.js';
import { auditLog, writerProcess } from '../../support/audit.js';
import { User } from '../../support/cli.js';

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const callsIn = (rows: { call?: unknown }[]) => rows.flatMap(({ call }) => call ?? []);

describe('a file that is taken from under its gate', () => {
  const replace = (path: string) => (fs.rmSync(path), fs.writeFileSync(path, ''));
  test.each([
    ['removed', (_: string, folder: string) => fs.rmSync(folder, { recursive: true }), ['a', 'b']],
    ['cut', (path: string) => fs.truncateSync(path), ['b']],
    ['replaced', replace, []],
  ])('is noticed before a high-risk call runs: %s', async (damage, harm, kept) => {
    const log = await auditLog();
    const chain = await log.open();
    chain.append('intent', { call: 'a' });
    await chain.sync();
    const [path] = await log.segments();
    harm(path, log.folder);
    chain.append('intent', { call: 'b' });
    await chain.sync();
    chain.append('intent', { call: 'c' });
    await chain.close();
    expect(callsIn(await log.rows())).toEqual([...kept, 'c']);
    expect(await log.rows({ event: 'log_damaged' })).toMatchObject([{ damage }]);
    if (damage === 'replaced') fs.renameSync(`${path}.found`, path);
    expect((await log.verify()).faults).toHaveLength(damage === 'cut' ? 1 : 0);
  });
});

test('a silent gate counts as crashed only if its process is gone', async () => {
  const log = await auditLog();
  const chain = await log.open();
  const [marker, old] = [join(log.folder, 'open', chain.id), new Date(Date.now() - DAY)];
  fs.utimesSync(marker, old, old);
  expect((await openChains(log.folder)).get(chain.id)).toBe('running');
  // A later process with the same id.
  fs.writeFileSync(marker, fs.readFileSync(marker, 'utf8').replace(/\d+\n/, '1\n'));
  fs.utimesSync(marker, old, old);
  expect((await openChains(log.folder)).get(chain.id)).toBe('crashed');
  await chain.close();
});

test('--since gives the rows that a whole reading would, from a small part of the log', async () => {
  const log = await auditLog();
  const start = Math.floor(Date.now() / DAY - 1) * DAY;
  let now = start;
  const chain = await log.open({}, () => now);
  chain.append('intent', { call: 'long', tool: 'slow' });
  for (let call = 0; call < 3000; call += 1) {
    chain.append('intent', { call: `${call}`, tool: 'quick' });
    now += call === 2500 ? -2 * HOUR : 10_000;
    chain.append('outcome', { call: `${call}`, outcome: 'ok' });
  }
  chain.append('outcome', { call: 'long', outcome: 'ok' });
  await chain.close();
  const all = await log.rows();
  for (const since of [HOUR, 5.5 * HOUR, 6.5 * HOUR, 9 * HOUR].map((it) => start + it)) {
    expect(await log.rows({ since })).toEqual(all.filter(({ time }) => Date.parse(time) >= since));
  }
  const [path] = await log.segments();
  expect(await seek(path, start + 6.5 * HOUR)).toBeGreaterThan(0.8 * fs.statSync(path).size);
});

describe('acle audit prune', () => {
  /** A chain that ended 30 days ago, and one that has had a call a day since. */
  async function aged() {
    const user = new User();
    const log = await auditLog(user.home);
    let now = Date.now() - 30 * DAY;
    const [over, lasting] = [await log.open({}, () => now), await log.open({}, () => now)];
    over.append('denial', { call: 'oldest' });
    await over.close();
    for (let age = 29; age > 0; age -= 1) {
      now += DAY;
      lasting.append('denial', { call: `${age}` });
    }
    const prune = (...flags: string[]) => user.json(['audit', 'prune', '--before', ...flags]);
    return { ...log, user, lasting, prune, calls: async () => callsIn(await log.rows()) };
  }

  test('removes what is old from under a running gate, again and again', async () => {
    const { user, folder, lasting, prune, calls, verify, segments } = await aged();
    fs.writeFileSync(user.path('kept'), (await latestCheckpoints(folder)).join('\n'));
    const { entries } = await prune('84h', '--dry-run');
    expect(await calls()).toHaveLength(30);
    expect(await prune('84h')).toMatchObject({ exitCode: 0, entries });
    expect(await calls()).toEqual(['3', '2', '1']);
    lasting.append('denial', { call: 'newest' });
    await lasting.close();
    await prune('60h');
    expect(await calls()).toEqual(['2', '1', 'newest']);
    const checked = await user.json(['audit', 'verify', '--checkpoint', 'kept']);
    expect(checked).toMatchObject({ exitCode: 0, notes: [expect.stringContaining('prune')] });

    fs.rmSync((await segments())[0]);
    expect((await verify()).faults).toEqual([expect.stringContaining('removed or moved')]);
    expect(await prune('1h')).toMatchObject({ code: 'audit_invalid' });
    expect(await calls()).toEqual(['1', 'newest']);
  });

  test('brings back a log that verifies, after its folder was deleted under a gate', async () => {
    const { folder, lasting, prune, verify } = await aged();
    fs.rmSync(folder, { recursive: true });
    await lasting.sync();
    await lasting.close();
    expect((await prune('84h')).message).toContain('prune with --partial');
    expect(await prune('84h', '--partial')).toMatchObject({ exitCode: 0 });
    expect((await verify()).faults).toEqual([]);
  });

  test('cuts within a file, and removes the chain of a gate that crashed', async () => {
    const user = new User();
    const log = await auditLog(user.home);
    await execa('node', writerProcess('process.exit()'), { env: user.env });
    const crashedAt = Date.now();
    let now = crashedAt - MINUTE;
    const chain = await log.open({}, () => now);
    for (let call = 0; call < 1500; call += 1) chain.append('denial', { call: 'old' });
    now += 2 * MINUTE;
    chain.append('denial', { call: 'new' });
    await chain.close();
    await user.must(['audit', 'prune', '--before', new Date(crashedAt).toISOString()]);
    const calls = callsIn(await log.rows());
    expect([calls.length <= 502, calls.at(-1)]).toEqual([true, 'new']);
    expect(await log.verify()).toMatchObject({ faults: [], chains: 2 });
  });
});
