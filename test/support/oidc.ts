import { once } from 'node:events';
import { createServer, type RequestListener, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';

import { exportJWK, generateKeyPair } from 'jose';
import Provider from 'oidc-provider';
import { afterAll } from 'vitest';

import type { User } from './cli.js';

const servers: Server[] = [];
afterAll(() => {
  for (const server of servers) server.close().closeAllConnections();
});

/** Serves on loopback until the test file ends, and gives the origin. */
export async function serve(listener: RequestListener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  servers.push(server);
  await once(server, 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export const CLIENT_SECRET = 'a-test-secret_with+odd:characters';

/**
 * A real `oidc-provider` that issues JWTs for any resource and rotates refresh tokens. It has the
 * public client `cli` and the confidential clients `agent` and `other`, and registers more.
 */
export async function startProvider() {
  const state = { down: false, grants: [] as string[] };
  const issuer = await serve((request, response) => {
    if (state.down) request.socket.destroy();
    else void handle(request, response);
  });
  const { privateKey } = await generateKeyPair('RS256', { extractable: true });
  const provider = new Provider(issuer, {
    ...CONFIGURATION,
    jwks: { keys: [await exportJWK(privateKey)] },
  });
  provider.on('grant.success', (context) => state.grants.push(context.oidc.params.grant_type));
  const handle = provider.callback();

  /** An access token by client credentials. */
  async function token(resource: string, client_id = 'agent', scope = 'tools') {
    const form = { grant_type: 'client_credentials', client_secret: CLIENT_SECRET };
    const body = new URLSearchParams({ ...form, client_id, resource, scope });
    return (await (await fetch(`${issuer}/token`, { method: 'POST', body })).json()).access_token;
  }
  return Object.assign(state, { issuer, token });
}

const CONFIGURATION = {
  clients: [
    {
      client_id: 'cli',
      application_type: 'native',
      token_endpoint_auth_method: 'none',
      redirect_uris: ['http://127.0.0.1/callback'],
      grant_types: ['authorization_code', 'refresh_token'],
    },
    ...['agent', 'other'].map((client_id) => ({
      client_id,
      client_secret: CLIENT_SECRET,
      grant_types: ['client_credentials'],
      response_types: [],
    })),
  ],
  scopes: ['openid', 'offline_access', 'tools', 'admin'],
  cookies: { keys: ['test'] },
  rotateRefreshToken: true,
  findAccount: (_: unknown, sub: string) => ({ accountId: sub, claims: () => ({ sub }) }),
  ttl: Object.fromEntries(
    'AccessToken ClientCredentials DeviceCode Grant IdToken Interaction RefreshToken Session'
      .split(' ')
      .map((kind) => [kind, 600]),
  ),
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    dPoP: { enabled: true, nonceSecret: Buffer.alloc(32, 1), requireNonce: () => true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: () => ({ scope: 'tools admin', accessTokenFormat: 'jwt' }),
    },
  },
};

/** A stand-in for an MCP server that wants a token: it serves only the challenge and metadata. */
export async function protectedServer(
  issuer: string,
  metadata: (url: string) => object = () => ({}),
) {
  const origin = await serve((request, response) => {
    const url = `${origin}/mcp`;
    if (request.url === '/metadata') {
      const all = { resource: url, authorization_servers: [issuer], ...metadata(url) };
      response.end(JSON.stringify({ scopes_supported: ['tools'], ...all }));
    } else {
      const challenge = `Bearer realm="a, b=c", resource_metadata="${origin}/metadata"`;
      response.writeHead(401, { 'www-authenticate': challenge }).end();
    }
  });
  return `${origin}/mcp`;
}

/** A stand-in for a person at a browser: follows redirects and submits each page's first form. */
export async function browse(start: string, typed: Record<string, string> = {}) {
  const answers = { login: 'tester', password: 'any', ...typed };
  const cookies = new Map<string, string>();
  let [url, body]: [URL, URLSearchParams?] = [new URL(start)];
  for (let step = 0; step < 20 && url.hostname === '127.0.0.1'; step++) {
    const headers = { cookie: [...cookies.values()].join('; ') };
    const method = body ? 'POST' : 'GET';
    const response = await fetch(url, { method, body, headers, redirect: 'manual' });
    for (const cookie of response.headers.getSetCookie()) {
      cookies.set(cookie.split('=')[0], cookie.split(';')[0]);
    }
    const page = await response.text();
    const location = response.headers.get('location');
    const form = /<form[^>]*action="([^"]*)"[\s\S]*?<\/form>/.exec(page);
    if (location) [url, body] = [new URL(location, url), undefined];
    else if (!form) return page;
    else [url, body] = [new URL(form[1].replaceAll('&amp;', '&'), url), fill(form[0], answers)];
  }
  throw new Error(`The login pages did not end, at ${url.href}`);
}

function fill(form: string, answers: Record<string, string>) {
  const fields = new URLSearchParams();
  for (const [input] of form.matchAll(/<input[^>]*>/g)) {
    const name = / name="([^"]*)"/.exec(input)?.[1];
    if (!name || name === 'cancel') continue;
    fields.set(name, answers[name] ?? / value="([^"]*)"/.exec(input)?.[1] ?? '');
  }
  return fields;
}

/** Runs `acle login … --json`, and hands the page that it prints to `visit`. */
export async function logIn(user: User, args: string[], visit: (page: string) => unknown = browse) {
  const running = user.run(['login', ...args, '--json'], { env: { BROWSER: '' } });
  for await (const line of running.iterable({ from: 'stderr' })) {
    if (!line.startsWith('  http')) continue;
    try {
      await visit(line.trim());
    } catch (error) {
      running.kill();
      throw error;
    }
  }
  const { stdout, stderr, exitCode } = await running;
  return { ...JSON.parse(stdout), exitCode, stderr };
}
