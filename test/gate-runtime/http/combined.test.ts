import { copyFileSync, mkdirSync } from 'node:fs';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { ListRootsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';

import { combinedName } from '../../../gate-runtime/http/combined/names.js';
import { Deployment, type GateProcess, policy, until } from '../../support/deployment.js';
import { plainClient, tokenFor } from '../../support/team.js';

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

  it('refuses a clash of names at the start', async () => {
    const starting = at.serve(
      { combined: true, servers: { a: shelf('a'), a__b: shelf('b') } },
      at.newHome(),
    );
    await expect(starting).rejects.toThrow(/would both be .*a__b__c/);
  });
});
