import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import * as types from '@modelcontextprotocol/sdk/types.js';
import { describe, expect, it, onTestFinished, vi } from 'vitest';

import { ROOT, User } from '../support/cli.js';
import { gated, listening, sdkClient } from '../support/peers.js';

const WAIT = { timeout: 30_000 };
const textOf = ({ content }) => content[0].text;
const lazily = (argv: string[], ...flags: string[]) => argv.toSpliced(3, 0, '--lazy', ...flags);
const names = ({ tools }) => tools.map(({ name }) => name);

/** A signed stand-in server with these traits. */
async function sleeper(...traits: string[]) {
  const user = new User();
  const script = user.path('server', 'sleeper.mjs');
  cpSync(join(ROOT, 'test/support/servers/sleeper.mjs'), script);
  const argv = lazily(await gated(user, ['--', 'node', script, ...traits]));
  const manifest = () => JSON.parse(readFileSync(user.path('manifest.json'), 'utf8'));
  const hasGate = () => existsSync(join(user.home, 'audit'));
  return { user, script, argv, manifest, hasGate };
}

describe('acle connect --lazy', () => {
  it('lists from the manifest, and launches once, at the first calls', async () => {
    const { user, argv, manifest, hasGate } = await sleeper('logs', 'no-resources');
    expect(manifest()).toMatchObject({ format: 1, resourceTemplates: {} });
    const client = await sdkClient('1', user, argv, true);
    const changed = vi.fn();
    client.setNotificationHandler(types.ToolListChangedNotificationSchema, changed);
    expect(client.getInstructions()).toBe('Sleep well.');
    expect(names(await client.listTools())).toEqual(['heard', 'other']);
    expect((await client.listResources()).resources).toEqual([]);
    expect((await client.listResourceTemplates()).resourceTemplates).toEqual([]);
    await client.ping();
    await client.setLoggingLevel('error');
    expect(hasGate()).toBe(false);

    const results = await Promise.all([1, 2, 3].map(() => client.callTool({ name: 'heard' })));
    for (const result of results) {
      expect(result._meta).toHaveProperty('acle/receipt');
      expect(JSON.parse(textOf(result))).toMatchObject({
        greeting: { clientInfo: { name: 'test' }, capabilities: { sampling: {} } },
        level: 'error',
      });
    }
    expect(client.printed().match(/sleeper is launched/g)).toHaveLength(1);
    await client.listTools();
    expect(changed).not.toHaveBeenCalled();
    // The greeting offered this, and the server has no such method.
    expect((await client.listResourceTemplates()).resourceTemplates).toEqual([]);
  });

  it('launches a server that has resources to list them', async () => {
    const { user, argv, manifest, hasGate } = await sleeper('resources');
    expect(manifest()).not.toHaveProperty('resourceTemplates');
    const client = await sdkClient('1', user, argv);
    await client.listTools();
    expect(hasGate()).toBe(false);
    expect((await client.listResources()).resources).toEqual([{ name: 'a', uri: 'a:a' }]);
  });

  it('still quarantines a changed tool, and tells the client of each list that was wrong', async () => {
    const { user, argv } = await sleeper();
    const client = await sdkClient('1', user, [...argv, 'drifts', 'resources']);
    const changed: string[] = [];
    client.fallbackNotificationHandler = async ({ method }) => void changed.push(method);
    expect(names(await client.listTools())).toEqual(['heard', 'other']);
    expect((await client.listResources()).resources).toEqual([]);
    const refused = await client.callTool({ name: 'other' });
    expect(refused._meta?.['acle/denial']).toMatchObject({ code: 'tool_drifted', ran: false });
    await vi.waitFor(() => expect(changed).toHaveLength(2), WAIT);
    expect(changed.map((it) => it.split('/')[1])).toEqual(['tools', 'resources']);
    expect(names(await client.listTools())).toEqual(['heard']);
    expect((await client.listResources()).resources).toHaveLength(1);
  });

  it('measures the code at the launch, and tries again after a refusal', async () => {
    const { user, argv, script } = await sleeper();
    const honest = readFileSync(script);
    const client = await sdkClient('1', user, argv);
    appendFileSync(script, '// changed');
    const refused = await client.callTool({ name: 'heard' });
    expect(refused._meta?.['acle/denial']).toMatchObject({ code: 'workload_mismatch', ran: false });
    expect(client.printed()).not.toContain('is launched');
    writeFileSync(script, honest);
    expect((await client.callTool({ name: 'heard' })).isError).toBeUndefined();

    const crashing = await sdkClient('1', user, [...argv, 'crashes']);
    expect(await crashing.callTool({ name: 'heard' })).toMatchObject({
      isError: true,
      _meta: { 'acle/denial': { code: 'server_failed', ran: false } },
    });
  });

  it('answers a ping during a launch, and after one that failed', async () => {
    const { user, argv } = await sleeper();
    const waiting = await sdkClient('1', user, [...argv, 'hangs']);
    waiting.callTool({ name: 'heard' }).catch(() => undefined);
    await vi.waitFor(() => expect(waiting.printed()).toContain('is launched'), WAIT);
    expect(await waiting.ping()).toEqual({});

    const failed = await sdkClient('1', user, [...argv, 'crashes']);
    expect((await failed.callTool({ name: 'heard' })).isError).toBe(true);
    expect(await failed.ping()).toEqual({});
    expect(failed.printed().match(/^\S+ sleeper is launched/gm)).toHaveLength(1);
  });

  it('checks the signature and both policies before it answers', async () => {
    const { user, argv, hasGate } = await sleeper('resources');
    const policy = (id: string, rule: string) => {
      writeFileSync(
        user.path(`${id}.yaml`),
        `format: 1\nid: ${id}\nversion: 1\nrules:\n  - ${rule}\n`,
      );
      return `${id}.yaml`;
    };
    const provider = policy(
      'provider',
      '{ when: { tool: other }, unless: { group: leads }, deny: true }',
    );
    const host = policy('host', '{ when: { feature: resources }, deny: true }');
    const flags = ['--policy', provider, '--host-policy', host];
    const member = await sdkClient('1', user, argv.toSpliced(3, 0, ...flags));
    const lead = await sdkClient('1', user, argv.toSpliced(3, 0, ...flags, '--group', 'leads'));
    expect(names(await member.listTools())).toEqual(['heard']);
    expect(names(await lead.listTools())).toEqual(['heard', 'other']);
    expect((await member.listResources()).resources).toEqual([]);
    expect(hasGate()).toBe(false);

    appendFileSync(user.path('manifest.json'), ' ');
    expect(await user.json(argv.slice(2), { input: '' })).toMatchObject({ ok: false, exitCode: 3 });
  });

  it("answers in the server's revision, also to a client that tries the newer era first", async () => {
    const { user, argv, hasGate } = await sleeper('old');
    const client = await sdkClient('2 auto', user, argv);
    expect(client.getNegotiatedProtocolVersion()).toBe('2025-03-26');
    expect(names(await client.listTools())).toHaveLength(2);
    expect(hasGate()).toBe(false);
    expect((await client.callTool({ name: 'heard' })).isError).toBeUndefined();
  });

  it('serves a stateless client, and keeps its subscription for the launch', async () => {
    const user = new User();
    const argv = await gated(user, [
      '--',
      'node',
      join(ROOT, 'test/fixtures/conformant/server.mjs'),
    ]);
    const manifest = JSON.parse(readFileSync(user.path('manifest.json'), 'utf8'));
    const gone = { definition: { name: 'gone', inputSchema: { type: 'object' } }, risk: 'low' };
    const edited = { ...manifest, eager: false, format: 2, tools: { ...manifest.tools, gone } };
    writeFileSync(user.path('manifest.json'), JSON.stringify(edited));
    await user.must(['manifest', 'sign', 'manifest.json']);
    const client = await sdkClient('2 auto', user, lazily(argv));
    const changed = vi.fn();
    client.setNotificationHandler('notifications/tools/list_changed' as never, changed);
    expect(client.getNegotiatedProtocolVersion()).toBe('2026-07-28');
    await client.listen({ toolsListChanged: true });
    expect(names(await client.listTools())).toContain('gone');
    expect(existsSync(join(user.home, 'audit'))).toBe(false);
    expect((await client.callTool({ name: 'test_simple_text' })).isError).toBeFalsy();
    await vi.waitFor(() => expect(changed).toHaveBeenCalled(), WAIT);
    expect(names(await client.listTools())).not.toContain('gone');
  });

  it('launches at once a server that its manifest cannot stand in for', async () => {
    const { user, argv, manifest } = await sleeper('experimental');
    expect(manifest()).toMatchObject({ format: 2, eager: true });
    const client = await sdkClient('1', user, argv);
    expect(client.getServerCapabilities()?.experimental).toEqual({ channel: {} });

    // It lists more tools to a client that can do more.
    const everything = await gated(user, ['--', 'mcp-server-everything']);
    expect(manifest().eager).toBe(true);
    const listed = names(await (await sdkClient('1', user, lazily(everything))).listTools());
    expect(listed.length).toBeLessThan(Object.keys(manifest().tools).length);
  });

  it("lets a real server learn the client's roots before the first call", async () => {
    const user = new User();
    const root = user.path('project');
    mkdirSync(root);
    const [command, ...args] = lazily(
      await gated(user, ['--', 'mcp-server-filesystem'], ['--read', root]),
    );
    const client = new Client({ name: 'test', version: '1' }, { capabilities: { roots: {} } });
    client.setRequestHandler(types.ListRootsRequestSchema, async () => {
      await new Promise((resolve) => setTimeout(resolve, 300));
      return { roots: [{ uri: pathToFileURL(root).href }] };
    });
    onTestFinished(() => client.close());
    const launch = { command, args, cwd: user.cwd, env: user.env, stderr: 'ignore' as const };
    await client.connect(new StdioClientTransport(launch));
    expect(
      textOf(await client.callTool({ name: 'list_allowed_directories', arguments: {} })),
    ).toContain(root);
  });

  it('does the same over HTTP, and has no use with --gate', async () => {
    const { user, argv, hasGate } = await sleeper();
    const token = 'a-token-of-sixteen-letters';
    const words = argv.toSpliced(3, 0, '--listen', '0').slice(2);
    const { url, stop } = await listening(user, words, { ACLE_CONNECT_TOKEN: token });
    onTestFinished(async () => void (await stop()));
    const client = new Client({ name: 'test', version: '1' });
    const requestInit = { headers: { authorization: `Bearer ${token}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
    expect(names(await client.listTools())).toHaveLength(2);
    expect(hasGate()).toBe(false);
    expect((await client.callTool({ name: 'heard' })).isError).toBeUndefined();
    await client.close();
    expect(await user.json(['connect', '--lazy', '--gate', url])).toMatchObject({ code: 'usage' });
  });
});
