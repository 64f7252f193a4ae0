import { once } from 'node:events';
import { request } from 'node:http';

import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';

import { launchOf } from '../../../gate-runtime/process/target.js';
import { Consent } from '../../../src/authoring/learn/consent.js';
import { LiveSession } from '../../../src/authoring/learn/live.js';
import { Proposal } from '../../../src/authoring/learn/proposal.js';
import { replay } from '../../../src/authoring/learn/replay.js';
import { lineOf } from '../../../src/authoring/learn/seen-request.js';
import type { AcleError } from '../../../src/core/errors/errors.js';
import { silentLog } from '../../../src/core/errors/log.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { Exchange } from '../../../src/core/mcp/conversation.js';
import { DEFAULT_LIMITS } from '../../../src/core/mcp/limits.js';
import { Home } from '../../../src/core/storage/home.js';
import { endLearning } from '../../../src/ui/learn-view.js';
import { inspected } from '../../support/inspected.js';
import { loopback } from '../../support/loopback.js';
import { sampleManifest } from '../../support/manifests.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { mapped, obedient } from '../../support/sandbox.js';
import { Site } from '../../support/workloads.js';

/** Like many servers, it reports success whatever the API answers. */
const SERVER = `
import { createInterface } from 'node:readline';
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  if (method === 'tools/call') {
    const { url, bytes = 1, headers } = params.arguments.send;
    await fetch(url, { method: 'POST', headers, body: 'x'.repeat(bytes) }).catch(() => {});
  }
  const serverInfo = { name: 's', version: '1' };
  const greeting = { protocolVersion: '2025-06-18', capabilities: { tools: {} }, serverInfo };
  const result = method === 'initialize' ? greeting : { tools: [], content: [] };
  console.log(JSON.stringify({ jsonrpc: '2.0', id, result }));
}`;

const web = await loopback(({ url }) =>
  url.pathname === '/old/comments' ? [307, '', { location: '/new/comments' }] : [200],
);
const endpoint = new URL(web.url).host;

function manifestWith(profile: object = {}) {
  const definition = { name: 'post', inputSchema: { properties: {} } };
  const post = { definition, risk: 'high', endpoints: [endpoint], ...profile };
  return sampleManifest({ revisions: ['2025-06-18'], tools: { post } } as Partial<Manifest>);
}

async function targetWith(log = silentLog, server = SERVER) {
  const site = new Site({ 'server.mjs': server });
  const launch = launchOf({}, {}, await Home.open(site.homeFolder), silentLog);
  const source = { ...launch, workload: obedient([], site.cwd), loaded: [] };
  const limits = { ...DEFAULT_LIMITS, inspectBytes: 100 };
  return { source, secrets: [], routing: mapped(), limits, log };
}

const sandboxed = it.skipIf(lacks(...SANDBOX, 'strace'));

sandboxed('learning notes a request that would stop the server between calls', async () => {
  const atStart = `import { get } from 'node:http';
    await new Promise((done) => get('${web.url}', { headers: { host: 'other.test' } }, done));`;
  const manifest = { ...manifestWith(), server: { endpoints: [endpoint] } };
  const proposal = new Proposal(manifest, new Map(), { rulesForAll: true });
  await replay([], proposal, new Consent([], false), await targetWith(silentLog, atStart + SERVER));
  expect(proposal.rules.gaps).toEqual([
    { code: 'egress_undeclared', message: expect.stringMatching(/of the server.*Host header/) },
  ]);
});

sandboxed('a live session warns before it answers, since a client may kill it', async () => {
  const warnings: string[] = [];
  const target = await targetWith({ ...silentLog, warn: (text) => void warnings.push(text) });
  const [proposal, consent] = [
    new Proposal(manifestWith(), new Map(), { rulesForAll: true }),
    new Consent([], false),
  ];
  const parts = { proposal, consent, target, save: async () => undefined };
  const session = new LiveSession({ send: () => undefined } as never, parts);
  onTestFinished(() => session.close());
  const ask = (method: string, params: JsonObject) =>
    session.answer({ kind: 'request', id: 1, method, params }, new Exchange(() => true));
  const clientInfo = { name: 'c', version: '1' };
  await ask('initialize', { protocolVersion: '2025-06-18', capabilities: {}, clientInfo });
  await ask('tools/call', { name: 'post', arguments: { send: { url: `${web.url}/jobs/8812` } } });
  expect(warnings).toContainEqual(expect.stringContaining('"POST /jobs/*"'));
});

sandboxed('learning notes what a gate would refuse', async () => {
  const target = await targetWith();
  const proposal = new Proposal(manifestWith(), new Map(), { rulesForAll: true });
  const calls = [
    { url: `${web.url}/upload`, bytes: 101 },
    { url: `${web.url}/notes`, headers: { 'X-HTTP-Method-Override': 'DELETE' } },
    { url: `${web.url}/old/comments`, bytes: 100 },
  ].map((send) => ({ name: 'post', arguments: { send } }));
  await replay(calls, proposal, new Consent([], false), target);

  expect(proposal.rules.gaps).toMatchObject(
    [
      { tool: 'post', code: 'limit_exceeded', message: /"POST \/upload".*a smaller call/ },
      { tool: 'post', code: 'out_of_bounds', message: /"POST \/notes".*X-HTTP-Method-Override/ },
    ].map((gap) => ({ ...gap, message: expect.stringMatching(gap.message) })),
  );
  expect(proposal.addedTo(proposal.original).tools.post).toMatchObject({
    requests: [{ match: 'POST /old/comments' }, { match: 'POST /new/comments' }],
    effects: { 'comments.create': 2 },
  });
  expect(proposal.rules.warnings).toContainEqual(expect.stringContaining('A redirect'));
});

it('learning and the gate agree on which requests no rule can allow', async () => {
  const manifest = manifestWith({ requests: [{ endpoint, match: '* /**' }] });
  const gate = await inspected({ manifest }, [endpoint]);
  onTestFinished(() => void gate.close());
  const overrides = [
    ...['X-HTTP-Method-Override', 'X-HTTP-Method', 'X_Method_Override', 'X-Method'],
    ...['X-Original-URL', 'X-Rewrite-URI', 'X-Forwarded-Host'],
  ];
  const cases = [
    ...[...overrides, 'X-Forwarded-For', 'X-Request-Id'].map((name) => ['/a', name] as const),
    ...['/a?_method=PUT', '/a?method=PUT', '/a/../b', '//a'].map((it) => [it, 'Accept'] as const),
  ];
  const { end } = gate.begin('post');
  for (const [path, name] of cases) {
    const [port, headers] = [gate.doors.get(endpoint), { host: endpoint, [name]: 'x' }];
    const sent = request({ host: '127.0.0.1', port, path, headers, agent: false }).end();
    const [answer] = await once(sent, 'response');
    const line = lineOf({ endpoint, method: 'GET', target: path, headers: [name] });
    const status = typeof line === 'string' ? 403 : 200;
    expect([path, name, answer.resume().statusCode]).toEqual([path, name, status]);
  }
  await end();
});

describe('the end of learning', () => {
  afterEach(() => void vi.restoreAllMocks());
  const gap = { tool: 'post', code: 'limit_exceeded', message: 'It was too large.' } as const;

  function ended(given: object, output: 'json' | 'stdout') {
    let shown = '';
    for (const stream of [process.stdout, process.stderr]) {
      vi.spyOn(stream, 'write').mockImplementation((text) => ((shown += String(text)), true));
    }
    const empty = { changes: [], outcomes: [], uncalled: [], unasked: [], warnings: [], gaps: [] };
    try {
      endLearning({ file: 'm.json', dryRun: false, ...empty, ...given }, output);
      return { shown };
    } catch (error) {
      return { shown, error: error as AcleError };
    }
  }

  it('fails on a request that got no rule, and does not call that no difference', () => {
    const { shown, error } = ended({ gaps: [gap] }, 'stdout');
    expect(error).toMatchObject({ code: gap.code, exitStatus: 3, details: { unruled: [gap] } });
    expect(shown).toContain(gap.message);
    expect(shown).not.toContain('No differences');
  });

  it.each(['json', 'stdout'] as const)('shows a warning in %s, and succeeds', (output) => {
    expect(ended({ warnings: ['It has a star.'] }, output)).toEqual({
      shown: expect.stringContaining('It has a star.'),
    });
  });
});
