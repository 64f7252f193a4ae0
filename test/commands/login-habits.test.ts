import { generateKeyPairSync } from 'node:crypto';
import { writeFileSync } from 'node:fs';

import { decodeJwt, jwtVerify } from 'jose';
import { expect, test } from 'vitest';

import { logIn, type LoginRequest } from '../../src/core/identity/oauth/login.js';
import { Home } from '../../src/core/storage/home.js';
import { scratch, User } from '../support/cli.js';
import { loopback, type Reply } from '../support/loopback.js';
import { protectedServer } from '../support/oidc.js';

interface Habits {
  /** The path under which the server names it, and its metadata is. */
  tenant?: string;
  authorize?: (query: URLSearchParams) => Record<string, string> | undefined;
  token?: (form: URLSearchParams) => Reply;
}

/** A stand-in for a provider with these habits, and for a server that names it. */
async function provider({ tenant = '', authorize, token }: Habits = {}) {
  const site = await loopback(({ url: { origin, pathname, searchParams: query }, body }) => {
    if (pathname === `/.well-known/oauth-authorization-server${tenant}`) {
      const endpoints = {
        authorization_endpoint: `${origin}/authorize`,
        token_endpoint: `${origin}/token`,
      };
      return [200, { issuer: origin, ...endpoints, scopes_supported: ['offline_access'] }];
    }
    if (pathname === '/authorize') {
      const answer = { state: query.get('state')!, ...(authorize?.(query) ?? { code: 'c' }) };
      return [302, '', { location: `${query.get('redirect_uri')}?${new URLSearchParams(answer)}` }];
    }
    const tokens = { access_token: 'a', token_type: 'Bearer', refresh_token: 'r' };
    return pathname === '/token' ? (token?.(new URLSearchParams(body)) ?? [200, tokens]) : [404];
  });
  const [server, home] = [await protectedServer(site.url + tenant), await Home.open(scratch())];
  const visit = (page: URL) => void fetch(page).catch(() => undefined);
  const sent = (path: string) => site.requests.filter(({ url }) => url.pathname === path);
  return {
    ...{ issuer: site.url, server, sent },
    pages: () => sent('/authorize').map(({ url }) => Object.fromEntries(url.searchParams)),
    logIn: (given: Partial<LoginRequest>) =>
      logIn(home, { server: new URL(server), visit, ...given }),
  };
}

test('consent is not forced where a refresh token comes without it', async () => {
  const it = await provider();
  await it.logIn({ clientId: 'c' });
  expect(it.pages().map(({ prompt, scope }) => [prompt, scope])).toEqual([
    [undefined, 'tools offline_access'],
  ]);
});

test('a login stands if consent is then asked for and refused', async () => {
  const it = await provider({
    authorize: (query) => (query.has('prompt') ? { error: 'consent_required' } : undefined),
    token: () => [200, { access_token: 'first', token_type: 'Bearer' }],
  });
  expect((await it.logIn({ clientId: 'c' })).tokens.access).toBe('first');
  expect(it.pages().map(({ prompt }) => prompt)).toEqual([undefined, 'consent']);
});

test('a step-up keeps the scopes, the client, the audience and the redirect', async () => {
  const it = await provider();
  await it.logIn({
    clientId: 'c',
    audience: 'urn:api',
    redirectHost: 'localhost',
    scopes: ['read'],
  });
  await it.logIn({ addedScopes: ['write', 'read'] });
  expect(it.pages()[1]).toMatchObject({
    ...{ client_id: 'c', audience: 'urn:api', scope: 'read write' },
    redirect_uri: expect.stringMatching(/^http:\/\/localhost:\d+\/callback$/),
  });
});

test("a step-up sends the client's secret to no other provider", async () => {
  const [it, other] = [await provider(), await provider()];
  const client = { clientId: 'a-b._*', clientSecret: 's-e.c_r*t :+' };
  await it.logIn({ flow: 'client-credentials', issuer: it.issuer, audience: 'urn:api', ...client });
  const [{ headers, body }] = it.sent('/token');
  expect(atob(headers.authorization!.slice(6))).toBe('a-b._*:s-e.c_r*t+%3A%2B');
  expect(body).toContain('audience=urn%3Aapi');
  await expect(it.logIn({ addedScopes: ['x'], issuer: other.issuer })).rejects.toThrow(
    /needs --client-id/,
  );
  expect(other.sent('/token')).toEqual([]);
});

test('metadata for another issuer is refused, until the user names that one', async () => {
  const it = await provider({ tenant: '/t1' });
  await expect(it.logIn({ clientId: 'c' })).rejects.toThrow(
    /another issuer.*give it as --oauth-issuer/,
  );
  expect((await it.logIn({ clientId: 'c', issuer: it.issuer })).provider.issuer).toBe(it.issuer);
});

test.each(['http://a.test/c.json', 'https://a.test', 'https://a.test/c#d'])(
  '%s is not the URL of a client ID metadata document',
  async (clientMetadata) => {
    await expect((await provider()).logIn({ clientMetadata })).rejects.toThrow(
      /https URL with a path/,
    );
  },
);

test('an RSA key signs a JWT for the issuer, and then for its token endpoint', async () => {
  const audienceOf = (form: URLSearchParams) =>
    String(decodeJwt(form.get('client_assertion')!).aud);
  const it = await provider({
    token: (form) =>
      audienceOf(form).endsWith('/token') ? undefined : [400, { error: 'invalid_client' }],
  });
  const user = new User();
  const logInWith = (modulusLength: number) => {
    const { privateKey, publicKey } = generateKeyPairSync('rsa', { modulusLength });
    writeFileSync(user.path('key.pem'), privateKey.export({ type: 'pkcs1', format: 'pem' }));
    const client = ['--client-id', 'job', '--client-key-file', 'key.pem', '--client-key-id', 'k1'];
    const flags = ['--flow', 'client-credentials', '--oauth-issuer', it.issuer, ...client];
    return user.json(['login', it.server, ...flags]).then((outcome) => ({ outcome, publicKey }));
  };
  expect((await logInWith(1024)).outcome).toMatchObject({ code: 'input_invalid' });
  const { outcome, publicKey } = await logInWith(2048);
  expect(outcome).toMatchObject({ ok: true, renews: true });
  const forms = it.sent('/token').map(({ body }) => new URLSearchParams(body));
  expect(forms.map(audienceOf)).toEqual([it.issuer, `${it.issuer}/token`]);
  const signed = await jwtVerify(forms[1].get('client_assertion')!, publicKey, { subject: 'job' });
  expect(signed.protectedHeader).toEqual({ alg: 'RS256', kid: 'k1' });
});
