import { afterAll, beforeAll, describe } from 'vitest';

import { Home } from '../../../src/core/base/home.js';
import { openLedger } from '../../../src/core/ledger/open.js';
import { scratch } from '../../support/cli.js';
import { lacks } from '../../support/programs.js';
import { type RedisServer, redisServer } from '../../support/redis.js';
import { ledgerContract } from './contract.js';

describe.skipIf(lacks('redis-server'))('the contract', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await redisServer();
  });
  afterAll(() => redis.stop());
  ledgerContract(async (clock) =>
    openLedger(await Home.open(scratch()), `${redis.url}?timeout=30000`, clock),
  );
});
