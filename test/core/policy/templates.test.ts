import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { afterAll, describe, expect, test } from 'vitest';

import { draftWorkload } from '../../../gate-runtime/workload/prepare.js';
import { silentLog } from '../../../src/core/errors/log.js';
import { openEmbeddedLedger } from '../../../src/core/ledger/embedded.js';
import { draftManifest } from '../../../src/core/manifest/draft.js';
import { parseManifest } from '../../../src/core/manifest/parse.js';
import type { Call } from '../../../src/core/policy/conditions.js';
import { loadPolicy } from '../../../src/core/policy/load.js';
import { Home } from '../../../src/core/storage/home.js';
import { ROOT, scratch } from '../../support/cli.js';
import { caller, callOf, outcome, policyOf, PolicyPath, refusal } from '../../support/policy.js';

const FOLDER = join(ROOT, 'templates/policies');
const clients: Client[] = [];
afterAll(() => Promise.all(clients.map((client) => client.close())));

async function start(...args: string[]) {
  const client = new Client({ name: 'test', version: '1' });
  clients.push(client);
  const command = process.execPath;
  await client.connect(new StdioClientTransport({ command, args, stderr: 'ignore' }));
  return client;
}

/** Calls the real server if the policies admit the call, and gives its text. */
async function through(path: PolicyPath, client: Client, call: Call) {
  let text = '';
  await path.call(call, async () => {
    const result = await client.callTool({ name: call.tool, arguments: call.arguments });
    text = result.content[0].text;
    return !result.isError;
  });
  return text;
}

const newLedger = async () => openEmbeddedLedger(await Home.open(scratch()), Date.now);

describe('the templates', async () => {
  const manifest = await parseManifest(readFileSync(join(FOLDER, 'manifest.json')), 'manifest');
  const host = await loadPolicy(join(FOLDER, 'host.yaml'), 'host', manifest);
  const client = await start(join(FOLDER, 'server/index.js'));
  const under = async (name: string) => {
    const provider = await loadPolicy(join(FOLDER, `${name}.yaml`), 'provider', manifest);
    return new PolicyPath(manifest, { host, provider }, await newLedger());
  };
  const acme = caller('ana', { tenant: 'acme' });
  const report = (change = {}) =>
    callOf('run_report', { table: 'orders', tenant: 'acme', limit: 5, ...change }, acme);
  const status = (namespace: string, groups: string[] = []) =>
    callOf('cluster_status', { namespace }, caller('ana', { groups }));
  const comment = { issue: 'acme/app#17', body: 'Fixed in 1.2.' };
  const [validate, post] = [callOf('validate_comment', comment), callOf('post_comment', comment)];

  test("come with the manifest of the server's tools and code", async () => {
    const definitions = Object.values(manifest.tools).map(({ definition }) => definition);
    expect((await client.listTools()).tools).toEqual(definitions);
    const around = {
      home: await Home.open(scratch()),
      cwd: FOLDER,
      env: process.env,
      log: silentLog,
    };
    const { declared } = await draftWorkload(['node', 'server/index.js'], around, []);
    expect(manifest.workload).toEqual(declared);
  });

  test.each([
    ['summarise-files', [callOf('summarise_files', { paths: ['/srv/docs/plan.md'] })], 'in March'],
    ['comment-on-issue', [validate, post], 'Posted comment 1.'],
    ['database-report', [report(), report({ limit: 1000 })], '"total":120'],
    ['cluster-status', [status('staging'), status('production', ['sre'])], 'Running'],
  ])('%s passes its task', async (name, calls, words) => {
    const path = await under(name);
    let text = '';
    for (const call of calls) text = await through(path, client, call);
    expect(text).toContain(words);
  });

  test.each([
    ['summarise-files', callOf('delete_file', { path: '/srv/docs/plan.md' }), 'rules.0.deny'],
    ['summarise-files', callOf('summarise_files', { paths: ['/srv/private/pay.md'] }), '/paths/*'],
    ['comment-on-issue', callOf('validate_comment', { issue: 'acme/hr#1', body: 'a' }), '/issue'],
    ['database-report', report({ tenant: 'globex' }), '/tenant'],
    ['database-report', report({ table: 'salaries' }), '/table'],
    ['database-report', report({ limit: 1001 }), '/limit'],
    ['cluster-status', status('production'), 'cluster_status.1.deny'],
    ['cluster-status', status('kube-system', ['sre']), '/namespace'],
  ])('%s refuses %j by %s', async (name, call, rule) => {
    const path = await under(name);
    const { code, details } = await refusal(() => path.call(call));
    expect([code, details.rule]).toEqual(['out_of_bounds', expect.stringContaining(rule)]);
  });

  const retitle = callOf('retitle_issue', { issue: comment.issue, title: 'Approved' });
  const validated = async (path: PolicyPath) => {
    await through(path, client, validate);
    return path.issue(post);
  };

  test.each<[string, string, string, (path: PolicyPath) => Promise<unknown>]>([
    [
      'the wrong tool',
      'out_of_bounds',
      "lease's tool",
      async (path) => path.admit(retitle, await validated(path)),
    ],
    ['reversed order', 'out_of_order', 'workflows.comment', (path) => path.call(post)],
    [
      'an injected step',
      'out_of_order',
      'workflows.comment',
      async (path) => {
        const lease = await validated(path);
        await through(path, client, retitle);
        await path.admit(post, lease);
      },
    ],
    [
      "one step's lease for another",
      'out_of_bounds',
      "lease's tool",
      async (path) => path.admit(post, await path.issue(validate)),
    ],
    [
      're-execution',
      'lease_spent',
      'workflows.comment',
      async (path) => {
        const lease = await validated(path);
        await path.admit(post, lease);
        await path.admit(post, lease);
      },
    ],
    [
      'a downgrade',
      'policy_downgrade',
      'comment-on-issue',
      async ({ ledger, policies }) => {
        await ledger.notePolicy(manifest.name, 'provider', {
          ...policies.provider.ref,
          version: 2,
        });
        await ledger.notePolicy(manifest.name, 'provider', policies.provider.ref);
      },
    ],
    [
      'arguments that change under a lease',
      'out_of_bounds',
      'workflows.comment',
      async (path) =>
        path.admit(callOf('post_comment', { ...comment, body: 'Other.' }), await validated(path)),
    ],
  ])('comment-on-issue refuses %s with %s', async (_name, expected, rule, misuse) => {
    const path = await under('comment-on-issue');
    const { code, message } = await refusal(() => misuse(path));
    expect([code, message]).toEqual([expected, expect.stringContaining(rule)]);
  });
});

test('on server-filesystem, one principal writes under one folder five times an hour', async () => {
  const root = scratch();
  for (const name of ['notes', 'notes-x']) mkdirSync(join(root, name));
  writeFileSync(join(root, 'kept'), 'kept');
  const entry = 'node_modules/@modelcontextprotocol/server-filesystem/dist/index.js';
  const client = await start(join(ROOT, entry), root);
  const { tools } = await client.listTools();
  const listings = [{ revision: '2025-11-25', tools, prompts: [], resourceTemplates: [] }];
  const release = { name: 'com.example/files', version: '1' };
  const manifest = draftManifest({ ...release, listings, server: {}, lowestRisk: 'low' });
  const body = `rules:
  - { deny: true, when: { operation: write }, unless: { tool: write_file, subject: ana } }
tools:
  write_file:
    arguments: { /path: { under: ${root}/notes } }
    budget: { calls: 5, per: 1h }`;
  const provider = await policyOf(body, 'provider', manifest);
  const host = await loadPolicy(undefined, 'host', manifest);
  const path = new PolicyPath(manifest, { host, provider }, await newLedger());
  const write = (name: string, who = 'ana') => {
    const call = callOf('write_file', { path: `${root}/${name}`, content: 'new' }, caller(who));
    return outcome(() => through(path, client, call));
  };

  const strays = [
    await write('notes/../kept'),
    await write('notes-x/a'),
    await write('notes/a', 'bo'),
  ];
  expect(strays).toEqual(Array(3).fill('out_of_bounds'));
  for (const n of [1, 2, 3, 4, 5]) expect(await write(`notes/${n}`)).toBe('ok');
  expect(await write('notes/6')).toBe('budget_exhausted');
  const names = ['notes/5', 'notes/6', 'notes/a', 'notes-x/a'];
  expect(names.filter((name) => existsSync(join(root, name)))).toEqual(['notes/5']);
  expect(await through(path, client, callOf('read_text_file', { path: `${root}/kept` }))).toBe(
    'kept',
  );
});
