import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { beforeAll, describe, expect, test } from 'vitest';

import { homeKey } from '../../src/core/identity/keys.js';
import { oidcAuthority } from '../../src/core/identity/oauth/provider.js';
import { storedLogin } from '../../src/core/identity/oauth/stored-login.js';
import { Home } from '../../src/core/storage/home.js';
import { User } from '../support/cli.js';
import { browse, CLIENT_SECRET, logIn, protectedServer, startProvider } from '../support/oidc.js';

let provider, url;
beforeAll(async () => {
  provider = await startProvider();
  url = await protectedServer(provider.issuer);
});

const source = async (user) => storedLogin(await Home.open(user.home), url);
const verify = ({ value }) =>
  oidcAuthority({ issuer: provider.issuer }, url, Date.now).verify(value);
const verified = async (user) => verify(await (await source(user)).token());
const agent = () => [
  ...['login', url, '--flow', 'client-credentials'],
  ...['--client-id', 'agent', '--oauth-issuer', provider.issuer],
];

describe.concurrent('acle login', () => {
  test('registers a client, logs in by browser, and stores the tokens privately', async () => {
    const user = new User();
    const outcome = await logIn(user, [url]);
    expect(outcome).toMatchObject({ exitCode: 0, scheme: 'Bearer', renews: true, server: url });
    const { principal } = await verified(user);
    expect(principal).toMatchObject({
      subject: 'tester',
      client: outcome.client,
      scopes: ['tools'],
    });
    const files = readdirSync(join(user.home, 'logins'));
    expect(files.map((file) => statSync(join(user.home, 'logins', file)).mode & 0o777)).toEqual([
      0o600,
    ]);
    expect(JSON.stringify(outcome)).not.toContain('eyJ');
  });

  test('the device flow shows a code and waits for it', async () => {
    const user = new User();
    const outcome = await logIn(user, ['--gate', url, '--flow', 'device']);
    expect(outcome).toMatchObject({
      exitCode: 0,
      stderr: expect.stringMatching(/code \w{4}-\w{4}/),
    });
    expect((await verified(user)).principal.subject).toBe('tester');
  });

  test('--dpop binds the first token and each renewed one to the Host key', async () => {
    const user = new User();
    const outcome = await logIn(user, ['--url', url, '--client-id', 'cli', '--dpop']);
    expect(outcome).toMatchObject({ exitCode: 0, scheme: 'DPoP' });
    const { id } = await homeKey(await Home.open(user.home), 'host');
    const tokens = await source(user);
    const first = await tokens.token();
    tokens.discard(first.value);
    const second = await tokens.token();
    expect(second.value).not.toBe(first.value);
    for (const token of [first, second]) expect((await verify(token)).boundKey).toBe(id);
  });

  test('client credentials take the secret from a file as PowerShell saves it', async () => {
    const user = new User();
    writeFileSync(user.path('secret'), `\ufeff${CLIENT_SECRET}\r\n`, 'utf16le');
    await user.must([...agent(), '--client-secret-file', 'secret', '--scope', 'tools admin']);
    const { principal } = await verified(user);
    expect(principal).toMatchObject({ client: 'agent', scopes: ['tools', 'admin'] });
  });

  test('a wrong secret is named, not shown, and leaves the earlier login', async () => {
    const user = new User();
    await user.must(agent(), { env: { ACLE_CLIENT_SECRET: CLIENT_SECRET } });
    const outcome = await user.json(agent(), { env: { ACLE_CLIENT_SECRET: 'mistyped' } });
    expect(outcome).toMatchObject({ exitCode: 3, message: expect.stringContaining('--client-id') });
    expect(JSON.stringify(outcome)).not.toContain('mistyped');
    expect((await verified(user)).principal.client).toBe('agent');
  });

  test('a secret goes to no provider that only the server names', async () => {
    const env = { ACLE_CLIENT_SECRET: CLIENT_SECRET };
    const outcome = await new User().json(agent().slice(0, -2), { env });
    expect(outcome).toMatchObject({
      exitCode: 2,
      message: expect.stringContaining('--oauth-issuer'),
    });
  });

  test('a redirect with the wrong state is ignored', async () => {
    const outcome = await logIn(new User(), [url], async (page) => {
      const callback = new URL(page).searchParams.get('redirect_uri');
      expect((await fetch(`${callback}?code=stray&state=wrong`)).status).toBe(404);
      expect(await browse(page)).toContain('close this page');
    });
    expect(outcome.exitCode).toBe(0);
  });

  test.each([
    ['a refusal', () => ({ error: 'access_denied', iss: provider.issuer }), /access_denied/],
    ['a code from another issuer', () => ({ code: 'x', iss: 'https://as.test' }), /"iss"/],
  ])('%s ends the login with nothing stored', async (_, answer, reason) => {
    const user = new User();
    const outcome = await logIn(user, [url], (page) => {
      const { redirect_uri, state } = Object.fromEntries(new URL(page).searchParams);
      return fetch(`${redirect_uri}?${new URLSearchParams({ ...answer(), state })}`);
    });
    expect(outcome).toMatchObject({ ok: false, message: expect.stringMatching(reason) });
    expect(existsSync(join(user.home, 'logins'))).toBe(false);
  });

  test.each([
    [[], /URL once/],
    [['mcp.test/mcp'], /https:/],
    [['http://127.0.0.1:1/mcp', '--flow', 'client-credentials'], /ACLE_CLIENT_SECRET/],
  ])('%j is bad usage', async (args, message) => {
    const outcome = await new User().json(['login', ...args]);
    expect(outcome).toMatchObject({ exitCode: 2, message: expect.stringMatching(message) });
  });

  test('acle logout forgets the tokens and has the provider revoke them', async () => {
    const user = new User();
    await logIn(user, [url]);
    const [file] = readdirSync(join(user.home, 'logins'));
    const path = join(user.home, 'logins', file);
    const [running, saved] = [await source(user), readFileSync(path)];
    expect(await user.must(['logout', url])).toMatchObject({ removed: true, revoked: true });
    expect(await source(user)).toBeUndefined();
    expect(await user.must(['logout', url])).toMatchObject({ removed: false });

    running.discard((await running.token()).value);
    await expect(running.token()).rejects.toThrow(/logged out/);
    writeFileSync(path, saved);
    await expect(running.token()).rejects.toThrow(/invalid_grant.*acle login/);
  });
});
