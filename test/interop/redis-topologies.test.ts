import { setTimeout as sleep } from 'node:timers/promises';

import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';

import { openLedger } from '../../gate-runtime/process/ledger.js';
import { silentLog } from '../../src/core/errors/log.js';
import { RedisLedger } from '../../src/core/ledger/redis/ledger.js';
import { Home } from '../../src/core/storage/home.js';
import { ledgerContract } from '../core/ledger/contract.js';
import { scratch } from '../support/cli.js';
import { until } from '../support/deployment.js';
import { lacks } from '../support/programs.js';
import { freePort, type RedisServer, redisServer } from '../support/redis.js';

const lease = { id: 'l', subject: 's', workload: 'w', instance: 'i', issuedAt: Date.now() };
const says = async (server: RedisServer, words: string, ...command: [string, ...string[]]) =>
  until(async () => String(await server.command(...command)).includes(words), words);

describe.skipIf(lacks('redis-server'))('a Cluster of three', () => {
  const nodes: RedisServer[] = [];
  beforeAll(async () => {
    const slots = [
      [0, 5460],
      [5461, 10_922],
      [10_923, 16_383],
    ];
    for (const range of slots) {
      const bus = await freePort();
      const node = await redisServer(['cluster-enabled yes', `cluster-port ${bus}`]);
      await node.command('CLUSTER', 'ADDSLOTSRANGE', ...range);
      await nodes[0]?.command('CLUSTER', 'MEET', '127.0.0.1', node.port, bus);
      nodes.push(node);
    }
    for (const node of nodes) await says(node, 'cluster_state:ok', 'CLUSTER', 'INFO');
  });
  afterAll(() => Promise.all(nodes.map((node) => node.stop())));
  ledgerContract(async (clock) => {
    const url = `redis+cluster://127.0.0.1:${nodes[0]!.port}?timeout=30000`;
    return openLedger(await Home.open(scratch()), url, clock);
  });
});

test.skipIf(lacks('redis-server'))('with wait=1, a Sentinel failover loses nothing', async () => {
  const start = async (...args: Parameters<typeof redisServer>) => {
    const server = await redisServer(...args);
    onTestFinished(() => server.stop());
    return server;
  };
  const primary = await start();
  const following = [`replicaof 127.0.0.1 ${primary.port}`];
  const [heir, spare] = [await start(following), await start([...following, 'replica-priority 0'])];
  await says(primary, 'connected_slaves:2', 'INFO', 'replication');
  for (const one of [heir, spare]) await says(one, 'master_link_status:up', 'INFO', 'replication');
  const watching = [
    `monitor main 127.0.0.1 ${primary.port} 1`,
    'down-after-milliseconds main 3000',
  ];
  const sentinel = await start(
    watching.map((line) => `sentinel ${line}`),
    ['--sentinel'],
  );
  await says(sentinel, 'slave-priority,0', 'SENTINEL', 'REPLICAS', 'main');

  const open = async () => {
    const url = `redis+sentinel://127.0.0.1:${sentinel.port}/main?wait=1`;
    const opened = await RedisLedger.open(await Home.open(scratch()), url, Date.now, silentLog);
    onTestFinished(() => opened.close());
    return opened;
  };
  const ledger = await open();
  const expiresAt = Date.now() + 120_000;
  await ledger.revoke('server', { lease: 'l' });
  expect(await ledger.useProof('before', expiresAt, Date.now())).toBe(true);
  // A Redis that started only a moment before the primary was last heard of may be a restart.
  await sleep(4000);

  await primary.kill();
  await until(() =>
    ledger.check().then(
      () => true,
      () => false,
    ),
  );
  // A home with nothing on its own disk, so that all it knows came through the failover.
  const other = await open();
  expect(await other.status()).toMatchObject({ lostAt: undefined, budgetsHeld: false });
  expect(await other.revocationOf('server', lease)).toEqual({ lease: 'l' });
  expect(await other.useProof('before', expiresAt, Date.now())).toBe(false);
  await spare.kill();
  await expect(ledger.revoke('server', { lease: 'm' })).rejects.toThrow(/only 0 of 1|timed out/);
});
