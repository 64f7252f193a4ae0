import { once } from 'node:events';
import { appendFileSync, readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { expect, test, vi } from 'vitest';

import { readAudit } from '../../../gate-runtime/audit/history.js';
import { auditLog, writerProcess } from '../../support/audit.js';
import { scratch } from '../../support/cli.js';
import { lacks } from '../../support/programs.js';

/** Real syncs, watched. `fail` stands in for a disk that loses what it could not write. */
const disk = vi.hoisted(() => ({ sizes: [] as number[], fail: false }));
vi.mock('node:fs', async (original) => {
  const fs = await original<typeof import('node:fs')>();
  const fdatasync = (file: number, done: (error: Error | null) => void) => {
    const { size } = fs.fstatSync(file);
    if (!disk.fail) return fs.fdatasync(file, (error) => (disk.sizes.push(size), done(error)));
    fs.writeSync(file, Buffer.alloc(20), 0, 20, size - 20);
    done(new Error('EIO: i/o error'));
  };
  return { ...fs, fdatasync };
});

test('callers share syncs, and none returns before one that covers its entry', async () => {
  const log = await auditLog();
  const chain = await log.open();
  const [path] = await log.segments();
  disk.sizes.length = 0;
  const call = async (_: unknown, n: number) => {
    chain.append('intent', { call: `c${n}` });
    const { length } = readFileSync(path);
    await chain.sync();
    expect(disk.sizes.at(-1)).toBeGreaterThanOrEqual(length);
  };
  await Promise.all(Array.from({ length: 100 }, call));
  expect(disk.sizes).toHaveLength(2);
  await chain.close();
});

test('a failed sync denies, and what it dropped is written again', async () => {
  const log = await auditLog();
  const chain = await log.open();
  chain.append('intent', { call: 'c' });
  disk.fail = true;
  await expect(chain.sync()).rejects.toThrow(/Can't write the audit log .*EIO/);
  disk.fail = false;
  await chain.close();
  expect(await log.verify()).toMatchObject({ entries: 4, faults: [] });
});

test('entries are signed as time passes, and facts stay facts', async () => {
  const log = await auditLog();
  const chain = await log.open({ checkpointMs: 10 });
  const tool = 'a\n{"seq":9}\u2028\ud800';
  chain.append('intent', { call: 'c', tool, seq: 7, prev: 'x', event: 'checkpoint' });
  expect(() => chain.append('denial', { tool: 'x'.repeat(5e6) })).toThrow('too large');
  await expect.poll(log.verify, { timeout: 30_000 }).toMatchObject({ entries: 4, unsigned: 0 });
  expect(await log.rows({ tool })).toMatchObject([{ seq: 2, outcome: 'running' }]);
  await Promise.all([chain.close(), chain.close()]);
  expect(() => chain.append('intent', {})).toThrow('shutting down');
  expect(readdirSync(join(log.folder, 'open'))).toEqual([]);
});

test('after each kill under load the log verifies and holds every call that ran', async () => {
  const log = await auditLog();
  const load = `
    const caller = async () => {
      for (let n = 0; n < 2000; n += 1) {
        const call = crypto.randomUUID();
        chain.append('intent', { call });
        await chain.sync();
        fs.writeSync(1, call + '\\n');
        await new Promise(setImmediate);
        chain.append('outcome', { call, outcome: 'ok' });
      }
    };
    await Promise.all(Array.from({ length: 8 }, caller));`;
  const ran: string[] = [];
  for (let round = 0; round < 5; round += 1) {
    const options = { env: { ACLE_HOME: log.home.root }, reject: false };
    const gate = execa(process.execPath, writerProcess(load, { segmentBytes: 8000 }), options);
    await once(gate.stdout, 'data');
    setTimeout(() => gate.kill('SIGKILL'), round * 13);
    ran.push(...(await gate).stdout.split('\n'));
    expect((await log.verify()).faults).toEqual([]);
  }
  const calls = await log.rows({ event: 'call' });
  const logged = new Set(calls.map(({ call }) => call));
  expect(ran.filter((call) => !logged.has(call))).toEqual([]);
  const unknown = calls.filter(({ outcome }) => outcome === 'unknown').length;
  expect(unknown).toBeGreaterThan(0);
  await (await log.open()).close();
  expect(await log.verify()).toMatchObject({ unknown, unsigned: 0, faults: [] });
});

test('a torn line is reported and kept aside, and the next chain signs for the rest', async () => {
  const log = await auditLog();
  const crash = writerProcess(`chain.append('intent', { call: 'c' }); process.exit();`);
  await execa(process.execPath, crash, { env: { ACLE_HOME: log.home.root } });
  const [path] = await log.segments();
  appendFileSync(path, '{"seq":3,"pr');
  const before = await log.verify();
  expect(before).toMatchObject({ faults: [], unknown: 1, unsigned: 1 });
  expect(before.notes[0]).toContain(':4: The last line is torn');

  const warn = vi.fn();
  await (await log.open({ log: { warn, info: warn } }, () => Date.now() + 2000)).close();
  expect(warn.mock.calls).toEqual([[expect.stringContaining('torn last line')]]);
  expect(readFileSync(`${path}.torn`, 'utf8')).toBe('{"seq":3,"pr');
  expect(readFileSync(path, 'utf8')).toMatch(/"c","mac":"[\w-]+"}\n$/);
  const after = await log.verify();
  expect(after).toMatchObject({ faults: [], unknown: 1, unsigned: 0 });
  expect(after.notes[0]).toContain('.jsonl.torn');
  await log.edit((lines) => lines.slice(0, -1));
  expect((await log.verify()).faults[0]).toContain('tail was cut');
});

test('a writer in another container is left alone until it has long been silent', async () => {
  const log = await auditLog();
  const other = await log.open();
  const marker = join(log.folder, 'open', other.id);
  writeFileSync(marker, 'elsewhere 4194305\n');
  const recoveries = async () => {
    await (await log.open()).close();
    const found = [];
    for await (const entry of readAudit(log.home)) if (entry.crashed) found.push(entry.crashed);
    return found;
  };
  expect(await recoveries()).toEqual([]);
  utimesSync(marker, 0, 0);
  expect(await recoveries()).toEqual([other.id]);
  // It was only suspended, and no harm is done.
  other.append('launch', {});
  await other.close();
  expect((await log.verify()).faults).toEqual([]);
});

test.skipIf(lacks('bwrap'))('a full disk denies with that cause, and no longer', async () => {
  const [log, small] = [await auditLog(), scratch()];
  const body = `
    const filler = '${small}/filler';
    try { fs.writeFileSync(filler, Buffer.alloc(2 ** 20)); } catch {}
    const denials = [];
    for (let n = 0; n < 40; n += 1) {
      try { chain.append('launch', { pad: 'x'.repeat(300) }); } catch (e) { denials.push(e.message); }
    }
    const failing = chain.isFailing;
    fs.rmSync(filler);
    while (chain.isFailing) await new Promise((resolve) => setTimeout(resolve, 5));
    chain.append('intent', { call: 'after' });
    await chain.close();
    fs.cpSync('${small}/audit', '${log.folder}', { recursive: true });
    console.log(JSON.stringify({ denials, failing }));`;
  const mounts = ['--dev-bind', '/', '/', '--size', `${2 ** 18}`, '--tmpfs', small];
  const keys = ['--bind', join(log.home.root, 'keys'), join(small, 'keys')];
  const writer = [process.execPath, ...writerProcess(body, { checkpointMs: 10 })];
  const env = { ACLE_HOME: small };
  const { stdout } = await execa('bwrap', [...mounts, ...keys, ...writer], { env });
  const { denials, failing } = JSON.parse(stdout);
  expect([failing, denials[0]]).toEqual([true, expect.stringContaining('the disk is full')]);
  expect(await log.verify()).toMatchObject({ faults: [], notes: [] });
  expect(await log.rows({ event: 'launch' })).toHaveLength(40 - denials.length);
  expect(await log.rows({ event: 'call' })).toMatchObject([{ call: 'after' }]);
});
