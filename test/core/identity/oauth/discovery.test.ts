import { describe, expect, test } from 'vitest';

import { referredUrl, secureUrl } from '../../../../src/core/http/secure-url.js';
import {
  discoverProvider,
  discoverResource,
} from '../../../../src/core/identity/oauth/discovery.js';
import { logIn } from '../../../../src/core/identity/oauth/login.js';
import { Home } from '../../../../src/core/storage/home.js';
import { scratch } from '../../../support/cli.js';
import { protectedServer, serve } from '../../../support/oidc.js';

/** A stand-in site: JSON documents by path, with a 401 at /mcp if there is a challenge. */
async function site(documents, challenge) {
  const origin = await serve((request, response) => {
    const document = documents(origin)[request.url];
    if (document) response.end(JSON.stringify(document));
    else if (request.url !== '/mcp' || !challenge) response.writeHead(404).end('<html>');
    else response.writeHead(401, { 'www-authenticate': challenge }).end();
  });
  return origin;
}

describe('addresses', () => {
  test.each(['https://as.test', 'http://localhost:1', 'http://127.0.0.2', 'http://[::1]:1'])(
    '%s is accepted',
    (text) => expect(secureUrl(text, 'URL').href).toBe(new URL(text).href),
  );

  test.each([
    'http://as.test',
    'http://127.0.0.1.as.test',
    'http://localhost.as.test',
    'http://10.0.0.1',
    'file:///etc/passwd',
    'javascript:1',
    '',
  ])('%j is refused', (text) => expect(() => secureUrl(text, 'URL')).toThrow(/loopback only/));

  test('a password in a URL is refused and not repeated', () => {
    expect(() => secureUrl('https://me:hunter2@as.test', 'URL')).toThrow(
      /^(?!.*hunter2).*password/,
    );
  });

  test('only a peer on loopback may refer to loopback', () => {
    const refer = (source) => referredUrl('http://127.0.0.1:1/', 'provider', new URL(source));
    expect(() => refer('https://rs.test')).toThrow(/is on loopback/);
    expect(refer('http://localhost').port).toBe('1');
  });
});

describe('a protected resource', () => {
  const METADATA = '/.well-known/oauth-protected-resource';

  test.each([`${METADATA}/mcp`, METADATA])('is found at %s', async (path) => {
    const metadata = (at) => ({ resource: at, authorization_servers: ['https://as.test/'] });
    const origin = await site((at) => ({ [path]: metadata(at) }), 'Bearer scope="a b"');
    expect(await discoverResource(new URL(`${origin}/mcp`))).toEqual({
      resource: origin,
      issuers: ['https://as.test/'],
      scopes: ['a', 'b'],
      needsDpop: false,
    });
  });

  test.each([() => 'https://rs.test/mcp', (url) => url.slice(0, -1), (url) => `${url}/x`, () => 1])(
    'may not ask for tokens that are meant for another (%#)',
    async (resource) => {
      const url = await protectedServer('https://as.test', (at) => ({ resource: resource(at) }));
      await expect(discoverResource(new URL(url))).rejects.toThrow(/--public-url/);
    },
  );

  test('with a challenge and no metadata is its own provider', async () => {
    const origin = await site(() => ({}), 'Bearer');
    expect((await discoverResource(new URL(`${origin}/mcp`))).issuers).toEqual([origin]);
  });

  test('with neither needs no login', async () => {
    const origin = await site(() => ({}));
    await expect(discoverResource(new URL(`${origin}/mcp`))).rejects.toThrow(/asks for no login/);
  });

  test('that is still starting is unreachable', async () => {
    const origin = await serve((_, response) => response.writeHead(503).end());
    await expect(discoverResource(new URL(`${origin}/mcp`))).rejects.toThrow(/HTTP 503/);
  });
});

describe('a provider', () => {
  test.each([
    '/.well-known/oauth-authorization-server/tenant',
    '/.well-known/openid-configuration/tenant',
    '/tenant/.well-known/openid-configuration',
  ])('is found at %s', async (path) => {
    const origin = await site((at) => ({ [path]: { issuer: `${at}/tenant/` } }));
    expect((await discoverProvider(new URL(`${origin}/tenant/`))).issuer).toBe(`${origin}/tenant/`);
  });

  test.each([
    [() => ({ issuer: 'https://as.test' }), /another issuer/],
    [(issuer) => ({ issuer, padding: 'x'.repeat(1 << 20) }), /larger than/],
  ])('with unusable metadata is refused (%#)', async (metadata, reason) => {
    const origin = await site((at) => ({ '/.well-known/openid-configuration': metadata(at) }));
    await expect(discoverProvider(new URL(origin))).rejects.toThrow(reason);
  });
});

describe('a login at a stand-in provider', () => {
  async function attempt({ metadata = {}, token = {}, ...request }) {
    const issuer = await site((at) => ({
      '/.well-known/oauth-authorization-server': {
        issuer: at,
        authorization_endpoint: `${at}/authorize`,
        registration_endpoint: `${at}/register`,
        token_endpoint: `${at}/token`,
        ...metadata,
      },
      '/register': {
        client_id: 'new',
        client_secret: 'given',
        token_endpoint_auth_method: 'client_secret_post',
      },
      '/token': { access_token: 'opaque', token_type: 'bearer', ...token },
    }));
    const visit = ({ searchParams: query }) =>
      fetch(`${query.get('redirect_uri')}?code=1&state=${query.get('state')}`);
    const server = new URL(await protectedServer(issuer));
    return logIn(await Home.open(scratch()), { server, flow: 'browser', visit, ...request });
  }

  test('bears with a loose registration, null members and an unusable ID token', async () => {
    const login = await attempt({ token: { refresh_token: null, scope: null, id_token: 'x' } });
    expect(login).toMatchObject({ client: { secret: 'given' }, tokens: { access: 'opaque' } });
  });

  test.each([
    [{ metadata: { authorization_endpoint: 'file:///bin/sh' } }, /authorization_endpoint.*https/],
    [{ metadata: { token_endpoint: 'ftp://127.0.0.1/token' } }, /token_endpoint.*https/],
    [{ metadata: { code_challenge_methods_supported: ['plain'] } }, /lacks PKCE/],
    [{ metadata: { registration_endpoint: undefined } }, /--client-id/],
    [{ flow: 'device' }, /another --flow/],
    [{ token: { access_token: 'a\r\nb: c' } }, /unusable/],
    [{ dpop: true }, /did not bind/],
  ])('%j is refused', async (options, reason) => {
    await expect(attempt(options)).rejects.toThrow(reason);
  });
});
