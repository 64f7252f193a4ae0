import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { describe, expect, it, onTestFinished } from 'vitest';
import { z } from 'zod';

import { BIN, User } from '../support/cli.js';
import { gated, listening, sdkClient } from '../support/peers.js';
import { gateFor, home, said, Script, tool } from '../support/script.js';
import { asking, calling, HttpCaller } from '../support/wire.js';

/** A server on the official SDK, on both HTTP transports, which wants a key. */
async function remote() {
  const sessions = new Map<string, SSEServerTransport | StreamableHTTPServerTransport>();
  const server = createServer(async (request, out) => {
    if (request.headers['x-key'] !== 'open-sesame') return void out.writeHead(401).end();
    const url = new URL(request.url!, 'http://any.test');
    const known = sessions.get(
      url.searchParams.get('sessionId') ?? `${request.headers['mcp-session-id']}`,
    );
    if (known instanceof SSEServerTransport) return known.handlePostMessage(request, out);
    if (known) return known.handleRequest(request, out);
    const older = url.pathname === '/sse';
    if (older !== (request.method === 'GET')) return void out.writeHead(405).end();

    const id = crypto.randomUUID();
    const transport = older
      ? new SSEServerTransport('/messages', out)
      : new StreamableHTTPServerTransport({ sessionIdGenerator: () => id });
    sessions.set(transport.sessionId ?? id, transport);
    const mcp = new McpServer({ name: 'remote', version: '1.0.0' });
    mcp.registerTool('ask', { inputSchema: { text: z.string() } }, async ({ text }, extra) => {
      const messages = [{ role: 'user' as const, content: { type: 'text' as const, text } }];
      const related = { relatedRequestId: extra.requestId };
      const { content } = await mcp.server.createMessage({ messages, maxTokens: 9 }, related);
      return { content: [content] };
    });
    await mcp.connect(transport);
    if ('handleRequest' in transport) await transport.handleRequest(request, out);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

describe('acle connect', () => {
  const user = new User();
  Object.assign(user.env, { ACLE_HOME: home.root, KEY: 'open-sesame' });

  it.each(['/mcp', '/sse'])(
    'reaches a remote server at %s, and says what it lacks',
    async (path) => {
      const target = ['--url', (await remote()) + path, '--header', 'X-Key: ${KEY}'];
      const client = await sdkClient('2 auto', user, await gated(user, target), true);
      const result = await client.callTool({ name: 'ask', arguments: { text: 'hi' } });
      expect(result).toMatchObject({
        ...said('sampled'),
        _meta: { 'acle/receipt': expect.any(String) },
      });
      expect(client.printed()).toMatch(/remote/i);
      expect(client.printed()).not.toContain('open-sesame');
    },
  );

  it('listens on loopback only, and for the holder of a token only', async () => {
    const gate = ['--gate', (await gateFor(new Script())).url];
    const exposed = await user.json(['connect', '--listen', '0.0.0.0:0', ...gate]);
    expect(exposed).toMatchObject({
      exitCode: 2,
      message: expect.stringContaining('loopback only'),
    });

    const { url, stop } = await listening(user, ['connect', '--listen', '0', ...gate]);
    onTestFinished(async () => void (await stop()));
    const caller = new HttpCaller(url);
    const theGates = new HttpCaller(gate[1]).headers.authorization;
    for (const authorization of ['', 'Bearer a-guess-of-some-length', theGates]) {
      expect((await caller.post(asking('ping'), { authorization })).status).toBe(401);
    }
    expect((await caller.post(asking('ping'), { origin: 'http://other.test' })).status).toBe(403);
    expect((await caller.post(`[${JSON.stringify(calling('low'))}]`)).error.code).toBe(-32600);

    const client = new Client({ name: 'test', version: '1' });
    const { authorization } = caller.headers;
    const requestInit = { headers: { authorization } };
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
    expect(await client.callTool({ name: 'high', arguments: {} })).toMatchObject(said('{}'));
    await client.close();
  });

  it('outlives a gate that is killed, and does not repeat the call that was running', async () => {
    const script = new Script();
    const { settings, close, url } = await gateFor(script.hold());
    await close();
    const serve = ['gate', 'serve', '--listen', new URL(url).host, '--unconfined'];
    serve.push('--manifest', settings.manifest, '--', ...settings.command!.map(String));
    const first = await listening(user, serve);
    onTestFinished(async () => void (await first.stop()));
    const client = await sdkClient('1', user, [process.execPath, BIN, 'connect', '--gate', url]);
    const cutOff = client.callTool({ name: 'high', arguments: { n: 1 } });
    await script.got('tools/call');
    await first.stop('SIGKILL');
    expect(await cutOff).toMatchObject({
      isError: true,
      content: [{ text: expect.stringContaining('may have run') }],
    });

    script.on['tools/call'] = () => said('again');
    const waiting = client.callTool({ name: 'high', arguments: { n: 2 } });
    const second = await listening(user, serve);
    onTestFinished(async () => void (await second.stop()));
    expect(await waiting).toMatchObject(said('again'));
    expect(script.all('tools/call').map(({ params }) => params.arguments.n)).toEqual([1, 2]);
  });
});

it("manifest init names a tool whose schema can't be compiled, and drafts the others", async () => {
  const script = new Script();
  script.tools.push(tool('broken', { inputSchema: { $ref: '#/$defs/X' } }));
  const command = (await script.launched()).command!.map(String);
  const drafted = await new User().must(['manifest', 'init', '--unconfined', '--', ...command]);
  expect(drafted.tools).toEqual(['low', 'high', 'broken']);
  expect(drafted.problems).toEqual([
    { tool: 'broken', problem: expect.stringContaining('$defs/X') },
  ]);
  expect(drafted.stderr).toContain('"broken"');
});
