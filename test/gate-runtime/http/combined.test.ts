import { copyFileSync, mkdirSync } from 'node:fs';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { ListRootsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';

import { combinedName } from '../../../gate-runtime/http/combined/names.js';
import { STATELESS_REVISION } from '../../../src/core/mcp/revision.js';
import { Deployment, type GateProcess, policy, until } from '../../support/deployment.js';
import { serve } from '../../support/oidc.js';
import { Script } from '../../support/script.js';
import { plainClient, tokenFor } from '../../support/team.js';
import { STATELESS } from '../../support/wire.js';

let at: Deployment;
let gate: GateProcess;
let servers: Record<string, object>;
const shelf = (SHELF: string) => ({
  manifest: 'shelf.json',
  command: ['node', 'shelf/shelf.mjs'],
  env: { SHELF },
});
const plain = async (subject: string, client?: Client) =>
  plainClient(gate.url, await tokenFor(at, gate.url, subject), client);

/** One request outside any session. */
async function stateless(method: string, params: { name?: string; [key: string]: unknown } = {}) {
  const response = await fetch(gate.url, {
    method: 'POST',
    headers: {
      authorization: `Bearer ${await tokenFor(at, gate.url, 'ana')}`,
      'content-type': 'application/json',
      'mcp-protocol-version': STATELESS_REVISION,
      'mcp-method': method,
      ...(params.name && { 'mcp-name': params.name }),
    },
    body: JSON.stringify({
      jsonrpc: '2.0',
      id: 1,
      method,
      params: { ...params, _meta: STATELESS },
    }),
  });
  return { status: response.status, ...(await response.json()) };
}

beforeAll(async () => {
  at = await Deployment.open();
  mkdirSync(at.path('shelf'));
  copyFileSync(
    new URL('../../support/servers/shelf.mjs', import.meta.url),
    at.path('shelf', 'shelf.mjs'),
  );
  await at.must([
    'manifest',
    'init',
    '--name',
    'com.example/shelf',
    '--out',
    'shelf.json',
    '--env',
    'SHELF=a',
    '--',
    ...shelf('').command,
  ]);
  await at.must(['manifest', 'sign', 'shelf.json']);
  const rules = at.write(
    'policy.yaml',
    policy(1, { tools: { deploy: { deny: true, unless: { subject: 'ana' } } } }),
  );
  servers = { jobs: { ...at.server, policy: rules }, a: shelf('a'), b: shelf('b') };
  gate = await at.serve({ combined: true, plainClients: true, servers });
});
afterAll(() => at.close());

describe('the combined endpoint', () => {
  it("lists what each caller may call, and holds a call to its server's policy", async () => {
    const [ana, ben] = [await plain('ana'), await plain('ben')];
    expect(await ana.tools()).toEqual(expect.arrayContaining(['jobs__deploy', 'a__c', 'b__c']));
    expect(await ben.tools()).not.toContain('jobs__deploy');
    expect((await ben.call('jobs__deploy', { job: 'no' })).code).toBe('out_of_bounds');
    expect(await ana.call('jobs__deploy', { job: 'yes' })).toMatchObject({
      text: 'did yes',
      receipt: { tool: 'deploy' },
    });
    expect((await ana.call('deploy')).code).toBe('tool_undeclared');
  });

  it('keeps names to 64 characters, and tells long ones apart', async () => {
    const ana = await plain('ana');
    const long = (await ana.tools()).filter((name) => name.includes('very'));
    expect(long.map((name) => name.length)).toEqual([64, 64]);
    expect((await ana.call(long[1])).text).toBe('b');
    expect(combinedName('s', `${'x'.repeat(70)}1`)).not.toBe(
      combinedName('s', `${'x'.repeat(70)}2`),
    );
  });

  it('sends a prompt and a resource to their server, and refuses a resource that two list', async () => {
    const { client } = await plain('ana');
    expect((await client.listPrompts()).prompts.map(({ name }) => name)).toEqual([
      'a__greet',
      'b__greet',
    ]);
    expect((await client.getPrompt({ name: 'b__greet' })).messages[0].content).toMatchObject({
      text: 'b',
    });
    expect((await client.readResource({ uri: 'shelf:///b' })).contents).toMatchObject([
      { text: 'b' },
    ]);
    await expect(client.readResource({ uri: 'shelf:///common' })).rejects.toThrow(/Both a and b/);
    await expect(client.readResource({ uri: 'shelf:///none' })).rejects.toThrow(/No server lists/);
  });

  it('takes each answer of the client back to the server that asked', async () => {
    const client = new Client({ name: 'asked', version: '1' }, { capabilities: { roots: {} } });
    client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: 'file:///r' }] }));
    const { call } = await plain('ana', client);
    const answers = await Promise.all([call('a__roots'), call('b__roots')]);
    expect(answers.map(({ text }) => text)).toEqual(['file:///r', 'file:///r']);
  });

  it("refuses one server's token, while its own is good at each server", async () => {
    const own = gate.urls[1];
    await expect(plainClient(gate.url, await tokenFor(at, own, 'ana'))).rejects.toThrow(
      /token_invalid/,
    );
    expect(await (await plainClient(own, await tokenFor(at, gate.url, 'ana'))).tools()).toContain(
      'run',
    );
  });

  it('tells a stateless client to use a session while one server knows no other era', async () => {
    for (const method of ['server/discover', 'tools/list']) {
      expect(await stateless(method)).toMatchObject({
        status: 400,
        error: { data: { code: 'protocol_mismatch' } },
      });
    }
  });

  it('keeps its sessions when a server changes or goes, and tells them', async () => {
    const ana = await plain('ana');
    await ana.tools();
    await gate.reload({ servers: { jobs: servers.jobs, a: shelf('new') } });
    await until(() => ana.told.changes);
    expect(await ana.tools()).not.toContain('b__c');
    expect((await ana.call('a__c')).text).toBe('new');
  });

  it('marks the agent with what a resource shows it', async () => {
    const labels = at.write('labels.yaml', {
      format: 1,
      id: 'labels',
      version: 1,
      tools: { c: { data: 'pii' } },
    });
    await at.sign((manifest) => (manifest.server.endpoints = ['api.example.com:443']));
    at.write('policy.yaml', policy(2, { flows: [{ after: { data: 'pii' }, only: [] }] }));
    await gate.reload({ servers: { jobs: servers.jobs, a: { ...shelf('a'), policy: labels } } });
    const cy = await plain('cy');
    await cy.tools();
    expect((await cy.call('jobs__run', { job: 'before' })).text).toBe('did before');
    await cy.client.readResource({ uri: 'shelf:///a' });
    expect((await cy.call('jobs__run', { job: 'after' })).code).toBe('data_flow_violation');
  });

  it('serves a stateless client, over several rounds too', async () => {
    await gate.reload({ servers: { jobs: servers.jobs } });
    expect((await stateless('server/discover')).result.supportedVersions).toEqual([
      STATELESS_REVISION,
    ]);
    const { tools } = (await stateless('tools/list')).result;
    expect(tools).toContainEqual(expect.objectContaining({ name: 'jobs__run' }));
    const ran = await stateless('tools/call', { name: 'jobs__run', arguments: { job: 'alone' } });
    expect(ran.result.content).toMatchObject([{ text: 'did alone' }]);
    const { requestState } = (await stateless('tools/call', { name: 'jobs__ask' })).result;
    const answered = await stateless('tools/call', { name: 'jobs__ask', requestState });
    expect(answered.result.content).toMatchObject([{ text: 'answered' }]);
  });

  it('serves the rest while one server is down, and says when it is back', async () => {
    let isUp = true;
    const script = new Script();
    const origin = await serve(async (request, response) => {
      const body = (await request.toArray()).join('');
      if (!isUp) return void request.socket.destroy();
      if (!body.includes('"id"')) return void response.writeHead(body ? 202 : 405).end();
      const write = (text: string) =>
        void response.setHeader('content-type', 'application/json').end(text);
      script.take(body, { launch: 0, write, exit: () => undefined });
    });
    const down = { manifest: 'far.json', url: `${origin}/mcp` };
    await at.must([
      'manifest',
      'init',
      '--name',
      'com.example/far',
      '--out',
      'far.json',
      '--url',
      down.url,
    ]);
    await at.must(['manifest', 'sign', 'far.json']);
    isUp = false;
    const ana = await plain('ana');
    expect(await gate.reload({ servers: { jobs: servers.jobs, far: down } })).toContain('is down');
    expect(await ana.tools()).toContain('jobs__run');
    expect(await ana.tools()).not.toContain('far__low');
    expect((await ana.call('far__low')).code).toBe('unreachable');
    expect((await ana.call('jobs__run', { job: 'up' })).text).toBe('did up');
    const { changes } = ana.told;
    isUp = true;
    await until(() => ana.told.changes > changes);
    expect(await ana.tools()).toContain('far__low');
    expect((await ana.call('far__low')).code).toBeUndefined();
  });

  it("holds a plain client and a joined Host to the host that the gate's variable names", async () => {
    const site = new URL(await serve((_, response) => response.end('fetched')));
    await at.sign((manifest) => {
      manifest.format = 2;
      manifest.tools.download.endpoints = [`\${site}:${site.port}`];
    });
    await gate.reload({ servers: { jobs: { ...servers.jobs, vars: { site: site.hostname } } } });
    const [home, token] = [at.path('homes', 'joined'), await tokenFor(at, gate.url, 'ana')];
    const args = { url: site.href };
    const { text, receipt } = await (await plain('ana')).call('jobs__download', args);
    expect([text, receipt?.egress.contacted]).toEqual(['fetched', [site.host]]);
    const { stdout } = await at.run(['join', gate.url, '--yes', '--token', token], home);
    expect(stdout).toContain('${site} is 127.0.0.1');
    const calling = ['--args', JSON.stringify(args), '--gate', gate.urls[1], '--token', token];
    const { result } = await at.must(['invoke', 'download', ...calling], home);
    expect(result.content).toMatchObject([{ text: 'fetched' }]);
  });

  it('refuses a clash of names at the start', async () => {
    const starting = at.serve(
      { combined: true, servers: { a: shelf('a'), a__b: shelf('b') } },
      at.newHome(),
    );
    await expect(starting).rejects.toThrow(/would both be .*a__b__c/);
  });
});
