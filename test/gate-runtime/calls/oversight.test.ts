import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { beforeEach, describe, expect, it, onTestFinished } from 'vitest';

import { startGate } from '../../../gate-runtime/process/start.js';
import { silentLog } from '../../../src/core/errors/log.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { ROOT, scratch } from '../../support/cli.js';
import { loopback } from '../../support/loopback.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { redisServer } from '../../support/redis.js';
import { gateFor, home, type Loose, Script } from '../../support/script.js';
import { calling, connectTo, denialOf } from '../../support/wire.js';

const [code, data] = [scratch(), scratch()];
copyFileSync(join(ROOT, 'test/support/servers/courier.mjs'), join(code, 'courier.mjs'));
const target = { command: [process.execPath, 'courier.mjs'], cwd: code };

/** What happens in the middle of a call, while the server waits for its `PAUSE`. */
let meanwhile: () => unknown;
const api = await loopback(async ({ url }) => {
  if (url.pathname === '/pause') await meanwhile();
  return [200];
});
const [PAUSE, COMMENT] = [
  { url: `${api.url}/pause` },
  { url: `${api.url}/comments`, method: 'POST' },
];
const comments = () => api.requests.filter(({ method }) => method === 'POST').length;
beforeEach(() => void api.requests.splice(0));

function edit(manifest: Manifest) {
  const endpoint = new URL(api.url).host;
  const requests = [{ endpoint, match: 'POST /comments', effects: { comment: 1 } }];
  manifest.server = { endpoints: [endpoint], requests: [{ endpoint, match: 'GET /pause' }] };
  Object.assign(manifest.tools.bulk!, { effects: { comment: 5 }, requests });
  manifest.tools.lookup!.writes = [data];
}

/** Gives a call's denial, if any, and the claims of its receipt. */
async function callerAt(url: string, subject = 'ana') {
  const client = await connectTo(url, { identity: { subject } });
  return async (tool: string, ...steps: object[]): Promise<Loose> => {
    const answer = await client.ask(calling(tool, { steps }));
    const denial = denialOf(answer);
    const claims = (denial?.receipt ?? answer.result._meta['acle/receipt'])?.split('.')[1];
    const receipt = claims && JSON.parse(Buffer.from(claims, 'base64url').toString());
    return { code: 'ok', ...denial, receipt };
  };
}

describe.skipIf(lacks(...SANDBOX, 'redis-server'))('a budget of observed effects in Redis', () => {
  async function gateWithRedis() {
    const redis = await redisServer();
    onTestFinished(redis.stop);
    const rules = { tools: { bulk: { budget: { effects: { comment: 4 }, per: '1h' } } } };
    // A home that meets an empty ledger under a name that it knows takes the data for lost.
    const ledger = `${redis.url}?timeout=20000&name=at-${redis.port}`;
    return { redis, ...(await gateFor(new Script(), { target, edit, rules, ledger })) };
  }

  it("is one for each caller at two gates, and is drawn on only by what's sent", async () => {
    const { url, settings } = await gateWithRedis();
    const second = await startGate(settings, { home, log: silentLog, trafficLog: silentLog });
    onTestFinished(() => second.close());
    const [here, there] = [await callerAt(url), await callerAt(second.servers[0].url)];
    expect([(await here('bulk')).code, (await there('bulk', COMMENT)).code]).toEqual(['ok', 'ok']);

    // Both calls are admitted before either draws, and then they race for the last three.
    const waiting: (() => void)[] = [];
    meanwhile = () =>
      new Promise<void>((go) => waiting.push(go) === 2 && waiting.forEach((it) => it()));
    const steps = [PAUSE, COMMENT, COMMENT, COMMENT, COMMENT];
    const raced = await Promise.all([here, there].map((call) => call('bulk', ...steps)));
    expect(raced).toMatchObject(Array(2).fill({ code: 'budget_exhausted', ran: true }));
    const [one, other] = raced.map(({ receipt }) => receipt.requests.effects.comment ?? 0);
    expect([one + other, comments()]).toEqual([3, 4]);

    for (const call of [here, there]) {
      expect(await call('bulk', COMMENT)).toMatchObject({ code: 'budget_exhausted', ran: false });
    }
    const bo = await callerAt(url, 'bo');
    expect([(await bo('bulk', COMMENT)).code, comments()]).toEqual(['ok', 5]);
  });

  it('lets no request leave that Redis could not be charged for', async () => {
    const { url, redis } = await gateWithRedis();
    meanwhile = redis.kill;
    const outcome = await (await callerAt(url))('bulk', COMMENT, PAUSE, COMMENT);
    expect(outcome).toMatchObject({ code: 'unreachable', ran: true });
    expect([outcome.receipt.requests.effects, comments()]).toEqual([{ comment: 1 }, 1]);
  });
});

describe.skipIf(lacks(...SANDBOX, 'strace'))('a reload', () => {
  it('restarts the server if it turns on files: record, and only then', async () => {
    const { url, servers, settings } = await gateFor(new Script(), { target, edit, rules: {} });
    const call = await callerAt(url);
    const reload = (version: number, files: string) => {
      const policy = { format: 1, id: 'p', version, guards: { tools: { lookup: { files } } } };
      writeFileSync(settings.policy!, JSON.stringify(policy));
      return servers[0].reloadPolicy();
    };
    const path = join(data, 'out.txt');
    async function lookup() {
      const { workload, files } = (await call('lookup', { act: 'write', path })).receipt;
      return { instance: workload.instance, files };
    }

    const untraced = await lookup();
    expect([await reload(2, 'off'), await lookup()]).toEqual([true, untraced]);
    expect(untraced.files).toBeUndefined();

    meanwhile = () => reload(3, 'record').then(() => new Promise(() => undefined));
    expect(await call('quiet', PAUSE)).toMatchObject({ code: 'workload_mismatch', ran: true });
    const traced = await lookup();
    expect(traced.instance).not.toBe(untraced.instance);
    expect(traced.files).toMatchObject({ written: [path], complete: true });
    expect([await reload(4, 'record'), await lookup()]).toEqual([true, traced]);
  });
});
