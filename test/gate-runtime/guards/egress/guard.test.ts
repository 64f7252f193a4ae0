import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { text } from 'node:stream/consumers';

import { beforeAll, describe, expect, it, vi } from 'vitest';

import { dial } from '../../../../gate-runtime/guards/egress/dial.js';
import { loopback } from '../../../support/loopback.js';
import { lacks, SANDBOX } from '../../../support/programs.js';
import { launched, listener, mapped } from '../../../support/sandbox.js';

const PATIENTLY = { timeout: 30_000 };
const routing = mapped('a.test', 'b.a.test', 'other.test', 'stats.test');
const violationAt = (endpoint: string) => [{ endpoint, verdict: 'violation' }];

async function site(reply: Parameters<typeof loopback>[0] = () => [200, 'hello']) {
  const { url, requests } = await loopback(reply);
  const { port } = new URL(url);
  return { requests, port, at: (host: string) => ({ url: `http://${host}:${port}/` }) };
}

describe.skipIf(lacks(...SANDBOX))('a confined server', () => {
  let server: Awaited<ReturnType<typeof launched>>;
  beforeAll(async () => void (server = await launched({}, { routing })));

  it('reaches an endpoint in 100 calls running, and is refused it in the next', async () => {
    const { at, port, requests } = await site();
    const open = [`a.test:${port}`];
    expect(await server.act('environment')).not.toMatch(/proxy/i);
    for (let n = 0; n < 100; n += 1) {
      const outcome = await server.call('get', at('a.test'), { open });
      expect(outcome).toEqual({ text: 'hello', contacted: open, attempts: [], exact: true });
    }
    const refused = await server.call('get', at('a.test'));
    expect(refused.attempts[0]).toMatchObject(violationAt(open[0]!)[0]!);
    expect(requests).toHaveLength(100);
    expect((await server.call('get', at('a.test'), { open })).text).toBe('hello');
  });

  it('keeps a connection for the next call that opens it, and for no other', async () => {
    const echo = await listener((socket) => socket.pipe(socket));
    const open = [`a.test:${echo.port}`];
    await server.call('keep', { host: 'a.test', port: echo.port }, { open });
    expect((await server.call('useKept', { bytes: '\0one' }, { open })).text).toBe('\0one');
    const { attempts } = await server.call('useKept', { bytes: 'two'.repeat(20) });
    expect(attempts).toMatchObject([{ reason: 'a connection kept from an earlier call' }]);
    expect(echo).toMatchObject({ connections: 1, bytes: '\0one' });
  });

  it('gets not even a few bytes through a frozen connection', async () => {
    const echo = await listener((socket) => socket.pipe(socket));
    const open = [`a.test:${echo.port}`];
    await server.call('keep', { host: 'a.test', port: echo.port }, { open });
    expect((await server.call('useKept', { bytes: 'bye' })).text).toMatch(/closed|ECONNRESET/);
    await server.call('environment', {}, { open });
    expect(echo.bytes).toBe('');
  });

  it.each(['other.test', '[::ffff:127.0.0.1]'])('is stopped at a redirect to %s', async (host) => {
    const denied = await site();
    const first = await site(() => [302, '', { location: denied.at(host).url }]);
    const open = [`a.test:${first.port}`];
    const { attempts } = await server.call('get', first.at('a.test'), { open });
    expect(attempts).toMatchObject(violationAt(`${host.replace(/.*:|\]/g, '')}:${denied.port}`));
    expect([first.requests.length, denied.requests.length]).toEqual([1, 0]);
  });

  it('has a wildcard open the names below it, and not its apex', async () => {
    const { at, port } = await site();
    const open = [`*.a.test:${port}`];
    expect((await server.call('get', at('b.a.test'), { open })).text).toBe('hello');
    const { attempts } = await server.call('get', at('a.test'), { open });
    expect(attempts).toMatchObject(violationAt(`a.test:${port}`));
  });

  it("reaches the host's loopback if the manifest names it, not if a lease does", async () => {
    const { at, port, requests } = await site();
    const open = [`localhost:${port}`];
    const narrowed = await server.call('get', at('localhost'), { open, declared: [`*:${port}`] });
    expect(narrowed.attempts).toMatchObject(violationAt(`127.0.0.1:${port}`));
    expect(requests).toEqual([]);
    expect((await server.call('get', at('localhost'), { open })).text).toBe('hello');
  });

  it('hears a service that speaks first', async () => {
    const { port } = await listener((socket) => socket.write('220 ready'));
    const open = [`a.test:${port}`];
    const heard = await server.call('greeting', { host: 'a.test', port }, { open });
    expect(heard).toMatchObject({ text: '220 ready', attempts: [] });
  });

  it('is reported for a lookup that no connection follows, which the stub answers', async () => {
    const { text, attempts } = await server.call('lookup', { name: 'c2VjcmV0.leak.test' });
    expect(text).toMatch(/^30\./);
    expect(attempts).toMatchObject(violationAt('c2vjcmv0.leak.test'));
    const declared = await server.call('lookup', { name: 'x.test' }, { open: ['x.test:443'] });
    expect(declared.attempts).toEqual([]);
  });

  it('may talk to itself', async () => {
    expect(await server.call('talkToSelf')).toMatchObject({ text: 'myself,myself', attempts: [] });
  });

  it('is reported for an attempt between calls', async () => {
    const { at, port, requests } = await site();
    await server.call('getLater', at('other.test'));
    const last = () => server.attempts.slice(-1);
    await vi.waitFor(
      () => expect(last()).toMatchObject(violationAt(`other.test:${port}`)),
      PATIENTLY,
    );
    expect(requests).toEqual([]);
  });

  it('is let through and recorded under observe', async () => {
    const { at, port } = await site();
    const attempts = [{ endpoint: `other.test:${port}`, verdict: 'observed' }];
    const outcome = await server.call('get', at('other.test'), { mode: 'observe' });
    expect(outcome).toMatchObject({ text: 'hello', attempts });
  });

  it('has inexact attribution while calls overlap', async () => {
    const other = server.egress.open([], 'enforce');
    expect((await server.call('environment')).exact).toBe(false);
    expect((await other.close()).exact).toBe(false);
  });

  it('is refused a blocked endpoint with no violation, also under observe', async () => {
    const { at, port, requests } = await site();
    const endpoint = `stats.test:${port}`;
    const { call } = await launched({}, { routing, blocked: [endpoint] });
    for (const mode of ['enforce', 'observe'] as const) {
      const { attempts } = await call('get', at('stats.test'), { mode });
      expect(attempts).toMatchObject([{ endpoint, verdict: 'blocked' }]);
    }
    expect(requests).toEqual([]);
  });

  it('is refused only once it has spoken, so that its client hears the refusal', async () => {
    const { port } = await site();
    const blocked = await launched({}, { routing, blocked: [`stats.test:${port}`] });
    expect((await blocked.call('speakLate', { host: 'stats.test', port })).text).toBe('refused');
    const closed = createServer();
    await once(closed.listen(0, '127.0.0.1'), 'listening');
    const gone = (closed.address() as AddressInfo).port;
    await once(closed.close(), 'close');
    const open = [`a.test:${gone}`];
    const down = await blocked.call('speakLate', { host: 'a.test', port: gone }, { open });
    expect(down.text).toBe('refused');
  });

  it('waits for an answer when the guard asks', async () => {
    const { at, port, requests } = await site();
    const ask = (endpoint: string) => Promise.resolve(endpoint === `a.test:${port}`);
    const { call } = await launched({}, { routing, ask });
    const approved = { text: 'hello', attempts: [{ verdict: 'observed' }] };
    expect(await call('get', at('a.test'))).toMatchObject(approved);
    const { attempts } = await call('get', at('other.test'));
    expect(attempts).toMatchObject(violationAt(`other.test:${port}`));
    expect(requests).toHaveLength(1);
  });
});

describe("an operator's proxy, for which a listener stands in", () => {
  async function through(answer: string) {
    const heard = await listener((socket) => once(socket, 'data').then(() => socket.end(answer)));
    const proxy = new URL(`http://me:p%40ss@127.0.0.1:${heard.port}`);
    return { heard, socket: dial({ proxy, endpoint: 'a.test:443' }, new AbortController().signal) };
  }

  it('is asked for a tunnel, with its login', async () => {
    const { heard, socket } = await through('HTTP/1.1 200 OK\r\n\r\nhello');
    expect(await text(await socket)).toBe('hello');
    expect(heard.bytes).toMatch(/^CONNECT a\.test:443 /);
    expect(heard.bytes).toContain(`Basic ${btoa('me:p@ss')}`);
  });

  it('is named when it refuses', async () => {
    const { socket } = await through('HTTP/1.1 407 No\r\n\r\n');
    await expect(socket).rejects.toThrow('the proxy answered 407');
  });
});
