import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { createServer } from 'node:tls';

import { expect, it, onTestFinished, vi } from 'vitest';

import { findRoute } from '../../../gate-runtime/guards/egress/dial.js';
import { proxyAt, routingFor } from '../../../gate-runtime/guards/egress/server-proxies.js';
import { HttpClient } from '../../../src/core/http/client.js';
import { proxyAdvice, tlsAdvice } from '../../../src/core/http/failure.js';
import { proxyFor } from '../../../src/core/http/proxy.js';

vi.mock('node:dns/promises', () => ({
  lookup: async (host: string) => [
    { address: host === 'office.test' ? '10.0.0.8' : '93.184.216.34' },
  ],
}));

const via = (url: string, variables: Record<string, string>) =>
  proxyFor(new URL(url), variables)?.host;

it.each([
  ['https://a.test', { HTTPS_PROXY: 'http://s:1', HTTP_PROXY: 'http://p:1' }, 's:1'],
  ['http://a.test', { HTTPS_PROXY: 'http://s:1', HTTP_PROXY: 'p:1' }, 'p:1'],
  ['http://a.test', { HTTPS_PROXY: 'http://s:1' }, undefined],
  ['https://a.test', { https_proxy: 'lower:1', HTTPS_PROXY: 'upper:1' }, 'lower:1'],
  ['https://a.test', { https_proxy: '', HTTPS_PROXY: ' s:1\r' }, 's:1'],
  ['https://a.test', { ALL_PROXY: 'socks5://s:1' }, undefined],
  ['https://localhost', { HTTPS_PROXY: 's:1' }, undefined],
  ['https://127.0.0.2', { HTTPS_PROXY: 's:1' }, undefined],
  ['https://[::1]', { HTTPS_PROXY: 's:1' }, undefined],
])('%s with %j goes through %s', (url, variables, proxy) => {
  expect(via(url, variables)).toBe(proxy);
});

it.each([
  ['x, *', 'a.test', undefined],
  ['A.test', 'b.a.test', 'ba.test'],
  ['.a.test', 'a.test', 'a.test.other'],
  ['x *.a.test', 'b.a.test.', 'other.test'],
  ['a.test:8443', 'a.test:8443', 'a.test'],
  ['10.0.0.0/8', '10.2.3.4', '11.2.3.4'],
  ['10.0.0.1,3.4,10.0.0.0/99', '10.0.0.1', '10.2.3.4'],
  ['fd00::/8', '[fd00::1]', '[fe00::1]'],
  ['[fd00::1]:443', '[fd00::1]', '[fd00::1]:444'],
])('NO_PROXY=%s exempts %s and not %s', (NO_PROXY, exempt, other) => {
  const variables = { HTTPS_PROXY: 's:1', NO_PROXY };
  expect(via(`https://${exempt}`, variables)).toBeUndefined();
  if (other) expect(via(`https://${other}`, variables)).toBe('s:1');
});

it.each(['socks5://u:hunter2@s:1', 'http://u:hunter2%@s:1', 'http://u:hunter2#@s:1'])(
  'refuses %s without repeating it',
  (HTTPS_PROXY) => {
    expect(() => via('https://a.test', { HTTPS_PROXY })).toThrow(/^HTTPS_PROXY (?!.*hunter2)/);
  },
);

const resolve = new Map<string, string>();

it("a server's route never ends at the proxy, and leaves it out only off port 443", async () => {
  const routing = { resolve, variables: { HTTPS_PROXY: 'https://proxy.test:3129' } };
  await expect(findRoute('proxy.test:3129', true, routing)).rejects.toThrow(/a proxy/);
  expect(await findRoute('a.test:443', true, routing)).toEqual({
    proxy: expect.any(URL),
    endpoint: 'a.test:443',
  });
  expect(await findRoute('a.test:5432', true, routing)).toHaveProperty('otherwise.port', 5432);
  const told = { resolve, proxy: new URL('http://proxy.test:3128') };
  expect(await findRoute('a.test:5432', true, told)).toHaveProperty('otherwise', undefined);
});

it("a proxy in a server's arguments is used only if it is on a private network", async () => {
  const words = ['node', '--proxy', 'office.test:3128', '--proxy-server=http://far.test:3128'];
  const routing = { ...routingFor({ resolve }, {}, words), variables: {} };
  const through = (host: string) =>
    findRoute('a.test:443', true, { ...routing, asked: proxyAt(routing, host, 3128)! });
  expect(await through('office.test')).toHaveProperty('proxy.host', 'office.test:3128');
  expect(proxyAt(routing, 'far.test', 3128)).toBeDefined();
  expect(await through('far.test')).not.toHaveProperty('proxy');
});

it.each([
  ['unable to verify the first certificate', /NODE_EXTRA_CA_CERTS/],
  ['certificate has expired', /clock/],
  ["Hostname/IP does not match certificate's altnames", /another name/],
  ['wrong version number', /scheme and port/],
])('the TLS failure "%s" has its own next step', (reason, advice) => {
  expect(tlsAdvice(reason)).toMatch(advice);
});

it.each([
  ['Proxy response (407)', 'http://p:1', 'wants a login'],
  ['Proxy response (407)', 'http://ana:hunter2@p:1', 'refused the login'],
  ['wrong version number', 'https://ana:hunter2@p:1', 'may be the proxy p:1'],
  ['self-signed certificate', 'http://p:1', 'NODE_EXTRA_CA_CERTS'],
])('advises on "%s" through %s, without the password', (reason, proxy, advice) => {
  expect(proxyAdvice(reason, new URL(proxy))).toContain(advice);
  expect(proxyAdvice(reason, new URL(proxy))).not.toContain('hunter2');
});

it.each([
  ['127.0.0.1', []],
  ['localhost', ['localhost']],
])('an https proxy at %s is greeted with the server names %j', async (host, expected) => {
  const names: string[] = [];
  // With no certificate it ends each handshake, so nothing goes further.
  const proxy = createServer({ SNICallback: (name, done) => (names.push(name), done(null)) });
  const greeted = once(proxy, 'tlsClientError');
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  const HTTPS_PROXY = `https://${host}:${(proxy.address() as AddressInfo).port}`;
  const client = new HttpClient({ maxBytes: 100, proxies: { HTTPS_PROXY } });
  await expect(client.send({ url: new URL('https://a.test'), method: 'GET' })).rejects.toThrow();
  await greeted;
  expect(names).toEqual(expected);
});
