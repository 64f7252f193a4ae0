import type { ServerResponse } from 'node:http';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';

import { describe, expect, it } from 'vitest';

import { until } from '../../support/deployment.js';
import { loopback, type Reply, type Seen } from '../../support/loopback.js';
import { gateFor, said, Script, tool } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller } from '../../support/wire.js';

const STREAM = { 'content-type': 'text/event-stream' };

/** The script as a remote server. `state.first` may answer in its place. */
async function remote(script: Script) {
  const state = {
    session: 1,
    forgotten: [404] as Reply,
    first: (() => undefined) as (seen: Seen, out: ServerResponse) => Reply | true,
  };
  const server = await loopback((seen, out) => {
    const instead = state.first(seen, out);
    if (instead) return instead === true ? undefined : instead;
    if (seen.method !== 'POST') return [405];
    const session = String(state.session);
    if ((seen.headers['mcp-session-id'] ?? session) !== session) return state.forgotten;
    const { id, method } = JSON.parse(seen.body);
    const answered = id !== undefined && method !== undefined;
    if (answered) out.writeHead(200, { ...STREAM, 'mcp-session-id': session }).flushHeaders();
    const write = (text: string) => void out[/"result"|"error"/.test(text) ? 'end' : 'write'](text);
    const io = { launch: state.session, write, exit: () => void out.end() };
    script.take(seen.body, io, (text) => `data: ${text}\n\n`);
    return answered ? undefined : [202];
  });
  const target = { url: `${server.url}/mcp`, headers: { 'X-Key': 'operator' } };
  return { ...server, state, target, gate: await gateFor(script, { target }) };
}

describe('a remote server', () => {
  it("gets the operator's headers and never the caller's token or lease", async () => {
    const { gate, requests } = await remote(new Script());
    const client = await connectTo(gate.url);
    const { result } = await client.ask(calling('high', { a: 1 }));
    expect(result).toMatchObject(said('{"a":1}'));
    const [, claims] = result._meta['acle/receipt'].split('.');
    expect(JSON.parse(atob(claims.replaceAll('-', '+').replaceAll('_', '/')))).toMatchObject({
      evidence: 'none',
      confinement: 'none',
    });
    expect(client.host.terms.caveats).toHaveLength(1);
    const { headers, body } = requests.findLast(({ body }) => body.includes('tools/call'))!;
    expect(headers).toMatchObject({ 'x-key': 'operator', 'mcp-protocol-version': '2025-11-25' });
    expect(Object.keys(headers).join()).not.toMatch(/authorization|dpop/);
    expect(body).not.toContain('acle/');
  });

  it('may end lines with CRLF, split them anywhere, and send empty or many-line data', async () => {
    const script = new Script();
    const { gate } = await remote(script.hold());
    const answer = new HttpCaller(gate.url).post(calling('low'));
    const { id, write } = await script.got('tools/call');
    const parts = [': hi\r\ndata:\r\n\r', `\nevent: message\r\ndata: {"jsonrpc":"2.0",\r`];
    for (const part of parts) await sleep(10, write(part));
    write(`\ndata: "id":${id},\r\ndata: "result":{"content":[]}}\r\n\r`);
    expect((await answer).messages).toMatchObject([{ result: { content: [] } }]);
  });

  it("may be silent for longer than undici's usual 300 s", async () => {
    const script = new Script();
    const { gate } = await remote(script.hold());
    const answer = new HttpCaller(gate.url).post(calling('low'));
    const { reply } = await script.got('tools/call');
    const undicisClock = createRequire(import.meta.url)('undici/lib/util/timers.js');
    for (let step = 0; step < 3; step += 1) await sleep(20, undicisClock.tick(310_000));
    reply(said('at last'));
    expect((await answer).result).toEqual(said('at last'));
  });

  it("can't slip a tool through with a bare CR in an event", async () => {
    const script = new Script();
    const { gate } = await remote(script);
    script.on['tools/list'] = ({ id, write }) => {
      const tools = [tool('low'), tool('hidden')].map((entry) => JSON.stringify(entry));
      write(
        `data: {"jsonrpc":"2.0","id":${id},"result":{"tools":[${tools.join(',\rdata: ')}]}}\n\n`,
      );
    };
    const { result, text } = await new HttpCaller(gate.url).post(asking('tools/list'));
    expect(result.tools).toEqual([tool('low')]);
    expect(text).not.toMatch(/hidden|\r/);
  });

  it('may close a stream and give the rest later, which is guarded like any other', async () => {
    const script = new Script();
    const { gate, state } = await remote(script);
    script.on['tools/call'] = ({ id, write, exit }) => {
      const rest = { jsonrpc: '2.0', id, result: { ...said('later'), _meta: { 'acle/x': 1 } } };
      state.first = ({ headers }) =>
        headers['last-event-id']
          ? [200, `id: 2\ndata: ${JSON.stringify(rest)}\n\n`, STREAM]
          : undefined;
      write('id: 1\nretry: 10\ndata:\n\n');
      exit();
    };
    expect((await new HttpCaller(gate.url).post(calling('low'))).result).toEqual(said('later'));
  });

  it('whose stream is cut is asked for the rest, through a 502, and runs the call once', async () => {
    const script = new Script();
    const { gate, state } = await remote(script);
    script.on['tools/call'] = ({ id, write }) => {
      const rest = `id: 2\ndata: ${JSON.stringify({ jsonrpc: '2.0', id, result: said('later') })}\n\n`;
      const replies: Reply[] = [[502], [200, rest, STREAM]];
      state.first = ({ headers }) =>
        headers['last-event-id'] === '1' ? replies.shift() : undefined;
      write('id: 1\nretry: 10\ndata:\n\n');
      setTimeout(() => stream.destroy(), 50);
    };
    let stream: ServerResponse;
    state.first = ({ body }, out) => void (body.includes('tools/call') && (stream = out));
    expect((await new HttpCaller(gate.url).post(calling('low'))).result).toEqual(said('later'));
    expect(script.all('tools/call')).toHaveLength(1);
  });

  it('that never gives the rest fails the call, which may have run', async () => {
    const script = new Script();
    const { gate, state, requests } = await remote(script);
    script.on['tools/call'] = ({ write, exit }) => {
      state.first = ({ headers }) => (headers['last-event-id'] ? [502] : undefined);
      write('id: 1\nretry: 10\ndata:\n\n');
      exit();
    };
    const answer = await new HttpCaller(gate.url).post(calling('low'));
    expect(denialOf(answer)).toMatchObject({ code: 'server_failed', ran: true });
    expect(requests.filter(({ headers }) => headers['last-event-id'])).toHaveLength(4);
  });

  it('has its notification stream opened again after a failure, where it stopped', async () => {
    const { gate, state, requests } = await remote(new Script());
    const replies: Reply[] = [[200, 'id: n1\nretry: 10\ndata:\n\n', STREAM], [502], [409], [400]];
    state.first = ({ method, url }) =>
      method === 'GET' && url.pathname === '/mcp' ? replies.shift() : undefined;
    const before = requests.length;
    await (await new HttpCaller(gate.url).initialize()).post(calling('low'));
    const asked = () =>
      requests
        .slice(before)
        .filter(({ method, url }) => method === 'GET' && url.pathname === '/mcp');
    await until(() => asked().length >= 5);
    const ids = asked().map(({ headers }) => headers['last-event-id']);
    expect(ids).toEqual([undefined, 'n1', 'n1', 'n1', undefined]);
  });

  const LIMITED = { jsonrpc: '2.0', id: null, error: { code: -32000, message: 'Slow down' } };
  const DATED = {
    date: 'Tue, 01 Dec 2026 10:00:00 GMT',
    'retry-after': 'Tue, 01 Dec 2026 10:02:00 GMT',
  };
  it.each<[Reply, RegExp]>([
    [[429, 'quota', { 'retry-after': '1370' }], /limiting requests.*in 1370 s/],
    [[503, '', DATED], /unavailable.*in 120 s/],
    [[429, LIMITED, { 'retry-after': '7' }], /Slow down.*in 7 s/],
    [[429, '', { 'retry-after': 'soon' }], /Try again later/],
    [[413, '<html>'], /client_max_body_size/],
    [[502, '<html>'], /A proxy in front of it/],
    [
      [403, '', { 'www-authenticate': 'Bearer error="insufficient_scope", scope="a b:c"' }],
      /"acle login \S+ --add-scope a --add-scope b:c"/,
    ],
    [
      [403, '', { 'www-authenticate': 'Bearer error="insufficient_scope", scope="$(id)"' }],
      /--add-scope SCOPE"/,
    ],
  ])('that answers %j has that passed on', async (reply, words) => {
    const { gate, state } = await remote(new Script());
    state.first = ({ body }) => (body.includes('tools/call') ? reply : undefined);
    expect((await new HttpCaller(gate.url).post(calling('low'))).error.message).toMatch(words);
  });

  it("gets its cookies back, and never another caller's", async () => {
    const { gate, state, requests } = await remote(new Script());
    let next = 0;
    state.first = ({ body }, out) => {
      const cookies = [`node=${next}`, 'far=1; Path=/elsewhere', 'old=1; Max-Age=0'];
      if (body.includes('"initialize"')) {
        out.setHeader('set-cookie', cookies);
        next += 1;
      }
      return undefined;
    };
    for (const who of ['ana', 'bo', 'ana'])
      await new HttpCaller(gate.url, who).post(calling('low'));
    const calls = requests.filter(({ body }) => body.includes('tools/call'));
    expect(calls.map(({ headers }) => headers.cookie)).toEqual(['node=0', 'node=1', 'node=0']);
    expect(requests.every(({ headers }) => /^acle\/\d/.test(headers['user-agent']!))).toBe(true);
  });

  it('has more tools after an empty cursor, in 2026-07-28 only', async () => {
    const pages = (script: Script) => {
      script.on['tools/list'] = ({ params }) =>
        params?.cursor === ''
          ? { tools: [tool('last')] }
          : { tools: [tool('low')], nextCursor: '' };
      return script;
    };
    const newer = pages(new Script().stateless());
    delete newer.on.initialize;
    expect(Object.keys((await gateFor(newer)).manifest.tools).sort()).toEqual(['last', 'low']);
    expect(Object.keys((await gateFor(pages(new Script()))).manifest.tools)).toEqual(['low']);
  });

  const NO_SESSION = { code: -32000, message: 'Bad Request: No valid session ID provided' };
  it.each<[string, Reply]>([
    ['404', [404]],
    ['400, as many do', [400, { jsonrpc: '2.0', id: null, error: NO_SESSION }]],
  ])('that restarts and says %s is greeted and compared again', async (_name, forgotten) => {
    const script = new Script();
    const { gate, state } = await remote(script);
    const [caller, client] = [new HttpCaller(gate.url), await connectTo(gate.url)];
    state.forgotten = forgotten;
    await caller.post(calling('low'));
    for (const request of [
      () => caller.post(calling('low')),
      () => caller.post(asking('tools/list')),
      () => client.ask(calling('high')),
    ]) {
      state.session += 1;
      const answer = await request();
      expect(denialOf(answer)).toBeUndefined();
      expect(answer.result).toBeDefined();
    }
    expect(script.all('tools/call').map(({ launch }) => launch)).toEqual([1, 2, 4]);

    state.session += 1;
    script.tools = [tool('low', { description: 'changed' })];
    expect(denialOf(await caller.post(calling('low'))).code).toBe('tool_drifted');
  });

  it('is not asked twice after a 500, nor without end when it keeps no session', async () => {
    const { gate, state, requests } = await remote(new Script());
    const client = await connectTo(gate.url);
    const calls = () => requests.filter(({ body }) => body.includes('tools/call')).length;
    state.first = ({ body }) => (body.includes('tools/call') ? [500] : undefined);
    expect(denialOf(await client.ask(calling('high')))).toMatchObject({ ran: true });
    expect(calls()).toBe(1);

    state.first = ({ body }) => (body.includes('tools/call') ? [404] : undefined);
    const answer = await new HttpCaller(gate.url).post(calling('low'));
    expect(denialOf(answer)).toMatchObject({ ran: false });
    expect(calls()).toBe(3);
  });

  it('is followed on a 307 or 308 within its origin, and nowhere else', async () => {
    const { gate, state } = await remote(new Script());
    const [caller, elsewhere] = [new HttpCaller(gate.url), await loopback(() => [200])];
    const redirected = (status: number, location: string) => {
      state.first = ({ url }) => (url.pathname === '/mcp' ? [status, '', { location }] : undefined);
      return caller.post(asking('ping'));
    };
    expect((await redirected(307, '/mcp/')).result).toEqual({});
    expect((await redirected(308, '/mcp/')).result).toEqual({});
    expect((await redirected(302, '/mcp/')).error.message).toContain('HTTP 302');
    expect((await redirected(307, elsewhere.url)).error.message).toContain('HTTP 307');
    expect(elsewhere.requests).toEqual([]);
  });

  it('that refuses the credentials is reported with the way to give them', async () => {
    const { gate, state } = await remote(new Script());
    state.first = () => [401];
    const { error, status } = await new HttpCaller(gate.url).post(calling('low'));
    expect([status, error.data.ran]).toEqual([200, false]);
    expect(error.message).toMatch(/acle login .* --header/);
  });

  it("on HTTP+SSE can't have the credentials posted to another origin", async () => {
    const elsewhere = await loopback(() => [202]);
    const { url } = await loopback(({ method }) =>
      method === 'GET' ? [200, `event: endpoint\ndata: ${elsewhere.url}\n\n`, STREAM] : [405],
    );
    await expect(gateFor(new Script(), { target: { url } })).rejects.toThrow(/another origin/);
    expect(elsewhere.requests).toEqual([]);
  });
});
