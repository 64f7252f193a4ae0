import { copyFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, onTestFinished, test } from 'vitest';

import { openLedger } from '../../gate-runtime/process/ledger.js';
import { Marks } from '../../src/core/flows/marks.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import { loadPolicy } from '../../src/core/policy/load.js';
import { Home } from '../../src/core/storage/home.js';
import { scratch } from '../support/cli.js';
import { callOf, DESK, outcome, policyOf, PolicyPath } from '../support/policy.js';
import { lacks } from '../support/programs.js';
import { redisServer } from '../support/redis.js';
import { vector, vectorJson } from '../support/vectors.js';

/** When the samples were saved. */
const clock = () => 1_800_000_000_000;

async function open(sample?: string, url?: string) {
  const home = await Home.open(scratch());
  if (sample) copyFileSync(vector(sample), join(await home.folder('ledger'), 'ledger.db'));
  const ledger = await openLedger(home, url, clock);
  onTestFinished(() => ledger.close());
  return ledger;
}

async function expectState(ledger: Ledger) {
  const provider = await loadPolicy(vector('policy/format-1.yaml'), 'provider', DESK);
  const gate = new PolicyPath(DESK, { provider, host: await policyOf('', 'host') }, ledger, clock);
  const [validate, update] = ['validate', 'update'].map((tool) =>
    callOf(tool, { id: 'T-1', amount: 1 }),
  );
  // It was saved after three of the four updates allowed, and a validation for the fourth.
  await gate.call(update);
  await gate.call(validate);
  expect(await outcome(() => gate.call(update))).toBe('budget_exhausted');
  const lease = { id: 'l', subject: 'bo', workload: 'w', instance: 'i', issuedAt: 0 };
  expect(await ledger.revocationOf(DESK.name, lease)).toEqual({ subject: 'bo' });
  const older = { ...provider.ref, version: 2 };
  expect(await outcome(() => ledger.notePolicy(DESK.name, 'provider', older))).toBe(
    'policy_downgrade',
  );
  const reset = { owner: 'provider', id: 'desk', from: 4, to: 3, by: 'operator', at: clock() };
  expect(await ledger.policyResets(DESK.name)).toEqual([{ ...reset, reason: 'A sample.' }]);
}

async function expectNotices({ approvals, replicas }: Ledger) {
  const waiting = { id: 'a', expiresAt: clock() + 120_000, question: { tool: 'update' } };
  expect(await approvals.pending(DESK.name)).toEqual([waiting]);
  expect(await replicas.list()).toEqual([{ id: 'r', url: 'https://replica.test:8444' }]);
}

test('a ledger of format 2 holds its state', async () => {
  await expectState(await open('ledger/format-2.db'));
});

test('a ledger of format 3 holds marks too', async () => {
  const ledger = await open('ledger/format-3.db');
  await expectState(ledger);
  expect((await Marks.of(ledger, '["named","nightly"]')).all).toEqual([
    { label: 'data:pii', server: DESK.name, by: 'read', at: clock() },
  ]);
});

describe.skipIf(lacks('redis-server'))("Redis's keys", () => {
  async function restored() {
    const redis = await redisServer();
    onTestFinished(() => redis.stop());
    for (const [name, ...args] of vectorJson('ledger/redis-1.json'))
      await redis.command(name, ...args);
    // As if only acle had been replaced. Data on another Redis process counts as lost.
    const [, node] = /run_id:(\w+)/.exec(await redis.command('INFO', 'server'));
    await redis.command('HSET', '{acle}:epoch', 'node', node);
    return { ...redis, url: `${redis.url}?timeout=30000` };
  }

  test('of format 1 hold the same', async () => {
    const ledger = await open(undefined, (await restored()).url);
    await expectState(ledger);
    await expectNotices(ledger);
    const use = (proof: string) => ledger.useProof(proof, clock() + 60_000);
    expect([await use('p'), await use('q')]).toEqual([false, true]);
  });

  test('of format 1 give their spends to a home that leaves the fleet', async () => {
    const home = await Home.open(scratch());
    await (await openLedger(home, (await restored()).url, clock)).close();
    const ledger = await openLedger(home, undefined, clock);
    onTestFinished(() => ledger.close());
    const provider = await loadPolicy(vector('policy/format-1.yaml'), 'provider', DESK);
    const policies = { provider, host: await policyOf('', 'host') };
    // A workflow run stays behind, so the validation is made again.
    await new PolicyPath(DESK, policies, ledger, clock).call(
      callOf('validate', { id: 'T-1', amount: 1 }),
    );
    await expectState(ledger);
  });

  test('of a newer format are left alone, also by a replica that joined before', async () => {
    const redis = await restored();
    const running = await open(undefined, redis.url);
    await redis.command('HSET', '{acle}:epoch', 'format', 2);
    const dump = () =>
      Promise.all(['epoch', 'standing'].map((key) => redis.command('HGETALL', `{acle}:${key}`)));
    const before = await dump();
    await expect(running.revoke(DESK.name, { subject: 'cy' })).rejects.toThrow('newer acle');
    await expect(open(undefined, redis.url)).rejects.toThrow('newer acle');
    expect(await dump()).toEqual(before);
  });
});
