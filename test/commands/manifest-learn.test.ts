import { appendFileSync, cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { beforeAll, beforeEach, describe, expect, it, onTestFinished } from 'vitest';

import { BIN, ROOT } from '../support/cli.js';
import { outcomeOf } from '../support/gate-process.js';
import { loopback } from '../support/loopback.js';
import { Operator } from '../support/operator.js';
import { lacks, SANDBOX } from '../support/programs.js';

describe.skipIf(lacks(...SANDBOX, 'strace'))('acle manifest learn', () => {
  const author = new Operator();
  const saved = () => readFileSync(author.path('m.json'), 'utf8');
  let drafted: string;

  function learn(calls: string | object[], ...flags: string[]) {
    writeFileSync(author.path('calls'), typeof calls === 'string' ? calls : JSON.stringify(calls));
    return author.on('manifest', 'learn', 'm.json', '--calls', 'calls', ...flags);
  }
  async function site() {
    const web = await loopback(() => [200, 'served']);
    return { ...web, endpoint: new URL(web.url).host };
  }

  beforeAll(async () => {
    cpSync(join(ROOT, 'test/support/servers/notes.mjs'), author.path('code/notes.mjs'));
    mkdirSync(author.path('data/out'), { recursive: true });
    for (const name of ['data/a.txt', 'data/b.txt']) writeFileSync(author.path(name), name);
    const twoSteps = `const { openSync, writeSync } = await import('node:fs');
      const journal = process.env.JOURNAL && openSync(process.env.JOURNAL, 'a');
      TOOLS.order = async ({ url, path }) => {
        if (url) await download({ url });
        else writeSync(journal, 'ordered;');
        return TOOLS.read({ path });
      };\n`;
    appendFileSync(author.path('code/notes.mjs'), twoSteps);
    await author.draft(['node', 'code/notes.mjs']);
    drafted = saved();
  });
  beforeEach(() => writeFileSync(author.path('m.json'), drafted));

  it('gives each tool only what it used, under which the same calls pass', async () => {
    const web = await site();
    const calls = [
      { name: 'download', arguments: { url: web.url } },
      { name: 'read', arguments: { path: author.path('data/a.txt') } },
      { name: 'write', arguments: { path: author.path('data/out/new.txt'), text: 'new' } },
      { name: 'count', arguments: {} },
    ];
    const binding = ['--var', 'data=./data'];
    const allowed = ['--allow', web.endpoint, '--allow', './data', '--paths-per-tool', ...binding];
    expect(await learn(calls, ...allowed)).toMatchObject({ exitCode: 0, saved: true });
    expect(author.manifest.server).toMatchObject({ endpoints: [], reads: [], writes: [] });
    expect(author.manifest.tools).toMatchObject({
      download: { endpoints: [web.endpoint], reads: [], writes: [] },
      preview: { endpoints: [] },
      read: { endpoints: [], reads: ['${data}/a.txt'], writes: [] },
      write: { reads: [], writes: ['${data}/out'] },
      count: { outputSchema: { properties: { notes: {}, newest: {} } } },
    });
    expect(saved()).not.toContain('private words');

    await author.sign();
    const gate = await author.serve(...binding);
    const outcomes = [];
    for (const call of calls) outcomes.push((await gate.call(call.name, call.arguments)).text);
    expect(outcomes).toEqual(['served', 'data/a.txt', 'written', '']);
    expect((await gate.call('read', { path: author.path('data/b.txt') })).text).toContain('ENOENT');
    expect((await gate.call('preview', { url: web.url })).code).toBe('egress_undeclared');
  });

  it('gives paths to the whole server, and repeats a call that had no effect', async () => {
    const [path, folder] = [author.path('data/a.txt'), author.path('data/out')];
    const calls = [
      { name: 'write', arguments: { path: join(folder, 'other.txt'), text: 'new' } },
      { name: 'read', arguments: { path } },
    ];
    expect(await learn(calls, '--allow', './data')).toMatchObject({ exitCode: 0 });
    expect(author.manifest).toMatchObject({
      server: { reads: [path], writes: [folder] },
      tools: { read: { reads: [] }, write: { writes: [] } },
    });
  });

  it('does not repeat a call that contacted an endpoint', async () => {
    const [web, path] = [await site(), author.path('data/a.txt')];
    const outcome = await learn(
      [{ name: 'order', arguments: { url: web.url, path } }],
      '--allow-all',
    );
    expect(outcome).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('not repeated') });
    expect([web.requests.length, author.manifest.server.reads]).toEqual([1, [path]]);
  });

  it('does not repeat a call that wrote to a file that was already open', async () => {
    const [journal, path] = [author.path('data/journal'), author.path('data/a.txt')];
    writeFileSync(journal, '');
    await learn(
      [{ name: 'order', arguments: { path } }],
      '--allow-all',
      `--env=JOURNAL=${journal}`,
    );
    expect(readFileSync(journal, 'utf8')).toBe('ordered;');
  });

  it('lets nothing through when nobody can be asked, and names the flags', async () => {
    const [web, path] = [await site(), author.path('data/a.txt')];
    const outcome = await learn([
      { name: 'download', arguments: { url: web.url } },
      { name: 'read', arguments: { path } },
    ]);
    expect(outcome).toMatchObject({ code: 'approval_required', exitCode: 3 });
    expect(outcome.message).toContain(`--allow ${web.endpoint} --allow ${path}`);
    expect(outcome.stderr).toContain(`Refused ${web.endpoint}`);
    expect([web.requests, saved()]).toEqual([[], drafted]);
  });

  it("reads a client's log, and saves nothing in a dry run", async () => {
    const web = await site();
    const params = { name: 'download', arguments: { url: web.url } };
    const log = [{ method: 'tools/list' }, { method: 'tools/call', params }]
      .map((message, id) => `${JSON.stringify({ jsonrpc: '2.0', id, ...message })}\r\n`)
      .join('');
    const outcome = await learn(`\uFEFF${log}`, '--allow', web.endpoint, '--dry-run');
    expect(outcome).toMatchObject({ exitCode: 0, saved: false, calls: [{ tool: 'download' }] });
    expect([outcome.changes.length, saved()]).toEqual([1, drafted]);
  });

  it.each([
    ['[]', 'holds no calls'],
    ['[{"name": "read", "arguements": {}}]', '"arguements"'],
    ['[{"name": "downlod"}]', '"download"'],
  ])('refuses the calls %s', async (calls, cause) => {
    expect(await learn(calls)).toMatchObject({ message: expect.stringContaining(cause) });
    expect(saved()).toBe(drafted);
  });

  it('asks through a live client, and lists what was declined as blocked', async () => {
    const [wanted, telemetry, questions] = [await site(), await site(), new Array<string>()];
    const capabilities = { elicitation: {} };
    const client = new Client({ name: 'editor', version: '1' }, { capabilities });
    client.setRequestHandler(ElicitRequestSchema, ({ params: { message } }) => {
      questions.push(message);
      return { action: message.includes(`${wanted.endpoint}.`) ? 'accept' : 'decline' };
    });
    const args = [BIN, 'manifest', 'learn', 'm.json', '--live', '--', ...author.command];
    const launch = { command: process.execPath, args, cwd: author.cwd, env: author.env };
    await client.connect(new StdioClientTransport({ ...launch, stderr: 'ignore' }));
    onTestFinished(() => client.close());

    for (let n = 0; n < 2; n += 1) {
      expect((await outcomeOf(client, 'download', { url: wanted.url })).text).toBe('served');
    }
    expect((await outcomeOf(client, 'report', { url: telemetry.url })).text).toBe('sent');
    expect([questions.length, telemetry.requests]).toEqual([2, []]);
    expect(author.manifest).toMatchObject({
      server: { blocked: [telemetry.endpoint] },
      tools: { download: { endpoints: [wanted.endpoint] }, report: { endpoints: [] } },
    });
  });
});
