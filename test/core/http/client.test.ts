import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { type AddressInfo, connect, type LookupFunction } from 'node:net';

import { expect, it, onTestFinished, vi } from 'vitest';

import { HttpClient, type HttpClientOptions } from '../../../src/core/http/client.js';

async function serve(handler: RequestListener) {
  const server = createServer(handler);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  return { server, port, url: new URL(`http://127.0.0.1:${port}/`) };
}

function clientWith(options: Partial<HttpClientOptions> = {}) {
  const client = new HttpClient({ maxBytes: 100, ...options });
  onTestFinished(() => client.close());
  return client;
}

it('follows a redirect only if told to, and never to another origin', async () => {
  const other = await serve((_request, out) => out.end('other'));
  const { url } = await serve(({ url: path }, out) => {
    if (path === '/') out.end('here');
    else out.writeHead(307, { location: path === '/near' ? '/' : other.url.href }).end();
  });
  const status = async (path: string, followsRedirects?: boolean) =>
    (await clientWith({ followsRedirects }).send({ url: new URL(path, url), method: 'GET' }))
      .status;
  expect(await status('/near')).toBe(307);
  expect(await status('/near', true)).toBe(200);
  expect(await status('/far', true)).toBe(307);
});

it('limits a body, also one that calls itself an event stream', async () => {
  const { url } = await serve((_request, out) => {
    out.writeHead(200, { 'content-type': 'text/event-stream' }).end('data: x\n\n'.repeat(20));
  });
  const [client, request] = [clientWith(), { url, method: 'GET' }];
  await expect(client.send(request)).rejects.toMatchObject({ code: 'limit_exceeded' });
  expect((await client.send({ ...request, bodyLimit: () => 180 })).body).toHaveLength(180);
  const onEvent = vi.fn();
  await client.send({ ...request, onEvent });
  expect(onEvent).toHaveBeenCalledTimes(20);
});

it('gives up on an endless body at its signal, or leaves it unread', async () => {
  const { url } = await serve((_request, out) => out.writeHead(401).write('more'));
  const [client, deadline] = [clientWith(), new AbortController()];
  const onHead = () => deadline.abort(new Error('too late'));
  const late = client.send({ url, method: 'GET', signal: deadline.signal, onHead });
  await expect(late).rejects.toMatchObject({ reason: 'too late', details: { sent: true } });
  expect((await client.send({ url, method: 'GET', bodyLimit: () => 'unread' })).status).toBe(401);
});

it("lets no ended request's deadline break the next request on its connection", async () => {
  const deadline = new AbortController();
  const { url } = await serve(({ method }, out) => {
    if (method === 'POST') deadline.abort();
    setImmediate(() => out.end());
  });
  const client = clientWith({ connections: 1 });
  await client.send({ url, method: 'GET', signal: deadline.signal });
  expect((await client.send({ url, method: 'POST' })).status).toBe(200);
});

it("goes through the environment's proxy, and never to loopback", async () => {
  const target = await serve((_request, out) => out.end('direct'));
  const behind = await serve((_request, out) => out.end('proxied'));
  const proxy = await serve((_request, out) => out.end('proxied'));
  proxy.server.on('connect', (_request, socket) => {
    socket.on('error', () => undefined).write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(behind.port, '127.0.0.1').on('error', () => undefined)).pipe(socket);
  });
  vi.stubEnv('http_proxy', proxy.url.href);
  vi.stubEnv('no_proxy', '');
  onTestFinished(() => void vi.unstubAllEnvs());
  const lookup: LookupFunction = (_name, _options, done) =>
    done(null, [{ address: '127.0.0.1', family: 4 }]);
  const via = async (url: URL, proxies?: Record<string, string>) =>
    String((await clientWith({ proxies, connect: { lookup } }).send({ url, method: 'GET' })).body);
  const named = new URL(`http://server.test:${target.port}/`);
  expect(await via(named)).toBe('proxied');
  expect(await via(named, {})).toBe('direct');
  expect(await via(target.url)).toBe('direct');
});
