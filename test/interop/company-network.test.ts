import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { expect, test } from 'vitest';

import { ROOT, User } from '../support/cli.js';
import { daemon, nginx } from '../support/nginx.js';
import { ownNetwork } from '../support/own-network.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { selfSigned } from '../support/roles.js';
import { FIXTURE } from '../support/sandbox.js';
import { debianPrograms } from '../support/tools.js';

const EVERYTHING = join(ROOT, 'node_modules/.bin/mcp-server-everything');
const PROXY = 'http://staff:open-sesame@127.0.0.1:3128';
const isLacking = lacks('apt-get', 'nginx', 'openssl', 'python3', ...SANDBOX);

/** A network of its own, in which only Debian's tinyproxy knows the names of the sites. */
async function company(sites: string) {
  const user = new User();
  const { wrapper, listener } = await ownNetwork(9);
  listener.close();
  const { cert, key } = await selfSigned('DNS:api.vendor.test,DNS:other.test');
  await nginx(`ssl_certificate ${cert}; ssl_certificate_key ${key}; ${sites}`, wrapper);
  const [hosts, settings] = [user.path('hosts'), user.path('tinyproxy.conf')];
  writeFileSync(hosts, '127.0.0.1 api.vendor.test other.test\n');
  const tunnels = 'ConnectPort 8443\nConnectPort 8081';
  writeFileSync(settings, `Port 3128\nListen 127.0.0.1\nBasicAuth staff open-sesame\n${tunnels}\n`);
  const program = join((await debianPrograms('tinyproxy-bin')).bin, 'tinyproxy');
  const script = 'mount --bind "$0" /etc/hosts && exec "$@"';
  const resolving = ['unshare', '-rm', 'sh', '-c', script, hosts];
  const proxy = await daemon(
    [...wrapper, ...resolving, program, '-d', '-c', settings],
    /Accepting/,
  );
  user.wrapper = wrapper;
  for (const name of ['https', 'http', 'all', 'no']) {
    Object.assign(user.env, { [`${name}_proxy`]: '', [`${name.toUpperCase()}_PROXY`]: '' });
  }
  Object.assign(user.env, { NODE_EXTRA_CA_CERTS: cert, SSL_CERT_FILE: cert });
  return { user, wrapper, proxy };
}

test.skipIf(isLacking)('a remote server behind tinyproxy, a firewall and a balancer', async () => {
  // Without its cookie, a request of a session reaches a node that doesn't know the session.
  const { user, wrapper } = await company(`
    map "$http_mcp_session_id/$cookie_node" $node { ~^.+/$ 3002; default 3001; }
    server {
      listen 127.0.0.1:8443 ssl; listen 127.0.0.1:8080;
      if ($http_user_agent = "") { return 403; }
      location /mcp { add_header Set-Cookie "node=a; Path=/" always; proxy_pass http://127.0.0.1:$node; }
      location /busy { add_header Retry-After 900 always; return 429; }
    }`);
  const serving = [...wrapper, process.execPath, EVERYTHING, 'streamableHttp'];
  await Promise.all(['3001', '3002'].map((PORT) => daemon(serving, /listening/, { PORT })));
  const url = 'https://api.vendor.test:8443/mcp';
  const draft = (at: string, env = {}, ...flags: string[]) =>
    user.json(['manifest', 'init', '--force', '--name=com.example/fx', '--url', at, ...flags], {
      env,
    });
  const says = (words: RegExp) => ({ ok: false, message: expect.stringMatching(words) });

  const env = { HTTPS_PROXY: PROXY };
  expect(await draft(url, { ...env, NO_PROXY: '.vendor.test' })).toMatchObject(says(/getaddrinfo/));
  expect(await draft(url, { HTTPS_PROXY: '127.0.0.1:3128' })).toMatchObject(says(/wants a login/));
  expect(await draft(url, { ...env, NODE_EXTRA_CA_CERTS: '' })).toMatchObject(
    says(/self-signed.*NODE_EXTRA_CA_CERTS/),
  );
  expect(await draft(url.replace('mcp', 'busy'), env)).toMatchObject(says(/429.*in 900 s/));
  // The proxy allows no tunnel to this port.
  const plain = await draft('http://api.vendor.test:8080/mcp', { http_proxy: PROXY });
  expect(plain).toMatchObject({ ok: true });
  expect(await draft(url, {}, '--proxy', PROXY)).toMatchObject({ ok: true });
  await user.must(['manifest', 'sign', 'manifest.json']);
  const call = ['invoke', 'echo', '--args', '{"message":"hi"}', '--manifest', 'manifest.json'];
  const { result } = await user.must([...call, '--url', url], { env });
  expect(result.content[0].text).toBe('Echo: hi');
  expect(await user.json(['login', url, '--proxy', PROXY])).toMatchObject(
    says(/asks for no login/),
  );
});

test.skipIf(isLacking)(
  'a confined server goes through tinyproxy, to its endpoints only',
  async () => {
    const { user, proxy } = await company(`
    server { listen 127.0.0.1:8443 ssl; listen 127.0.0.1:8081; return 200 "page of $host"; }`);
    cpSync(FIXTURE, user.path('server'), { recursive: true });
    const server = ['node', 'server/server.mjs'];
    const endpoints = ['api.vendor.test:8443', 'api.vendor.test:8081', '127.0.0.1:3128'];
    const declared = endpoints.flatMap((it) => ['--endpoint', it]);
    await user.must(['manifest', 'init', '--name=com.example/fx', ...declared, '--', ...server]);
    await user.must(['manifest', 'sign', 'manifest.json']);
    const act = (given: object, words: string[], env = {}) => {
      const call = ['invoke', 'a', '--args', JSON.stringify(given), '--manifest', 'manifest.json'];
      return user.json([...call, ...words], { env });
    };
    /** Python's client follows the variables. */
    const get = (url: string, before = '') => ({
      action: 'shell',
      script: `${before} python3 -c "import urllib.request as u; print(u.urlopen('${url}').read())"`,
    });
    const told = `https_proxy=${PROXY} http_proxy=${PROXY}`;
    const byEnv = ['--env', `HTTPS_PROXY=${PROXY}`, '--', ...server];
    const ways: [string, string[], object][] = [
      ['', ['--', ...server], { HTTPS_PROXY: PROXY }],
      ['', byEnv, {}],
      [told, ['--proxy', PROXY, '--', ...server], {}],
      [told, ['--', ...server, `--proxy-server=${PROXY}`], {}],
    ];
    for (const [before, words, env] of ways) {
      const reached = await act(get('https://api.vendor.test:8443/', before), words, env);
      expect(JSON.stringify(reached), words.join(' ')).toContain('page of api.vendor.test');
      const other = await act(get('https://other.test:8443/', before), words, env);
      expect(other).toMatchObject({
        code: 'egress_undeclared',
        message: expect.stringContaining('other.test:8443'),
      });
    }
    const plain = await act(get('http://api.vendor.test:8081/', told), ways[3][1]);
    expect(JSON.stringify(plain)).toContain('page of api.vendor.test');
    expect(proxy.said()).toContain('CONNECT api.vendor.test:8443');
    expect(proxy.said()).not.toContain('other.test');
    const { result } = await act({ action: 'environment' }, byEnv);
    expect(result.content[0].text).not.toMatch(/proxy/i);
  },
);
