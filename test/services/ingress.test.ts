import { extractWWWAuthenticateParams } from '@modelcontextprotocol/sdk/client/auth.js';
import { describe, expect, test } from 'vitest';

import { AllowedOrigins } from '../../gate-runtime/http/browser.js';
import { logIn as logInAt } from '../../src/core/identity/oauth/login.js';
import { User } from '../support/cli.js';
import { nginx } from '../support/nginx.js';
import { CLIENT_SECRET, logIn, startProvider } from '../support/oidc.js';
import { lacks } from '../support/programs.js';
import { freePort } from '../support/roles.js';
import { gateFor, home, said, Script } from '../support/script.js';
import { calling, connectTo, HttpCaller } from '../support/wire.js';

const PAGE = 'https://app.test';

describe.skipIf(lacks('nginx'))('behind an nginx that routes one prefix', () => {
  test.each([
    ['keeps', ''],
    ['strips', '/'],
  ])('and %s it, a client logs in and steps up', async (_how, rewritten) => {
    const [provider, port, user] = [await startProvider(), await freePort(), new User()];
    const url = `http://127.0.0.1:${port}/team/mcp`;
    const gate = await gateFor(new Script(), {
      publicUrl: url,
      oauth: { issuer: provider.issuer, scopes: ['tools'] },
      rules: { rules: [{ unless: { scope: 'admin' }, deny: true }] },
    });
    await nginx(`server { listen 127.0.0.1:${port}; location / { return 404; }
      location /team/ { proxy_set_header Host $http_host; proxy_pass ${gate.origin}${rewritten}; } }`);
    expect(await logIn(user, [url])).toMatchObject({ ok: true, issuer: provider.issuer });

    const post = async (scope: string) =>
      fetch(url, {
        method: 'POST',
        headers: {
          authorization: `Bearer ${await provider.token(url, 'agent', scope)}`,
          'content-type': 'application/json',
        },
        body: JSON.stringify({
          jsonrpc: '2.0',
          id: 1,
          method: 'tools/call',
          params: { name: 'low' },
        }),
      });
    const refused = await post('tools');
    const { error, scope, resourceMetadataUrl } = extractWWWAuthenticateParams(refused);
    expect([refused.status, error, scope]).toEqual([403, 'insufficient_scope', 'tools admin']);
    expect(await (await fetch(resourceMetadataUrl!)).json()).toMatchObject({ resource: url });
    expect(await (await post(scope!)).json()).toHaveProperty('result');
  });
});

test('a Host that is running takes up a login with more scopes', async () => {
  const { issuer } = await startProvider();
  const rules = { rules: [{ unless: { scope: 'admin' }, deny: true }] };
  const { url } = await gateFor(new Script(), { oauth: { issuer }, rules });
  const request = { server: new URL(url), visit: () => undefined };
  const client = { clientId: 'agent', clientSecret: CLIENT_SECRET, issuer, scopes: ['tools'] };
  await logInAt(home, { ...request, ...client, flow: 'client-credentials' });
  const connected = await connectTo(url);
  const { result } = await connected.ask(calling('low'));
  expect(result.content[0].text).toContain(`"acle login ${url} --add-scope admin"`);
  await logInAt(home, { ...request, addedScopes: ['admin'] });
  expect(await connected.ask(calling('low'))).toMatchObject({ result: said('null') });
});

test.each([
  ['one that acle keeps to itself', [{ unless: { scope: 'acle:approve' }, deny: true }]],
  [
    'one that would not be enough',
    [
      { unless: { scope: 'admin' }, deny: true },
      { unless: { group: 'a' }, deny: true },
    ],
  ],
])('a gate sends no challenge for a scope, if it is %s', async (_why, rules) => {
  const { issuer, token } = await startProvider();
  const { url } = await gateFor(new Script(), { oauth: { issuer }, rules: { rules } });
  const answer = await new HttpCaller(url).post(calling('low'), {
    authorization: `Bearer ${await token(url)}`,
  });
  expect(answer).toMatchObject({ status: 200, error: { data: { code: 'out_of_bounds' } } });
  expect(answer.text).not.toContain('add-scope');
});

test('only a page that is named may call a gate, and it still needs a token', async () => {
  const { url } = await gateFor(new Script(), { allowOrigins: ['https://APP.test:443/'] });
  const asked = {
    'access-control-request-method': 'POST',
    'access-control-request-headers': 'authorization,mcp-param-a',
  };
  const preflight = await fetch(url, { method: 'OPTIONS', headers: { origin: PAGE, ...asked } });
  expect(preflight.status).toBe(204);
  expect(preflight.headers.get('access-control-allow-headers')).toBe('authorization,mcp-param-a');
  const caller = new HttpCaller(url);
  const shown = {
    'access-control-allow-origin': PAGE,
    'access-control-expose-headers': expect.stringContaining('www-authenticate'),
  };
  expect(await caller.post(calling('low'), { origin: PAGE })).toMatchObject({
    result: {},
    headers: shown,
  });
  expect(await caller.post(calling('low'), { origin: PAGE, authorization: '' })).toMatchObject({
    status: 401,
    headers: shown,
  });
  expect(await caller.post(calling('low'), { origin: PAGE, host: 'rebound.test' })).toMatchObject({
    status: 403,
  });
  for (const origin of ['https://app.test.other', 'http://app.test', 'null']) {
    const { status, headers, text } = await caller.post(calling('low'), { origin });
    expect([status, headers['access-control-allow-origin']]).toEqual([403, undefined]);
    expect(text).toContain('--allow-origin');
  }
});

test.each(['*', 'null', 'app.test', 'https://*.test', 'https://app.test/page', 'localhost:80'])(
  '%s is not an origin to allow',
  (typed) => expect(() => new AllowedOrigins([typed])).toThrow(/not an origin/),
);
