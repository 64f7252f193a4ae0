import { cpSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';

import { execa } from 'execa';
import Database from 'libsql';
import { describe, expect, test, vi } from 'vitest';

import { openEmbeddedLedger } from '../../../src/core/ledger/embedded.js';
import { compileBoundary } from '../../../src/core/policy/compile.js';
import { Home } from '../../../src/core/storage/home.js';
import { ROOT, scratch } from '../../support/cli.js';
import { caller, callOf, DESK, outcome, policyOf, PolicyPath } from '../../support/policy.js';
import { ledgerContract } from './contract.js';

describe('the contract', async () => {
  const home = await Home.open(scratch());
  ledgerContract((clock) => openEmbeddedLedger(home, clock));
});

async function gateOf(body: string, home: Home, clock = Date.now, capacity?: number) {
  const policies = { provider: await policyOf(body), host: await policyOf('', 'host') };
  return new PolicyPath(DESK, policies, await openEmbeddedLedger(home, clock, capacity), clock);
}

test('processes that race for a new ledger share one budget', async () => {
  const policy = await policyOf('tools: { read: { budget: { calls: 25, per: 1h } } }');
  const boundary = compileBoundary(policy, DESK, callOf('read'));
  const built = (path: string) => pathToFileURL(join(ROOT, 'dist/src/core', path)).href;
  const script = `
    const { Home } = await import('${built('storage/home.js')}');
    const { openEmbeddedLedger } = await import('${built('ledger/embedded.js')}');
    const ledger = await openEmbeddedLedger(await Home.open(), Date.now);
    const claim = { server: 's', principal: 'p', call: 'c', boundary: ${JSON.stringify(boundary)} };
    for (let n = 0; n < 20; n += 1) {
      console.log(await ledger.consume(claim).then(() => 'ok', (error) => error.code));
    }`;
  const options = { env: { ACLE_HOME: scratch() }, lines: true } as const;
  const start = () => execa(process.execPath, ['--input-type=module', '-e', script], options);
  const codes = (await Promise.all([1, 2, 3, 4].map(start))).flatMap(({ stdout }) => stdout);
  expect(codes.sort()).toEqual([...Array(55).fill('budget_exhausted'), ...Array(25).fill('ok')]);
});

test('a call with no budget or step writes nothing', async () => {
  const home = await Home.open(scratch());
  const gate = await gateOf('workflows: { w: { steps: [validate, update] } }', home);
  const { ledger, policies } = gate;
  const written = () => statSync(join(home.root, 'ledger/ledger.db-wal')).size;
  const empty = written();
  await gate.call(callOf('validate', { id: 'T-1' }));
  await ledger.notePolicy(DESK.name, 'provider', policies.provider.ref);
  const before = written();
  await gate.call(callOf('read', { path: '/a' }));
  await gate.call(callOf('retitle', { id: 'T-2' }));
  await gate.call(callOf('purge', {}, caller('bo')));
  await ledger.useProof('p', Date.now() + 1000);
  await ledger.notePolicy(DESK.name, 'provider', policies.provider.ref);
  expect([before > empty, written()]).toEqual([true, before]);
});

test('when full it refuses, and forgets only what has expired', async () => {
  let now = 1_000_000;
  const gate = await gateOf('', await Home.open(scratch()), () => now, 1);
  const { ledger } = gate;
  await ledger.useProof('a', now + 60_000);
  await gate.call(callOf('purge'));
  expect(await outcome(() => ledger.useProof('b', now + 60_000))).toBe('limit_exceeded');
  expect(await outcome(() => gate.call(callOf('purge')))).toBe('limit_exceeded');
  expect(await ledger.useProof('a', now + 60_000)).toBe(false);
  now += 61_000;
  await gate.call(callOf('purge'));
  expect(await ledger.useProof('b', now + 60_000)).toBe(true);
  // A clock that is set back doesn't bring the forgotten proof to life.
  now -= 61_000;
  await expect(ledger.useProof('a', now + 60_000)).rejects.toThrow(/clock was set back/);
});

test('editing a limit keeps what was spent', async () => {
  const home = await Home.open(scratch());
  const call = async (calls: number) => {
    const gate = await gateOf(`tools: { read: { budget: { calls: ${calls}, per: 1h } } }`, home);
    return outcome(() => gate.call(callOf('read')));
  };
  expect([await call(1), await call(2), await call(2)]).toEqual(['ok', 'ok', 'budget_exhausted']);
});

describe('on a bad day', () => {
  const spending = async () => {
    const policy = await policyOf('tools: { read: { budget: { calls: 25, per: 1h } } }');
    const boundary = compileBoundary(policy, DESK, callOf('read'));
    return { server: 's', principal: 'p', call: 'c', boundary };
  };

  test("another's lock delays only the call that spends, which uses its lease once", async () => {
    const home = await Home.open(scratch());
    const [ledger, claim] = [await openEmbeddedLedger(home, Date.now), await spending()];
    const other = new Database(join(home.root, 'ledger', 'ledger.db'));
    other.exec('BEGIN IMMEDIATE');
    const lease = { id: 'l', expiresAt: Date.now() + 60_000, after: [] };
    const leased = { ...claim, boundary: { ...claim.boundary, calls: 1 }, lease };
    const waiting = ledger.consume(leased);
    await expect(ledger.consume(leased)).rejects.toMatchObject({ code: 'lease_spent' });
    await ledger.consume({ ...claim, boundary: { ...claim.boundary, charges: [] } });
    await sleep(50);
    other.exec('COMMIT');
    await waiting;
    await ledger.close();
  });

  test('a lock that lasts is named, and fails the readiness check until it is gone', async () => {
    const home = await Home.open(scratch());
    const [ledger, claim] = [await openEmbeddedLedger(home, Date.now), await spending()];
    const other = new Database(join(home.root, 'ledger', 'ledger.db'));
    other.exec('BEGIN IMMEDIATE');
    const waiting = ledger.consume(claim);
    const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 60_000);
    const locked = { code: 'unreachable', message: expect.stringContaining('holds its lock') };
    await expect(waiting.finally(() => clock.mockRestore())).rejects.toMatchObject(locked);
    await expect(ledger.check()).rejects.toMatchObject(locked);
    other.exec('COMMIT');
    await ledger.check();
    await ledger.close();
  });

  test.each([truncateSync, rmSync])('a ledger that was lost is not made anew', async (lose) => {
    const [first, home] = [await Home.open(scratch()), await Home.open(scratch())];
    await (await openEmbeddedLedger(first, Date.now)).close();
    // A copy, since libsql holds a file until its statements are collected.
    cpSync(first.root, home.root, { recursive: true });
    const path = join(home.root, 'ledger', 'ledger.db');
    lose(path);
    for (const suffix of ['-wal', '-shm']) rmSync(path + suffix, { force: true });
    await expect(openEmbeddedLedger(home, Date.now)).rejects.toThrow(/emptied or removed/);
    await expect(openEmbeddedLedger(home, Date.now)).rejects.toThrow(/emptied or removed/);
    rmSync(`${path}.made`);
    await (await openEmbeddedLedger(home, Date.now)).close();
  });

  test('a clock that is set back revives no proof, and is named if it denies new ones', async () => {
    const start = Date.now();
    let now = start;
    const ledger = await openEmbeddedLedger(await Home.open(scratch()), () => now, 500);
    const useThenGoBack = async (...ids: string[]) => {
      for (const id of ids) await ledger.useProof(id, (now += 100_000) + 60_000);
      now = start;
    };
    await useThenGoBack('a', 'b', 'c');
    expect(await ledger.useProof('new', now + 60_000)).toBe(true);
    expect(await ledger.useProof('a', start + 160_000)).toBe(false);
    await useThenGoBack(...'defghijklmnopqrstuvwxyz');
    await expect(ledger.useProof('newer', now + 60_000)).rejects.toThrow(/clock was set back/);
    await expect(ledger.check()).rejects.toThrow(/clock was set back/);
    await ledger.close();
  });
});
