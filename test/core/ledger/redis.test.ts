import { cpSync } from 'node:fs';
import { join } from 'node:path';

import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';

import { openLedger } from '../../../gate-runtime/process/ledger.js';
import { parseAddress } from '../../../src/core/ledger/redis/address.js';
import { Home } from '../../../src/core/storage/home.js';
import { ROOT, scratch } from '../../support/cli.js';
import { until } from '../../support/deployment.js';
import { lacks } from '../../support/programs.js';
import { type RedisServer, redisServer } from '../../support/redis.js';
import { ledgerContract } from './contract.js';

describe.skipIf(lacks('redis-server'))('the contract', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await redisServer();
  });
  afterAll(() => redis.stop());
  ledgerContract(
    async (clock) => openLedger(await Home.open(scratch()), `${redis.url}?timeout=30000`, clock),
    true,
  );
});

describe.skipIf(lacks('redis-server'))('a loss of data', () => {
  const lease = { id: 'l', subject: 's', workload: 'w', instance: 'i' };
  const version = (n: number) => ({ id: 'p', version: n, digest: `sha256:${'0'.repeat(64)}` });
  const open = async (redis: RedisServer, root = scratch()) => {
    const ledger = await openLedger(await Home.open(root), `${redis.url}?timeout=30000`, Date.now);
    onTestFinished(() => ledger.close());
    return ledger;
  };
  const start = async () => {
    const redis = await redisServer();
    onTestFinished(() => redis.stop());
    return redis;
  };
  /** Asks as a replica with a new home, which knows only what Redis does. */
  const expectRestored = async (redis: RedisServer) => {
    const fresh = await open(redis);
    const issued = { ...lease, issuedAt: Date.now() };
    expect(await fresh.revocationOf('server', issued)).toEqual({ lease: 'l' });
    expect(await fresh.revocationOf('server', { ...issued, id: 'other' })).toBeUndefined();
    const older = fresh.notePolicy('server', 'provider', version(2));
    await expect(older).rejects.toMatchObject({ code: 'policy_downgrade' });
    return fresh;
  };

  test.each(['empty', 'from an old snapshot'])('by a restart %s revives nothing', async (how) => {
    const redis = await start();
    const ledger = await open(redis);
    if (how !== 'empty') await redis.command('SAVE');
    const [madeAt, expiresAt] = [Date.now(), Date.now() + 120_000];
    expect(await ledger.useProof('proof', expiresAt, madeAt)).toBe(true);
    await ledger.revoke('server', { lease: 'l' });
    await ledger.notePolicy('server', 'provider', version(3));
    await redis.restart();
    await until(() =>
      ledger.check().then(
        () => true,
        () => false,
      ),
    );

    const fresh = await expectRestored(redis);
    expect(await fresh.useProof('proof', expiresAt, madeAt)).toBe(false);
    const earlier = ledger.revocationOf('server', { ...lease, id: 'other', issuedAt: madeAt });
    await expect(earlier).rejects.toMatchObject({ code: 'lease_revoked' });
  });

  test("is made good from a replica's copy of format 1", async () => {
    const [redis, root] = [await start(), scratch()];
    cpSync(join(ROOT, 'test/vectors/ledger/fleet-1.db'), join(root, 'ledger', 'fleet-acle.db'));
    await open(redis, root);
    await expectRestored(redis);
  });
});

test.each([
  'redis://:hunter2@a,b',
  'redis://:hunter2@a?wiat=1',
  'http://hunter2',
  'redis://hunter2@a',
])('the URL %s is refused, and not repeated', (url) =>
  expect(() => parseAddress(url, {})).toThrow(/^(?!.*hunter2)The ledger's URL/),
);
