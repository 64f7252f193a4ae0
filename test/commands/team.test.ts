import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { compactVerify, createLocalJWKSet } from 'jose';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';

import { digestBytes } from '../../src/core/json/digest.js';
import { ROOT, User } from '../support/cli.js';
import { Deployment, type GateProcess, policy, until } from '../support/deployment.js';
import { serve } from '../support/oidc.js';
import { redisServer } from '../support/redis.js';
import { plainClient, tokenFor } from '../support/team.js';

let at: Deployment;
const someone = new User();
beforeAll(async () => {
  at = await Deployment.open();
  await at.sign((manifest) => (manifest.tools.deploy.object = '/job'));
});
afterAll(() => at.close());

const RULES = {
  audit: { arguments: { note: ['/job'] } },
  tools: {
    deploy: { approval: { by: { group: 'leads' } } },
    erase: { approval: true },
    run: { budget: { calls: 2, per: '1h', shared: true } },
  },
};

describe.each(['its own ledger', 'Redis'])('a team at a gate with %s', (kind) => {
  let gate: GateProcess;
  let redis: Awaited<ReturnType<typeof redisServer>> | undefined;
  let url: string;
  const notices: { signature: string; body: string }[] = [];
  const plain = async (subject: string) => plainClient(url, await tokenFor(at, url, subject));
  const LEAD = { groups: ['leads'], scopes: ['acle:approve'] };
  const approve = async (words: string[], subject = 'lea', more: object = LEAD) =>
    someone.json([
      'approve',
      ...words,
      '--gate',
      url,
      '--token',
      await tokenFor(at, url, subject, more),
    ]);
  const waiting = () => until(async () => (await approve(['--list'])).pending[0]);
  const logged = (outcome: string, id: string) =>
    until(async () =>
      (await at.audit({ outcome }, gate.home)).some(({ approval }) => approval === id),
    );

  beforeAll(async () => {
    // It never answers, as a webhook that is down.
    const approvalWebhook = await serve(async (request) => {
      notices.push({
        signature: String(request.headers['acle-signature']),
        body: (await request.toArray()).join(''),
      });
    });
    redis = kind === 'Redis' ? await redisServer() : undefined;
    const fleet = redis && {
      ledger: `${redis.url}?timeout=20000`,
      publicUrl: 'https://gate.test/mcp',
    };
    gate = await at.serve(
      {
        plainClients: true,
        approvalWebhook,
        policy: at.write('policy.yaml', policy(1, RULES)),
        ...fleet,
      },
      at.newHome(),
    );
    ({ url } = gate);
  });
  afterAll(() => gate.stop().then(() => redis?.stop()));

  it('lets only another lead approve, once, and never an agent', async () => {
    const progress: unknown[] = [];
    const { client } = await plain('ben');
    const calling = client.callTool(
      { name: 'deploy', arguments: { job: '/srv/plan' } },
      undefined,
      { onprogress: (it) => progress.push(it) },
    );
    const { id } = await waiting();
    expect((await approve([id], 'ben')).code).toBe('self_approval');
    expect((await approve([id], 'lea', { groups: ['leads'] })).code).toBe('scope_required');
    expect((await approve([id], 'cy', { scopes: ['acle:approve'] })).code).toBe('out_of_bounds');
    expect((await approve(['--list'], 'cy', { scopes: ['acle:approve'] })).pending).toEqual([]);
    expect((await approve([id])).verdict).toBe('approved');
    expect((await calling).content).toMatchObject([{ text: 'did /srv/plan' }]);
    expect((await approve([id])).code).toBe('approval_unknown');
    expect(progress).not.toEqual([]);
  });

  it('posts a signed notice with no arguments', async () => {
    const { signature, body } = await until(() => notices[0]);
    const { keys } = await (await fetch(`${url}/keys`)).json();
    const { payload } = await compactVerify(signature, createLocalJWKSet({ keys }));
    expect(JSON.parse(Buffer.from(payload).toString())).toMatchObject({
      sub: 'ben',
      tool: 'deploy',
      body: digestBytes(body),
    });
    expect(JSON.parse(body).text).toContain('acle approve');
    expect(body).not.toContain('/srv/plan');
  });

  it('keeps "approval: true" for the operator', async () => {
    const calling = (await plain('ben')).call('erase', { name: 'x' });
    const { id } = await until(
      async () => (await at.must(['approve', '--list'], gate.home)).pending[0],
    );
    expect((await approve([id])).code).toBe('out_of_bounds');
    await at.must(['approve', id, '--deny'], gate.home);
    expect((await calling).code).toBe('approval_required');
  });

  it('lets a late yes cover that exact call, once', async () => {
    const [ben, leaving] = [await plain('ben'), new AbortController()];
    const first = ben.client
      .callTool({ name: 'deploy', arguments: { job: kind } }, undefined, { signal: leaving.signal })
      .catch(() => 'left');
    const { id } = await waiting();
    leaving.abort();
    await first;
    await logged('withdrawn', id);
    await approve([id]);
    await logged('approved', id);
    const isAskedAgain = async (who: typeof ben, job: string) => {
      const calling = who.call('deploy', { job });
      await approve([(await waiting()).id, '--deny']);
      expect((await calling).code).toBe('approval_required');
    };
    await isAskedAgain(ben, 'other');
    await isAskedAgain(await plain('cy'), kind);
    expect((await ben.call('deploy', { job: kind })).text).toBe(`did ${kind}`);
    await isAskedAgain(ben, kind);
    expect(at.ran().filter((job) => job === kind)).toHaveLength(1);
  });

  it('runs no call whose connection has gone, and keeps the yes for its next try', async () => {
    const { client } = await plain('ben');
    const [job, leaving] = [`gone ${kind}`, new AbortController()];
    const params = { name: 'deploy', arguments: { job } };
    const first = fetch(url, {
      method: 'POST',
      signal: leaving.signal,
      headers: {
        authorization: `Bearer ${await tokenFor(at, url, 'ben')}`,
        'content-type': 'application/json',
        'mcp-session-id': String(client.transport?.sessionId),
      },
      body: JSON.stringify({ jsonrpc: '2.0', id: 'gone', method: 'tools/call', params }),
    }).catch(() => undefined);
    const { id } = await waiting();
    leaving.abort();
    await first;
    await logged('withdrawn', id);
    await approve([id]);
    await logged('approved', id);
    expect(at.ran()).not.toContain(job);
    expect((await client.callTool(params)).content).toMatchObject([{ text: `did ${job}` }]);
    expect(at.ran().filter((it) => it === job)).toHaveLength(1);
  });

  it('keeps a question over a reload, for a plain client and for a Host', async () => {
    const callers = { plain: await plain('ben'), host: await at.client(url, 'ben') };
    for (const [job, caller] of Object.entries(callers)) {
      const calling = caller.call('deploy', { job });
      const { id } = await waiting();
      const env = { ...at.server.env, ROUND: job };
      expect(await gate.reload({ env })).toContain('runs on its new terms');
      expect((await approve(['--list'])).pending).toMatchObject([{ id }]);
      await approve([id]);
      expect((await calling).text).toBe(`did ${job}`);
    }
  });

  it('has one budget for everyone', async () => {
    const codes = [];
    for (const subject of ['a', 'b', 'c'])
      codes.push((await (await plain(subject)).call('run', { job: 'x' })).code);
    expect(codes).toEqual([undefined, undefined, 'budget_exhausted']);
  });

  if (kind === 'Redis') return;

  it('says who changed an object and who approved, with a proof for another machine', async () => {
    const asked = ['--object', '/srv/x/../plan', '--server', 'com.example/jobs'];
    const { entries } = await at.must(['audit', 'show', ...asked], gate.home);
    expect(entries).toMatchObject([
      { subject: 'ben', approver: 'lea', object: '/srv/plan', outcome: 'ok' },
    ]);
    expect((await at.must(['audit', 'show', '--server', 'other'], gate.home)).entries).toEqual([]);
    await at.must(['audit', 'export', ...asked, '--out', someone.path('extract.json')], gate.home);
    writeFileSync(someone.path('gate.jwks'), await (await fetch(`${url}/keys`)).text());
    const verify = ['audit', 'verify', '--extract', 'extract.json'];
    expect((await someone.must([...verify, '--key', 'gate.jwks'])).entries).toEqual(entries);
    expect((await someone.json(verify)).code).toBe('audit_invalid');
    const text = readFileSync(someone.path('extract.json'), 'utf8');
    writeFileSync(someone.path('extract.json'), text.replace('"lea"', '"zoe"'));
    expect((await someone.json([...verify, '--key', 'gate.jwks'])).code).toBe('audit_invalid');
  });

  it('follows the log, which keeps only the arguments that policy names', async () => {
    const following = at.run(['audit', 'show', '--follow', '--jsonl', '--tool', 'note'], gate.home);
    let out = '';
    following.stdout.on('data', (chunk) => (out += chunk));
    const ben = await plain('ben');
    for (const job of ['one', 'two']) {
      await ben.call('note', { job, body: 'private' });
      await until(() => out.includes(`"${job}"`));
    }
    following.kill();
    expect(
      out
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line).arguments),
    ).toEqual([{ '/job': 'one' }, { '/job': 'two' }]);
  });

  it('holds a waiting call to the terms that a reload brings', async () => {
    const calling = (await plain('ben')).call('deploy', { job: 'barred' });
    await waiting();
    at.write('policy.yaml', policy(2, { tools: { deploy: { deny: true } } }));
    await gate.reload({ env: { ...at.server.env, ROUND: 'last' } });
    expect((await calling).code).toBe('out_of_bounds');
  });
});

it('tries a production file offline, and leaves its ledger and log alone', async () => {
  const home = at.newHome();
  const production = {
    oauth: { issuer: 'https://id.test' },
    ledger: '${NO_SUCH_REDIS}',
    approvalWebhook: '${NO_SUCH_HOOK}',
  };
  const rules = at.write(
    'trial.yaml',
    policy(1, {
      tools: {
        run: { budget: { calls: 1, per: '1h' } },
        note: { deny: true, when: { subject: 'ben' } },
      },
    }),
  );
  const config = [
    '--config',
    at.write('production.yaml', {
      format: 1,
      ...production,
      servers: { jobs: { ...at.server, policy: rules } },
    }),
  ];
  for (const job of ['a', 'b'])
    await at.must(
      ['invoke', 'run', '--args', JSON.stringify({ job }), ...config, '--subject', 'ben'],
      home,
    );
  expect(await at.audit({}, home)).toEqual([]);
  await expect(
    at.must(['policy', 'explain', 'note', ...config, '--subject', 'ben'], home),
  ).rejects.toThrow(/out_of_bounds/);
  expect((await at.must(['policy', 'check', ...config], home)).policies).toMatchObject([
    { id: 'jobs' },
  ]);
  expect((await at.must(['lock', 'accept', '--dry-run', ...config], home)).changes).toEqual([]);
});

describe("each user's own secret", () => {
  const seen: string[] = [];
  let api: string;
  let settings: object;
  const endpointsAre = async (...endpoints: string[]) => {
    const manifest = JSON.parse(readFileSync(at.path('api.json'), 'utf8'));
    manifest.server = { ...manifest.server, endpoints, secrets: { API_KEY: { endpoints } } };
    await at.must(['manifest', 'sign', at.write('api.json', manifest)]);
  };
  const store = async (url: string, subject: string, value: string, scopes = ['acle:account']) =>
    someone.json(
      [
        'secret',
        'set',
        'API_KEY',
        '--gate',
        url,
        '--token',
        await tokenFor(at, url, subject, { scopes }),
      ],
      { input: `${value}\r\n` },
    );
  const call = async (url: string, subject: string) =>
    (await plainClient(url, await tokenFor(at, url, subject))).call('whoami', { url: api });

  beforeAll(async () => {
    api = await serve(
      ({ headers: { authorization = '' } }, response) => (
        seen.push(authorization),
        response.end(authorization)
      ),
    );
    mkdirSync(at.path('api'));
    copyFileSync(join(ROOT, 'test/support/servers/shelf.mjs'), at.path('api', 'shelf.mjs'));
    const command = ['node', 'api/shelf.mjs'];
    await at.must([
      'manifest',
      'init',
      '--name',
      'com.example/api',
      '--out',
      'api.json',
      '--',
      ...command,
    ]);
    await endpointsAre(new URL(api).host);
    settings = {
      plainClients: true,
      manifest: 'api.json',
      command,
      env: {},
      perUser: { secrets: ['API_KEY'] },
    };
  });

  it('is kept in Redis for every replica', async () => {
    const redis = await redisServer();
    const fleet = { ...settings, ledger: `${redis.url}?timeout=20000` };
    const gates = [await at.serve(fleet, at.newHome()), await at.serve(fleet, at.newHome())];
    await store(gates[0].url, 'ana', 'key-in-redis');
    await call(gates[1].url, 'ana');
    await Promise.all(gates.map((gate) => gate.stop())).then(() => redis.stop());
    expect(seen.splice(0)).toEqual(['Bearer key-in-redis']);
  });

  it('reaches the API for its owner alone, and never the server', async () => {
    const gate = await at.serve(settings, at.newHome());
    const { url } = gate;
    expect((await call(url, 'ana')).code).toBe('credential_required');
    expect((await store(url, 'ana', 'key-of-agent', [])).code).toBe('scope_required');
    for (const who of ['ana', 'ben'])
      expect((await store(url, who, `key-of-${who}`)).ok).toBe(true);
    for (const who of ['ana', 'ben', 'ana'])
      expect((await call(url, who)).text).toMatch(/^Bearer acle_\w+$/);
    expect(seen.splice(0)).toEqual(['Bearer key-of-ana', 'Bearer key-of-ben', 'Bearer key-of-ana']);

    const files = readdirSync(join(gate.home, 'secrets')).map((name) =>
      join(gate.home, 'secrets', name),
    );
    const texts = files.map((file) => readFileSync(file, 'utf8'));
    expect(texts.join()).not.toContain('key-of');
    files.forEach((file, index) => writeFileSync(file, texts[1 - index]));
    expect((await call(url, 'ana')).code).toBe('credential_invalid');
    files.forEach((file, index) => writeFileSync(file, texts[index]));

    await someone.must([
      'secret',
      'remove',
      'API_KEY',
      '--gate',
      url,
      '--token',
      await tokenFor(at, url, 'ben', { scopes: ['acle:account'] }),
    ]);
    expect((await call(url, 'ben')).code).toBe('credential_required');
    await endpointsAre(new URL(api).host, 'elsewhere.test:443');
    await gate.reload();
    expect(await call(url, 'ana')).toMatchObject({
      code: 'credential_required',
      message: expect.stringContaining('elsewhere.test'),
    });
    expect(await gate.reload({ shareInstances: true })).toContain(
      "can't be combined with shareInstances",
    );
    expect(seen).toEqual([]);
  });
});
