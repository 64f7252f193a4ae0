import { expect, test } from 'vitest';

import { checkIntegrity } from '../../../src/core/manifest/authenticate.js';
import { pulled } from '../../../src/core/manifest/reference.js';
import { RegistryClient } from '../../../src/core/registry/client.js';
import { pointerTo, PUBLISHER_META } from '../../../src/core/registry/entry.js';
import { followable } from '../../../src/core/registry/http.js';
import { pullManifest } from '../../../src/core/registry/pull.js';
import { searchRegistry } from '../../../src/core/registry/search.js';
import { loopback, type Reply } from '../../support/loopback.js';
import { trustedAuthor } from '../../support/manifests.js';

const [{ home, sign }, stranger] = [await trustedAuthor(), await trustedAuthor()];
const release = { name: 'com.example/fx', version: '1.0.0' };
const [good, other] = [await sign(), await sign({ version: '0.9.0' })];

/** A registry that lists one manifest as the release, and serves another. */
async function pullFrom(listed: typeof good, served: typeof good) {
  const acle = pointerTo('file', await checkIntegrity(listed, []), []);
  const { url } = await loopback(({ url: { pathname } }) => {
    if (pathname.startsWith('/file'))
      return [200, pathname === '/file' ? served.bytes : served.bundle];
    return [200, { server: { ...release, _meta: { [PUBLISHER_META]: { acle } } } }];
  });
  return pullManifest(new RegistryClient(url), release, home);
}

test('a pull refuses all but the listed bytes, version and signer, and keeps nothing', async () => {
  await expect(pullFrom(good, other)).rejects.toThrow(/other bytes/);
  await expect(pullFrom(good, await sign({ description: 'Longer.' }))).rejects.toThrow(
    /other bytes/,
  );
  await expect(pullFrom(other, other)).rejects.toThrow(/manifest of com.example\/fx@0.9.0/);
  await expect(pullFrom(good, await stranger.sign())).rejects.toThrow(/not signed by the signer/);
  expect(await pulled.list(home)).toEqual([]);
  expect((await pullFrom(good, good)).intact.bytes).toEqual(good.bytes);
});

test.each<[string, Reply, string, RegExp]>([
  [
    'loops its pages',
    [200, { servers: [], metadata: { nextCursor: 'a' } }],
    'protocol_mismatch',
    /loop/,
  ],
  ['loops its redirects', [302, '', { location: '/again' }], 'unreachable', /redirects/],
  ['is a web page', [200, '<html>'], 'protocol_mismatch', /Check --registry/],
  ['fails', [500, { error: 'Down\x1b[2J' }], 'unreachable', /HTTP 500: "Down\\u001b/],
  ['hangs', undefined, 'timeout', /didn't answer/],
])('a registry that %s gives a clear error', async (_name, reply, code, message) => {
  const { url } = await loopback(() => reply);
  const client = new RegistryClient(url, reply ? undefined : 200);
  await expect(searchRegistry(client, 'fx', { limit: 9 }, home)).rejects.toMatchObject({
    code,
    message: expect.stringMatching(message),
  });
});

test('a body that never ends runs into the same deadline', async () => {
  const { url } = await loopback((_seen, response) => void response.write('{'));
  await expect(new RegistryClient(url, 200).get(release)).rejects.toMatchObject({
    code: 'timeout',
  });
});

test('a credential does not follow a redirect', async () => {
  const elsewhere = await loopback(() => [200, {}]);
  const { url } = await loopback(() => [307, '', { location: elsewhere.url }]);
  await expect(
    new RegistryClient(url).submit('v0.1/publish', { bearer: 'secret', body: {} }),
  ).rejects.toThrow(/307/);
  expect(elsewhere.requests).toEqual([]);
});

test("a remote registry's pointer must stay on remote HTTPS", () => {
  const follow = (reference: string) =>
    followable(reference, new URL('https://registry.test/')).href;
  expect(follow('https://assets.test/fx.json')).toBe('https://assets.test/fx.json');
  for (const url of [
    'http://assets.test/',
    'file:///fx.json',
    'https://localhost/',
    'https://a:b@assets.test/',
  ]) {
    expect(() => follow(url)).toThrow(/no remote HTTPS URL/);
  }
});
