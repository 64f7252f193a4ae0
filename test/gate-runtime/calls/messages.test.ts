import { describe, expect, it } from 'vitest';

import { gateFor, said, Script, tool, until } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller, STATELESS } from '../../support/wire.js';

const call = (params: string) =>
  `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":${params}}`;

describe('what a client sends', () => {
  const REFUSED: [string, number][] = [
    [call('{"name":"low","Name":"high"}'), -32602],
    [call('{"name":"low","name\\u0000":"high"}'), -32602],
    [call('{"name":"high","name":"low"}'), -32600],
    [call('{"name":"low"},"Params":{"name":"high"}'), -32600],
    [call('[]'), -32602],
    [call('{"name":7}'), -32602],
    [` [${call('{"name":"low"}')}]`, -32600],
    ['{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600],
    ['{"id":1,"method":"ping"}', -32600],
    ['{"jsonrpc":"2.0",', -32700],
  ];

  it('fails alone if it is malformed, a batch or ambiguous, on HTTP and on stdio', async () => {
    const script = new Script();
    const { url } = await gateFor(script);
    const [caller, client] = [new HttpCaller(url), await connectTo(url)];
    for (const [text, code] of REFUSED) {
      expect((await caller.post(text)).error.code, text).toBe(code);
      client.send(text);
      expect((await until(() => client.heard.pop())).error.code, text).toBe(code);
    }
    expect(script.all('tools/call')).toEqual([]);
    expect((await client.ask(calling('low', {}))).result).toEqual(said('{}'));
  });

  it('has its arguments checked when absent or empty, and for look-alikes', async () => {
    const script = new Script();
    const inputSchema = { type: 'object', properties: { path: {} }, required: ['path'] };
    script.tools.push(tool('needy', { inputSchema }));
    const caller = new HttpCaller((await gateFor(script)).url);
    expect((await caller.post(calling('low'))).result).toEqual(said('null'));
    for (const args of [undefined, {}, { path: 'a', Path: 'b' }]) {
      expect(denialOf(await caller.post(calling('needy', args))).code).toBe('arguments_invalid');
    }
    expect((await caller.post(calling('needy', { path: 'a' }))).result).toBeDefined();
  });

  it('keeps the digits of every number, there and back, under a lease and a receipt', async () => {
    const numbers = '{"big":9007199254740993,"one":1.0,"huge":1e400,"zero":-0}';
    const script = new Script();
    script.on['tools/call'] = ({ id, write }) =>
      write(
        `{"jsonrpc":"2.0","id":${id},"result":{"content":[],"structuredContent":${numbers}}}\n`,
      );
    const client = await connectTo((await gateFor(script)).url);
    client.send(call(`{"name":"high","arguments":${numbers}}`));
    expect((await client.answerTo(1)).raw).toContain(`"structuredContent":${numbers}`);
    expect(script.all('tools/call')[0].raw).toContain(numbers);
  });

  it('is refused if its method is unknown, unless policy names it', async () => {
    const script = new Script();
    script.on['vendor/named'] = script.on['vendor/other'] = () => ({ fine: true });
    const { url } = await gateFor(script, { rules: { methods: ['vendor/named'] } });
    const client = await connectTo(url);
    expect((await client.ask(asking('vendor/named'))).result).toEqual({ fine: true });
    expect((await client.ask(asking('vendor/other'))).error.code).toBe(-32601);
    expect(script.all('vendor/other')).toEqual([]);
  });

  it('is served at both spellings of the path, and only for the hosts of this gate', async () => {
    const { origin, url } = await gateFor(new Script(), { publicUrl: 'https://gate.test/mcp' });
    const ping = (headers: object, path = '/mcp') =>
      new HttpCaller(url).post(asking('ping'), headers, origin + path);
    const proxied = { host: 'gate.test', origin: 'https://gate.test' };
    for (const path of ['/mcp', '/mcp/']) {
      expect((await ping(proxied, path)).status).toBe(200);
      const { status, headers } = await ping({ ...proxied, authorization: '' }, path);
      expect([status, headers.location]).toEqual([401, undefined]);
      expect(headers['www-authenticate']).toContain('https://gate.test/');
    }
    for (const [foreign, flag] of [
      [{ host: 'other.test' }, '--public-url'],
      [{ origin: 'https://other.test' }, '--allow-origin'],
    ] as const) {
      const { status, error } = await ping(foreign);
      expect([status, error.message]).toEqual([403, expect.stringContaining(flag)]);
    }
  });
});

describe('revisions', () => {
  it('of the session era are each carried as they are', async () => {
    const script = new Script();
    const { url } = await gateFor(script);
    for (const revision of ['2024-11-05', '2025-03-26', '2025-06-18', '2025-11-25']) {
      const client = await connectTo(url);
      expect((await client.initialize({}, revision)).result.protocolVersion).toBe(revision);
      expect(script.all('initialize').at(-1)?.params.protocolVersion).toBe(revision);
      expect((await client.ask(calling('high', {}))).result).toMatchObject(said('{}'));
    }
  });

  it("are the server's to choose, and one from the other era is named plainly", async () => {
    const script = new Script();
    script.on.initialize = () => ({ protocolVersion: '2024-11-05', capabilities: {} });
    const client = await connectTo((await gateFor(script)).url);
    const { error } = await client.ask(asking('server/discover', { _meta: STATELESS }));
    expect(error.message).toMatch(/speaks MCP 2026-07-28.*2024-11-05.*does not translate/);
    expect((await client.initialize()).result.protocolVersion).toBe('2024-11-05');
    expect((await client.ask(calling('high', {}))).result).toMatchObject(said('{}'));
  });

  it('may be the stateless one alone', async () => {
    const script = new Script();
    delete script.on.initialize;
    script.on['server/discover'] = () => ({
      supportedVersions: ['2026-07-28'],
      _meta: { 'io.modelcontextprotocol/serverInfo': { name: 'new', version: '3.1.4' } },
    });
    const { url, manifest } = await gateFor(script, { target: await script.launched() });
    expect(manifest.revisions).toEqual(['2026-07-28']);
    const client = await connectTo(url);
    expect(denialOf(await client.initialize()).code).toBe('protocol_mismatch');
    const { result } = await client.ask(calling('high', {}, 1, { _meta: STATELESS }));
    expect(result).toMatchObject(said('{}'));
  });
});
