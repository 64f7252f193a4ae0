import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { execa } from 'execa';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';

import { logIn } from '../../../../src/core/identity/oauth/login.js';
import { loginPath } from '../../../../src/core/identity/oauth/login-file.js';
import { storedLogin } from '../../../../src/core/identity/oauth/stored-login.js';
import { Home } from '../../../../src/core/storage/home.js';
import { ROOT, scratch } from '../../../support/cli.js';
import { browse, CLIENT_SECRET, protectedServer, startProvider } from '../../../support/oidc.js';

describe('renewal', () => {
  let provider, url, home, now, source, first;
  const open = () => storedLogin(home, url, () => now);

  beforeAll(async () => {
    provider = await startProvider();
    url = await protectedServer(provider.issuer);
  });

  beforeEach(async () => {
    provider.down = false;
    home = await Home.open(scratch());
    await logIn(home, {
      server: new URL(url),
      flow: 'browser',
      visit: (page) => browse(page.href),
    });
    provider.grants.length = 0;
    now = Date.now();
    source = await open();
    first = (await source.token()).value;
  });

  test('a login is found under either spelling, and for no other server', async () => {
    expect((await (await storedLogin(home, `${url}/?key=1`)).token()).value).toBe(first);
    expect(await storedLogin(home, `${url}/other`)).toBeUndefined();
    expect(provider.grants).toEqual([]);
  });

  test('a hundred calls near expiry share one refresh, and a late discard causes none', async () => {
    now += 580_000;
    const tokens = await Promise.all(Array.from({ length: 100 }, () => source.token()));
    source.discard(first);
    const values = new Set([...tokens, await source.token()].map(({ value }) => value));
    expect([values.size, values.has(first)]).toEqual([1, false]);
    expect(provider.grants).toEqual(['refresh_token']);
  });

  test('four processes renew five times each without reusing a rotated refresh token', async () => {
    const built = (path) => JSON.stringify(pathToFileURL(join(ROOT, 'dist/src/core', path)));
    const script = `
      import { Home } from ${built('storage/home.js')};
      import { storedLogin } from ${built('identity/oauth/stored-login.js')};
      const source = await storedLogin(await Home.open(process.argv[1]), process.argv[2]);
      for (let round = 0; round <= 5; round++) source.discard((await source.token()).value);`;
    const args = ['--input-type=module', '-e', script, home.root, url];
    await Promise.all([1, 2, 3, 4].map(() => execa(process.execPath, args)));
    expect(provider.grants.length).toBeGreaterThanOrEqual(5);
    // The provider ends the whole grant when it sees a refresh token twice.
    const later = await open();
    later.discard((await later.token()).value);
    await expect(later.token()).resolves.toMatchObject({ scheme: 'Bearer' });
  });

  test("a source takes up another's renewal", async () => {
    const sibling = await open();
    now += 700_000;
    const [one, two] = await Promise.all([source.token(), sibling.token()]);
    expect(one).toEqual(two);
    expect(provider.grants).toEqual(['refresh_token']);
  });

  test('an outage costs nothing until the token expires, and ends by itself', async () => {
    provider.down = true;
    now += 580_000;
    expect((await source.token()).value).toBe(first);
    now += 30_000;
    await expect(source.token()).rejects.toMatchObject({ code: 'unreachable' });
    provider.down = false;
    expect((await source.token()).value).not.toBe(first);
  });

  test('client credentials are used again', async () => {
    const client = { clientId: 'agent', clientSecret: CLIENT_SECRET, issuer: provider.issuer };
    await logIn(home, { server: new URL(url), flow: 'client-credentials', ...client });
    now += 700_000;
    await (await open()).token();
    expect(provider.grants).toEqual(['client_credentials', 'client_credentials']);
  });
});

describe('the stored format', () => {
  const url = 'https://mcp.example.com/mcp';

  async function open(edit = (text) => text) {
    const home = await Home.open(scratch());
    await home.folder('logins');
    const sample = readFileSync(join(ROOT, 'test/vectors/login/login-1.json'), 'utf8');
    writeFileSync(loginPath(home, new URL(url)), edit(sample));
    return storedLogin(home, url, () => 2000);
  }

  test('format 1 opens', async () => {
    expect(await (await open()).token()).toEqual({
      value: 'sample-access-token',
      scheme: 'Bearer',
    });
  });

  test('a newer or damaged file is refused', async () => {
    await expect(open((text) => text.replace('"format": 1', '"format": 2'))).rejects.toThrow(
      /newer/,
    );
    await expect(open((text) => text.slice(0, -20))).rejects.toThrow(/damaged.*acle login/);
    await expect(open((text) => text.replace('-access-', '\\r\\n'))).rejects.toThrow(/damaged/);
  });

  test('with no refresh token, a rejected token means logging in again', async () => {
    const source = await open((text) => text.replace(/"refresh".*/, ''));
    source.discard('sample-access-token');
    await expect(source.token()).rejects.toThrow(`Run "acle login ${url}" again`);
  });
});
