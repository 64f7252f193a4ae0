import { generateKeyPairSync, hash, sign } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import canonicalize from 'canonicalize';
import { afterEach, expect, test, vi } from 'vitest';

import { publicRoot, shippedRoot } from '../../../src/core/signing/public-root.js';
import { ROOT, scratch, User } from '../../support/cli.js';
import { loopback } from '../../support/loopback.js';
import { identityToken, ISSUER, standInSigstore, WORKFLOW } from '../../support/sigstore.js';

const HOUR = 3_600_000;
afterEach(() => vi.unstubAllEnvs());

/** A stand-in for Sigstore's TUF repository, with one key for all roles. */
async function tufRepository() {
  const pair = generateKeyPairSync('ed25519');
  const files = new Map<string, string>();
  let version = 0;
  const role = (_type: string, body: object, key = pair.privateKey) => {
    const signed = {
      _type,
      spec_version: '1.0.0',
      expires: '2999-01-01T00:00:00Z',
      version,
      ...body,
    };
    const sig = sign(null, Buffer.from(canonicalize(signed)!), key).toString('hex');
    return JSON.stringify({ signed, signatures: [{ keyid: 'k', sig }] });
  };
  const raw = pair.publicKey.export({ type: 'spki', format: 'der' }).subarray(-32).toString('hex');
  const names = ['root', 'targets', 'snapshot', 'timestamp'];
  const first = role('root', {
    version: 1,
    consistent_snapshot: false,
    keys: { k: { keytype: 'ed25519', scheme: 'ed25519', keyval: { public: raw } } },
    roles: Object.fromEntries(names.map((name) => [name, { keyids: ['k'], threshold: 1 }])),
  });
  const firstPath = join(scratch(), 'root.json');
  writeFileSync(firstPath, first);
  const server = await loopback(({ url }) =>
    files.has(url.pathname) ? [200, files.get(url.pathname)] : [404],
  );
  function publish(root: object, key = pair.privateKey) {
    const text = JSON.stringify(root);
    const target = { length: text.length, hashes: { sha256: hash('sha256', text) } };
    version += 1;
    files.set('/targets/trusted_root.json', text);
    files.set('/targets.json', role('targets', { targets: { 'trusted_root.json': target } }, key));
    files.set('/snapshot.json', role('snapshot', { meta: { 'targets.json': { version } } }));
    files.set('/timestamp.json', role('timestamp', { meta: { 'snapshot.json': { version } } }));
  }
  const env = { TUF_MIRROR: server.url, TUF_ROOT_JSON: firstPath, ACLE_OFFLINE: '' };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return { ...server, env, publish };
}

test('the root is refreshed daily, and the last good one outlasts a forgery and an outage', async () => {
  const [tuf, home, now] = [await tufRepository(), scratch(), Date.now()];
  tuf.publish({ edition: 1 });
  expect(await publicRoot(home, now)).toEqual({ root: { edition: 1 } });
  tuf.publish({ edition: 2 });
  expect(await publicRoot(home, now + 23 * HOUR)).toEqual({ root: { edition: 1 } });
  expect(await publicRoot(home, now + 25 * HOUR)).toEqual({ root: { edition: 2 } });
  const kept = { root: { edition: 2 }, failure: expect.any(String) };
  tuf.publish({ edition: 3 }, generateKeyPairSync('ed25519').privateKey);
  expect(await publicRoot(home, now + 50 * HOUR)).toEqual(kept);
  const asked = tuf.requests.length;
  expect(await publicRoot(home, now + 50.5 * HOUR)).toEqual(kept);
  expect(tuf.requests).toHaveLength(asked);
  tuf.close();
  expect(await publicRoot(home, now + 52 * HOUR)).toEqual(kept);
});

test("a mirror that the public Sigstore's keys did not sign changes nothing", async () => {
  const tuf = await tufRepository();
  tuf.publish({ edition: 1 });
  vi.stubEnv('TUF_ROOT_JSON', '');
  const outcome = await publicRoot(scratch());
  expect(outcome).toEqual({ root: await shippedRoot(), failure: expect.any(String) });
  expect(tuf.requests).not.toEqual([]);
});

test('offline, it asks nobody and reads what format 1 stored', async () => {
  const [tuf, home] = [await tufRepository(), scratch()];
  vi.stubEnv('ACLE_OFFLINE', '1').stubEnv('TUF_ROOT_JSON', '');
  expect((await publicRoot(home)).root).toHaveProperty('certificateAuthorities');
  const sample = readFileSync(join(ROOT, 'test/vectors/sigstore-root/1.json'), 'utf8');
  mkdirSync(join(home, 'sigstore'));
  const store = (text: string) => writeFileSync(join(home, 'sigstore/public-root.json'), text);
  store(sample);
  expect((await publicRoot(home)).root).toEqual(JSON.parse(sample).root);
  store('{"format":2}');
  await expect(publicRoot(home)).rejects.toThrow(/newer/);
  store(sample.slice(0, 40));
  await expect(publicRoot(home)).rejects.toThrow(/damaged/);
  expect(tuf.requests).toEqual([]);
});

test('a signature verifies once its keys arrive, and not once they are withdrawn', async () => {
  const [tuf, sigstore, author] = [await tufRepository(), await standInSigstore(), new User()];
  const manifest = { format: 1, name: 'com.example/fx', version: '1.0.0', tools: {} };
  writeFileSync(author.path('fx.json'), JSON.stringify(manifest));
  const keyless = ['--keyless', '--fulcio-url', sigstore.url, '--rekor-url', sigstore.url];
  // Loopback stays direct. Sigstore's clients read this once, so each run is a new process.
  const proxy = await loopback(() => [502]);
  const proxied = { http_proxy: proxy.url, no_proxy: '', NO_PROXY: '' };
  const env = { ...tuf.env, ...proxied, SIGSTORE_ID_TOKEN: identityToken() };
  await author.must(['manifest', 'sign', 'fx.json', ...keyless], { env, input: '' });
  const verify = [
    'manifest',
    'verify',
    author.path('fx.json'),
    '--identity',
    WORKFLOW,
    '--issuer',
    ISSUER,
  ];
  tuf.publish(sigstore.trustedRoot);
  const reader = new User();
  await reader.must(verify, { env, input: '' });
  tuf.publish({ ...sigstore.trustedRoot, certificateAuthorities: [] });
  await publicRoot(reader.home, Date.now() + 25 * HOUR);
  tuf.close();
  expect(await reader.json(verify, { env })).toMatchObject({ code: 'signature_invalid' });
});
