import { cpSync } from 'node:fs';
import { join } from 'node:path';

import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';

import { openLedger } from '../../../gate-runtime/process/ledger.js';
import { randomId } from '../../../src/core/json/digest.js';
import type { Ledger } from '../../../src/core/ledger/ledger.js';
import { Home } from '../../../src/core/storage/home.js';
import { scratch } from '../../support/cli.js';
import { caller, callOf, DESK, outcome, policyOf, PolicyPath } from '../../support/policy.js';
import { lacks } from '../../support/programs.js';
import { type RedisServer, redisServer } from '../../support/redis.js';
import { vector } from '../../support/vectors.js';

const provider = await policyOf('tools: { read: { budget: { calls: 6, per: 1h } } }');
const policies = { provider, host: await policyOf('', 'host') };
const start = Date.now();
let now: number;
const clock = () => now;
beforeEach(() => void (now = start));

/** One run of a gate, as far as its ledger goes. */
async function session<T>(
  home: string,
  url: string | undefined,
  work: (ledger: Ledger) => Promise<T>,
) {
  const ledger = await openLedger(await Home.open(home), url, clock);
  return work(ledger).finally(() => ledger.close());
}

/** Tries this many calls, and gives how many the budget allowed. */
const spend =
  (calls: number, subject = 'ana') =>
  async (ledger: Ledger) => {
    const gate = new PolicyPath(DESK, policies, ledger, clock);
    const call = () => gate.call(callOf('read', { path: '/a' }, caller(subject)));
    const outcomes = [];
    for (let n = 0; n < calls; n += 1) outcomes.push(await outcome(call));
    return outcomes.filter((code) => code === 'ok').length;
  };

const useVersion =
  (version: number, owner = 'provider') =>
  (ledger: Ledger) =>
    outcome(() => ledger.notePolicy(DESK.name, owner, { id: 'desk', version }));

describe.skipIf(lacks('redis-server'))('a home that changes its ledger', () => {
  let redis: RedisServer;
  let [home, fleet] = ['', ''];
  beforeAll(async () => void (redis = await redisServer()));
  afterAll(() => redis.stop());
  beforeEach(() => {
    [home, fleet] = [scratch(), `${redis.url}?timeout=30000&name=${randomId()}`];
  });

  test('brings its spends once, however often it starts, and they expire on time', async () => {
    await session(home, undefined, spend(2));
    await Promise.all([1, 2].map(() => session(home, fleet, spend(0))));
    expect(await session(home, fleet, spend(9))).toBe(4);
    expect(await session(home, fleet, spend(9, 'bo'))).toBe(6);
    now += 3_700_000;
    expect(await session(home, fleet, spend(9))).toBe(6);
  });

  test("adds its spends to another home's", async () => {
    for (const each of [home, scratch()]) {
      await session(each, undefined, spend(2));
      await session(each, fleet, spend(0));
    }
    expect(await session(scratch(), fleet, spend(9))).toBe(2);
  });

  test("counts each spend once on the way there and back, and other replicas' too", async () => {
    await session(home, undefined, spend(1));
    await session(scratch(), fleet, spend(1));
    await session(home, fleet, spend(1));
    await session(home, undefined, spend(1));
    await session(home, fleet, spend(1));
    expect(await session(home, undefined, spend(9))).toBe(1);
    expect(await session(home, fleet, spend(9))).toBe(0);
  });

  describe.each(['to a fleet', 'back from one'])('on the way %s', (way) => {
    const ends = () => (way === 'to a fleet' ? [undefined, fleet] : [fleet, undefined]);
    const reset = {
      owner: 'provider',
      id: 'desk',
      to: 3,
      by: 'operator',
      reason: 'A bad one.',
    } as const;

    test('keeps revocations, policy versions and the record of resets', async () => {
      const [from, to] = ends();
      const recorded = await session(home, from, async (ledger) => {
        await ledger.revoke(DESK.name, { subject: 'bo' });
        await useVersion(2, caller('ana').id)(ledger);
        await useVersion(5)(ledger);
        return ledger.resetPolicy(DESK.name, reset);
      });
      for (const url of [to, from, to]) {
        await session(home, url, async (ledger) => {
          const lease = { id: 'l', subject: 'bo', workload: 'w', instance: 'i', issuedAt: now };
          expect(await ledger.revocationOf(DESK.name, lease)).toEqual({ subject: 'bo' });
          expect(await useVersion(1, caller('ana').id)(ledger)).toBe('policy_downgrade');
          expect(await useVersion(2)(ledger)).toBe('policy_downgrade');
          expect(await useVersion(3)(ledger)).toBe('ok');
          expect(await ledger.policyResets(DESK.name)).toEqual([recorded]);
        });
      }
    });

    test('does not undo a later reset', async () => {
      const [from, to] = ends();
      await session(home, from, useVersion(5));
      await session(home, to, (ledger) => ledger.resetPolicy(DESK.name, reset));
      await session(home, from, spend(0));
      expect(await session(home, to, useVersion(3))).toBe('ok');
    });
  });
});

test("a replica's copy of format 2 holds the fleet's spends, less what its home gave", async () => {
  const home = scratch();
  cpSync(vector('ledger/fleet-2.db'), join(home, 'ledger', 'fleet-acle.db'));
  // It was saved at this time, under version 3. Its home had brought one call, and then made two.
  now = 1_800_000_000_000;
  expect(await session(home, undefined, spend(9))).toBe(4);
  expect(await session(home, undefined, useVersion(2))).toBe('policy_downgrade');
});
