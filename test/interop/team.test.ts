import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { UnauthorizedError } from '@modelcontextprotocol/sdk/client/auth.js';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { execa } from 'execa';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';

import { RECEIPT } from '../../src/core/receipt/receipt.js';
import { ROOT, User } from '../support/cli.js';
import { gateProcess } from '../support/gate-process.js';
import { browse, serve, startProvider } from '../support/oidc.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { plainClient } from '../support/team.js';
import { pythonEnv } from '../support/tools.js';

describe.skipIf(lacks('python3', ...SANDBOX))('a client with no acle', { timeout: 900_000 }, () => {
  const ana = new User();
  const [notes, memory] = [ana.path('notes'), ana.path('memory')];
  let provider: Awaited<ReturnType<typeof startProvider>>;
  let gate: Awaited<ReturnType<typeof gateProcess>>;
  let [url, redirect, accessToken] = ['', '', ''];
  const calls = (text: string): [string, Record<string, unknown>][] => [
    ['files__write_file', { path: join(notes, 'a.txt'), content: text }],
    ['memory__delete_entities', { entityNames: [text] }],
    ['everything__echo', { message: text }],
  ];

  function expectServed(
    results: { isError?: unknown; _meta?: Record<string, unknown> }[],
    text: string,
  ) {
    const receipts = results.map(({ _meta }) => RECEIPT.peek(String(_meta?.['acle/receipt'])));
    expect(receipts).toMatchObject(
      calls(text).map(() => ({ outcome: 'ok', risk: 'high', host: 'gate', sub: 'tester' })),
    );
    expect(readFileSync(join(notes, 'a.txt'), 'utf8')).toBe(text);
    expect(provider.grants.splice(0)).toEqual(['authorization_code']);
  }

  beforeAll(async () => {
    provider = await startProvider();
    redirect = `${await serve((request, response) => response.end(request.url))}/callback`;
    for (const folder of [notes, memory]) mkdirSync(folder);
    writeFileSync(
      ana.path('policy.yaml'),
      'format: 1\nid: all\nversion: 1\nrules: [{ risk: high }]\n',
    );
    const servers = {
      files: { manifest: 'files.json', command: ['mcp-server-filesystem', notes] },
      memory: {
        manifest: 'memory.json',
        command: ['mcp-server-memory'],
        env: { MEMORY_FILE_PATH: join(memory, 'graph.jsonl') },
      },
      everything: { manifest: 'everything.json', command: ['mcp-server-everything'] },
    };
    const oauth = { issuer: provider.issuer, scopes: ['tools'] };
    writeFileSync(
      ana.path('acle.yaml'),
      JSON.stringify({
        format: 1,
        combined: true,
        plainClients: true,
        oauth,
        policy: 'policy.yaml',
        servers,
      }),
    );
    for (const [name, grants] of Object.entries({
      files: ['--write', notes],
      memory: ['--write', memory],
      everything: [],
    })) {
      await ana.must(['manifest', 'init', '--config', 'acle.yaml', '--server', name, ...grants]);
      await ana.must(['manifest', 'sign', `${name}.json`]);
    }
    expect(JSON.parse(readFileSync(ana.path('files.json'), 'utf8')).tools.write_file.object).toBe(
      '/path',
    );
    gate = await gateProcess(ana.run(['gate', 'serve', '--config', 'acle.yaml']), ana.home);
    [url] = gate.url.split('\n');
  }, 900_000);
  afterAll(() => gate.stop());

  it('logs in once with the TypeScript SDK, and makes high-risk calls to three servers', async () => {
    const kept: Record<string, never> = {};
    const keep = (name: string) => (value: unknown) => void (kept[name] = value as never);
    const authProvider = {
      redirectUrl: redirect,
      clientMetadata: { redirect_uris: [redirect], token_endpoint_auth_method: 'none' },
      clientInformation: () => kept.client,
      saveClientInformation: keep('client'),
      tokens: () => kept.tokens,
      saveTokens: keep('tokens'),
      codeVerifier: () => kept.verifier,
      saveCodeVerifier: keep('verifier'),
      redirectToAuthorization: keep('page'),
    };
    const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
    const first = transport();
    await expect(new Client({ name: 'plain', version: '1' }).connect(first)).rejects.toThrow(
      UnauthorizedError,
    );
    await first.finishAuth(
      new URL(await browse(String(kept.page)), redirect).searchParams.get('code')!,
    );
    const client = new Client({ name: 'plain', version: '1' });
    await client.connect(transport());
    const results = [];
    for (const [name, args] of calls('ts'))
      results.push(await client.callTool({ name, arguments: args }));
    await client.close();
    accessToken = kept.tokens['access_token'];
    expectServed(results, 'ts');
  });

  it('is named in the log for both ends of a move', async () => {
    const [source, destination] = [join(notes, 'old.txt'), join(notes, 'new.txt')];
    writeFileSync(source, '');
    const { call, client } = await plainClient(url, accessToken);
    expect((await call('files__move_file', { source, destination })).code).toBeUndefined();
    await client.close();
    for (const path of [source, destination]) {
      const { entries } = await ana.must(['audit', 'show', '--object', path]);
      expect(entries).toMatchObject([{ tool: 'move_file', subject: 'tester' }]);
    }
  });

  it('does the same with the Python SDK', async () => {
    const { python } = await pythonEnv('mcp>=2');
    const child = execa(python, [
      join(ROOT, 'test/fixtures/python-client/team.py'),
      url,
      JSON.stringify(calls('py')),
      redirect,
    ]);
    let results = [];
    for await (const line of child) {
      if (line.startsWith('http')) child.stdin.write(`${await browse(line)}\n`);
      else results = JSON.parse(line);
    }
    expectServed(results, 'py');
  });
});
