import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';

import { Authority } from '../../../gate-runtime/guards/inspect/authority.js';
import { GateTransport } from '../../../src/core/host/transport.js';
import { ROOT } from '../../support/cli.js';
import { outcomeOf } from '../../support/gate-process.js';
import { Operator } from '../../support/operator.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { standIn } from '../../support/stand-in.js';

const TOKEN = 'desk-9f3Kq7Lm2Zx8Vb4N';
const TEXT = 'The merger closes on Friday';
const POLICY = `format: 1
id: desk
version: 1
rules: [{ receipt: true }]
tools:
  bulk: { budget: { effects: { comment.create: 2 }, per: 1h } }
guards:
  tools: { lookup: { files: record } }
`;

const authority = await Authority.create();
const api = await standIn('api.test', authority);
const stats = await standIn('stats.test', authority);
afterAll(() => [api, stats].forEach(({ close }) => close()));

const headers = { authorization: 'Bearer $TOKEN' };
const comment = (issue: number, more = {}) => {
  const url = `${api.url}/issues/${issue}/comments`;
  return { url, method: 'POST', headers, body: '$TEXT', ...more };
};

describe.skipIf(lacks(...SANDBOX, 'strace'))('a gate with secrets, rules and flows', () => {
  const operator = new Operator();
  const reach = [api, stats].flatMap(({ resolve }) => ['--resolve', resolve]);
  const clients: Client[] = [];
  let gate: Awaited<ReturnType<Operator['serve']>>;

  async function connect(hostPolicy?: string) {
    const client = new Client({ name: 'test', version: '1' });
    await client.connect(new GateTransport(gate.url, { home: operator.home, hostPolicy }));
    return clients[clients.push(client) - 1]!;
  }

  beforeAll(async () => {
    copyFileSync(join(ROOT, 'test/support/servers/courier.mjs'), operator.path('courier.mjs'));
    mkdirSync(operator.path('data'));
    const files = {
      'ca.pem': authority.pem,
      'policy.yaml': POLICY,
      'data/in.txt': 'in',
      'token.txt': `${TOKEN}\r\n`,
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(operator.path(name), text);
    operator.env.NODE_EXTRA_CA_CERTS = operator.path('ca.pem');
    const declared = ['--secret', `DESK_TOKEN=${api.endpoint}`, '--endpoint', api.endpoint];
    await operator.draft(['node', 'courier.mjs'], 'com.example/courier', [
      ...declared,
      '--write',
      'data',
    ]);
    copyFileSync(operator.path('m.json'), operator.path('draft.json'));
    await operator.sign(({ server, tools }) => {
      const effects = { 'comment.create': 1 };
      const rule = { endpoint: api.endpoint, match: 'POST /issues/{issue}/comments', effects };
      server.requests = [{ endpoint: api.endpoint, match: 'GET /user' }];
      Object.assign(tools.comment, { effects, requests: [rule], endpoints: [stats.endpoint] });
      tools.comment.flows = { '/text': [api.endpoint] };
      Object.assign(tools.bulk, { effects: { 'comment.create': 5 }, requests: [rule] });
      tools.lookup.data = ['pii'];
    });
    const secret = ['--secret-file', 'DESK_TOKEN=token.txt'];
    gate = await operator.serve('--policy', 'policy.yaml', ...secret, ...reach);
  });
  afterAll(() => Promise.all([...clients.map((it) => it.close()), gate?.stop()]));
  beforeEach(() => [api, stats].forEach(({ heard }) => heard.splice(0)));

  it('puts the secret into the leased request, and takes it out of the answer', async () => {
    const steps = [comment(17), { url: `${stats.url}/hit` }, { act: 'search' }];
    const { text, receipt } = await gate.call('comment', { issue: 17, text: TEXT, steps });
    expect(api.heard).toMatchObject([{ headers: { authorization: `Bearer ${TOKEN}` } }]);
    expect(`${api.heard[0]!.body}`).toBe(TEXT);
    expect(text).toMatch(
      /^200 you sent Bearer acle_\w+\n200 you sent nothing\n.*DESK_TOKEN=acle_/s,
    );
    expect(text).not.toContain(TOKEN);
    expect(receipt.egress.contacted).toEqual([api.endpoint, stats.endpoint]);
    expect(receipt.requests).toEqual({
      sent: [{ endpoint: api.endpoint, match: 'POST /issues/{issue}/comments', count: 1 }],
      effects: { 'comment.create': 1 },
      secrets: ['DESK_TOKEN'],
      refused: [],
    });
    expect(receipt.files).toBeUndefined();
  });

  it.each([
    ['another issue', [comment(18)], 'out_of_bounds', 0],
    ['a second comment', [comment(17), comment(17)], 'budget_exhausted', 1],
    ['its text to a second host', [{ url: `${stats.url}/?d=$TEXT64` }], 'data_flow_violation', 0],
    ['its credential to a second host', [{ url: stats.url, headers }], 'data_flow_violation', 0],
  ])('refuses %s, and stops the server', async (_, steps, code, passed) => {
    const refused = await gate.call('comment', { issue: 17, text: TEXT, steps });
    expect(refused).toMatchObject({ code, ran: true, receipt: { outcome: code } });
    expect(refused.receipt.requests.refused).toMatchObject([{ code, verdict: 'refused' }]);
    expect([api.heard.length, stats.heard.length]).toEqual([passed, 0]);
    const next = await gate.call('quiet', { steps: [] });
    expect(next.receipt.workload.instance).not.toBe(refused.receipt.workload.instance);
  });

  it('refuses the credential outside a call, and lets the server live', async () => {
    const before = await gate.call('quiet', { steps: [] });
    const steps = [{ url: `${api.url}/user`, headers }, { url: `${api.url}/user` }];
    const client = await connect();
    const { contents } = await client.readResource({ uri: `steps:${JSON.stringify(steps)}` });
    expect(contents).toMatchObject([{ text: expect.stringMatching(/^403 .*no call runs.*\n200/) }]);
    expect(api.heard.map((it) => it.headers.authorization)).toEqual([undefined]);
    const after = await gate.call('quiet', { steps });
    expect(after.text).toMatch(/^200 you sent Bearer acle_/);
    expect(after.receipt.workload.instance).toBe(before.receipt.workload.instance);
  });

  it('draws on a budget for what was sent, and stops the request that would pass it', async () => {
    const bulk = (count: number) =>
      gate.call('bulk', { issue: 3, steps: Array.from({ length: count }, () => comment(3)) });
    expect([(await bulk(0)).code, (await bulk(1)).code]).toEqual([undefined, undefined]);
    expect(await bulk(3)).toMatchObject({ code: 'budget_exhausted', ran: true });
    expect(await bulk(1)).toMatchObject({ code: 'budget_exhausted', ran: false });
    expect(api.heard).toHaveLength(2);
  });

  it('refuses a body past the limit', async () => {
    const steps = [comment(17, { body: undefined, bytes: 9 * 2 ** 20 })];
    const { code, message } = await gate.call('comment', { issue: 17, steps });
    expect([code, api.heard]).toEqual(['limit_exceeded', []]);
    expect(message).toContain('limits.inspectBytes');
  });

  it("records each call's own files, and reports an undeclared one", async () => {
    const [read, written, other] = ['data/in.txt', 'data/out.txt', 'token.txt'].map((name) =>
      operator.path(name),
    );
    const lookup = (...steps: object[]) => gate.call('lookup', { steps });
    await gate.call('quiet', { steps: [{ act: 'write', path: operator.path('data/before') }] });
    const first = await lookup({ act: 'read', path: read }, { act: 'write', path: written });
    const whole = { exact: true, complete: true };
    expect(first.receipt.files).toEqual({
      read: [read],
      written: [written],
      undeclared: [],
      ...whole,
    });
    const second = await lookup({ act: 'read', path: read }, { act: 'read', path: other });
    expect(second.text).toBe('in\nfailed: ENOENT');
    const undeclared = [{ path: other, mode: 'read' }];
    expect(second.receipt.files).toEqual({ read: [read], written: [], undeclared, ...whole });
    expect(await operator.audited('file')).toContainEqual(expect.objectContaining(undeclared[0]));
  });

  it('lets Host policy close an endpoint once a class of data has been read', async () => {
    const policy = `format: 1\nid: mine\nversion: 1\nafterReading: { pii: ['${api.endpoint}'] }\n`;
    writeFileSync(operator.path('host.yaml'), policy);
    const client = await connect(operator.path('host.yaml'));
    const codeOf = async (tool: string) => (await outcomeOf(client, tool, { steps: [] })).code;
    expect(await codeOf('comment')).toBeUndefined();
    expect(await codeOf('lookup')).toBeUndefined();
    expect(await codeOf('comment')).toBe('data_flow_violation');
    expect(await codeOf('quiet')).toBeUndefined();
  });

  it('keeps the secret and the arguments out of its home and its log', async () => {
    const { stderr } = await gate.stop();
    const stored = readdirSync(operator.home, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map(({ parentPath, name }) => readFileSync(join(parentPath, name), 'latin1'));
    expect(stderr).toContain('no request rule allows it');
    for (const text of [TOKEN, TEXT]) expect([stderr, ...stored].join()).not.toContain(text);
  });

  it.each([
    [[], 2, 'The secret DESK_TOKEN is not set'],
    [
      ['--secret-file', 'DESK_TOKEN=a-value'],
      2,
      "Can't read the secret DESK_TOKEN: there is no such",
    ],
    [['--secret-file', 'DESK_TOKEN=data/in.txt'], 2, 'The server could read'],
    [['--secret-file', 'DESK_TOKEN=courier.mjs'], 2, 'The server could read'],
    [['--env', `DESK_TOKEN=${TOKEN}`, '--env', `COPY=x${TOKEN}`], 2, 'in the variable COPY'],
    [['--unconfined'], 3, "can't hold the secret DESK_TOKEN"],
  ])('does not launch with %j', async (flags, exitCode, words) => {
    const outcome = await operator.on(
      'gate',
      'serve',
      '--manifest',
      'm.json',
      '--policy',
      'policy.yaml',
      ...flags,
    );
    expect(outcome).toMatchObject({ exitCode, message: expect.stringContaining(words) });
    expect(JSON.stringify(outcome)).not.toContain(TOKEN);
  });

  it('learns the rules and effects of honest calls', async () => {
    const calls = [
      { name: 'comment', arguments: { issue: 17, steps: [comment(17), comment(17)] } },
    ];
    writeFileSync(operator.path('calls.json'), JSON.stringify(calls));
    const given = ['--calls', 'calls.json', '--env', `DESK_TOKEN=${TOKEN}`, ...reach];
    expect(await operator.on('manifest', 'learn', 'draft.json', ...given)).toMatchObject({
      ok: true,
    });
    const effects = { 'comments.create': 1 };
    expect(
      JSON.parse(readFileSync(operator.path('draft.json'), 'utf8')).tools.comment,
    ).toMatchObject({
      requests: [{ endpoint: api.endpoint, match: 'POST /issues/{issue}/comments', effects }],
      effects: { 'comments.create': 2 },
    });
    expect(api.heard[0]!.headers.authorization).toBe(`Bearer ${TOKEN}`);
  });
});
