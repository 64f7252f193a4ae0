import { readFileSync, writeFileSync } from 'node:fs';

import { expect, test } from 'vitest';

import { canonicalJson } from '../../../src/core/json/json.js';
import { acceptManifest } from '../../../src/core/manifest/accept.js';
import { authenticate, checkIntegrity } from '../../../src/core/manifest/authenticate.js';
import { admitManifest, verifyManifest } from '../../../src/core/manifest/load.js';
import { trustSigner } from '../../../src/core/manifest/trust.js';
import { pointerTo, PUBLISHER_META } from '../../../src/core/registry/entry.js';
import { pullManifest } from '../../../src/core/registry/pull.js';
import { keylessSigner } from '../../../src/core/signing/signer.js';
import { Home } from '../../../src/core/storage/home.js';
import { scratch, User } from '../../support/cli.js';
import { sampleManifest, signWith } from '../../support/manifests.js';
import { startRegistry } from '../../support/registry.js';
import { ISSUER, standInSigstore } from '../../support/sigstore.js';
import { filesIn } from '../../support/vectors.js';

/* One reusable workflow, which its own repository and two others call. */

const identity = 'https://github.com/shared/ci/.github/workflows/release.yml@refs/tags/v1';
const signer = { identity, issuer: ISSUER };
const AUTHOR = 'https://github.com/author/fx';
const { attest, trustedRoot, rootPath } = await standInSigstore();
const from = (repository: string, changes = {}) =>
  signWith(attest(identity, ISSUER, repository), sampleManifest(changes));
const [own, author, stranger] = [
  await from('shared/ci'),
  await from('author/fx'),
  await from('stranger/fx', { version: '9.0.0' }),
];
const outcome = (work: Promise<unknown>) => work.then(() => 'ok').catch(({ code }) => code);
const outcomes = (check: (signed: typeof own) => Promise<unknown>) =>
  Promise.all([own, author, stranger].map((signed) => outcome(check(signed))));
const NO = 'signer_untrusted';

test.each([
  [undefined, ['ok', NO, NO]],
  ['https://github.com/shared/ci', ['ok', NO, NO]],
  [AUTHOR, [NO, 'ok', NO]],
])('a signer with the repository %s stands for one repository', async (repository, expected) => {
  const wanted = { ...signer, repository, trustedRoot };
  expect(await outcomes((it) => verifyManifest(it.bytes, it.bundle, wanted))).toEqual(expected);
});

test.each([
  [identity, 'https://github.com/shared/c', true],
  [identity, 'https://github.com/shared', true],
  [
    'https://gitlab.com/group/fx//.gitlab-ci.yml@refs/heads/main',
    'https://gitlab.com/group/fx',
    false,
  ],
  ['https://gitlab.com/group/fx//.gitlab-ci.yml@refs/heads/main', 'https://gitlab.com/group', true],
])('for %s, %s is another repository: %s', (workflow, repository, isOther) => {
  expect('repository' in keylessSigner(workflow, ISSUER, repository)).toBe(isOther);
});

test('"trust add --repository" trusts that one, and "trust remove" ends it', async () => {
  const user = new User();
  const named = ['com.example/*', '--identity', identity, '--issuer', ISSUER];
  const add = (repository: string) =>
    user.json(['trust', 'add', ...named, '--trusted-root', rootPath, '--repository', repository]);
  expect(await add('author/fx')).toMatchObject({ code: 'usage' });
  const home = await Home.open(user.home);
  await expect(authenticate(author, home)).rejects.toThrow(/author\/fx.*--repository URL/);
  expect(await add(`${AUTHOR}.git`)).toMatchObject({ signer: { repository: AUTHOR } });
  expect(await outcomes((it) => authenticate(it, home))).toEqual([NO, 'ok', NO]);
  await user.must(['trust', 'remove', ...named]);
  expect(await outcome(authenticate(author, home))).toBe(NO);
});

test('an older record keeps the repository of what was accepted, for that name alone', async () => {
  const home = await Home.open(scratch());
  await trustSigner(home, { namespace: 'com.example/*', signer, trustedRoot });
  await acceptManifest(await checkIntegrity(author, []), undefined, home, 'refuse');
  expect(await outcome(authenticate(author, home))).toBe(NO);

  const [path] = filesIn(home.root, 'trust/signers');
  writeFileSync(
    path,
    JSON.stringify({ ...JSON.parse(readFileSync(path, 'utf8')), pinsRepository: undefined }),
  );
  expect(
    await outcome(
      admitManifest({ bytes: author.bytes, bundle: author.bundle, source: 'fx.json' }, home),
    ),
  ).toBe('ok');
  expect(await outcomes((it) => authenticate(it, home))).toEqual(['ok', 'ok', NO]);
  expect(await outcome(authenticate(await from('author/fx', { version: '2.0.0' }), home))).toBe(
    'ok',
  );
  expect(
    await outcome(authenticate(await from('author/fx', { name: 'com.example/other' }), home)),
  ).toBe(NO);
  const listed = await new User().run(['trust', 'list'], { env: { ACLE_HOME: home.root } });
  expect(listed.stdout).toMatch(/as accepted for com.example\/fx: .*author\/fx/);
});

test("a registry's name belongs to its first repository, also if its row names none", async () => {
  const { store, upload, client } = await startRegistry({ trustedRoot });
  const intact = await checkIntegrity(author, []);
  const { digest, manifest } = intact;
  const { name, version } = manifest;
  const acle = { ...pointerTo(`acle/v1/manifests/${digest}`, intact, []), signer };
  const server = JSON.stringify({ name, version, _meta: { [PUBLISHER_META]: { acle } } });
  store.add(
    { name, version, digest, signer: canonicalJson(signer), server, words: name, published: '' },
    {
      manifest: author.bytes.toString('base64'),
      bundle: Buffer.from(author.bundle).toString('base64'),
    },
  );
  expect(await outcomes(upload)).toEqual([NO, 'ok', NO]);
  expect(await upload(await from('author/fx', { version: '2.0.0' }))).toMatchObject({
    created: true,
  });
  for (const release of [manifest, { name, version: '2.0.0' }]) {
    const pulled = await pullManifest(client, release, await Home.open(scratch()));
    expect(pulled.intact.signature.signer).toEqual({ ...signer, repository: AUTHOR });
  }
});
