import { createPublicKey } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, test } from 'vitest';

import { generateKey } from '../../../src/core/identity/keys.js';
import { acceptManifest, dropEarlier, type Rollback } from '../../../src/core/manifest/accept.js';
import { authenticate } from '../../../src/core/manifest/authenticate.js';
import { admitManifest, loadManifest, verifyManifest } from '../../../src/core/manifest/load.js';
import { openNotice } from '../../../src/core/manifest/notice.js';
import { standings } from '../../../src/core/manifest/reference.js';
import { distrustSigner, inNamespace, trustSigner } from '../../../src/core/manifest/trust.js';
import { attestWithKey } from '../../../src/core/signing/attest.js';
import { NOTICE_PREDICATE, type Signed } from '../../../src/core/signing/bundle.js';
import { toPem } from '../../../src/core/signing/signer.js';
import { Home } from '../../../src/core/storage/home.js';
import { ROOT, scratch } from '../../support/cli.js';
import { signedManifest, signWith, trustedAuthor } from '../../support/manifests.js';
import { ISSUER, standInSigstore, WORKFLOW } from '../../support/sigstore.js';

const admit = ({ bytes, bundle }: Signed, home: Home) =>
  admitManifest({ bytes, bundle, source: 'fx.json' }, home);
const accept = async (signed: Signed, home: Home, rollback: Rollback = 'refuse') =>
  acceptManifest(await authenticate(signed, home), undefined, home, rollback);
const refuses = (work: Promise<unknown>, code: string, message = /./) =>
  expect(work).rejects.toMatchObject({ code, message: expect.stringMatching(message) });

describe("with the home's own key", () => {
  test('loads with no acceptance, and says what it read', async () => {
    const { verified, path } = await signedManifest();
    expect(verified.files).toEqual([path, `${path}.sigstore.json`]);
  });

  test.each([
    ['an edit', (text: string) => text.replace('medium', 'low'), /changed after it was signed/],
    [
      'an edit that breaks the JSON',
      (text: string) => text.slice(9),
      /changed after it was signed/,
    ],
    ['other line ends', (text: string) => text.replaceAll('\n', '\r\n'), /line ends/],
  ])('%s gives signature_invalid', async (_name, edit, message) => {
    const { home, path } = await signedManifest();
    writeFileSync(path, edit(readFileSync(path, 'utf8')));
    await refuses(loadManifest(path, home), 'signature_invalid', message);
  });

  test('refuses a damaged bundle', async () => {
    const { home, verified } = await signedManifest();
    const good = JSON.parse(verified.bundle);
    const other = JSON.parse((await (await trustedAuthor()).sign()).bundle);
    const bundles = [
      {
        ...good,
        dsseEnvelope: { ...good.dsseEnvelope, signatures: other.dsseEnvelope.signatures },
      },
      { ...good, dsseEnvelope: { ...good.dsseEnvelope, signatures: [] } },
      { ...good, dsseEnvelope: { ...good.dsseEnvelope, payload: 'e30=' } },
      { ...good, verificationMaterial: {} },
      { ...good, messageSignature: {} },
      null,
    ];
    for (const bundle of ['', '{', ...bundles.map((it) => JSON.stringify(it))]) {
      await refuses(
        admitManifest({ bytes: verified.bytes, bundle, source: 'fx.json' }, home),
        'signature_invalid',
      );
    }
  });
});

describe("with someone else's key", () => {
  test('needs trust for the name, then acceptance, and both must last', async () => {
    const { home, sign, anchor } = await trustedAuthor();
    const signed = await sign();
    await refuses(admit(await sign({ name: 'com.other/fx' }), home), 'signer_untrusted');
    await refuses(admit(await (await trustedAuthor()).sign(), home), 'signer_untrusted');
    await refuses(admit(signed, home), 'manifest_unaccepted');
    await accept(signed, home);
    expect((await loadManifest('com.example/fx@1.0.0', home)).bytes).toEqual(signed.bytes);
    await refuses(admit(await sign({ description: 'Same version.' }), home), 'manifest_unaccepted');
    await distrustSigner(home, { namespace: 'com.example/*', ...anchor });
    await refuses(admit(signed, home), 'signer_untrusted');
  });

  test("a statement that carries a trusted key isn't that key's", async () => {
    const { home, anchor } = await trustedAuthor();
    const { privateKey } = await generateKey();
    const publicKey = createPublicKey(anchor.publicKey!);
    await refuses(
      admit(await signWith(attestWithKey({ privateKey, publicKey })), home),
      'signature_invalid',
    );
  });

  test('another kind of attestation is no signature on a manifest', async () => {
    const { home, attest } = await trustedAuthor();
    const signed = await signWith((subject) =>
      attest({ ...subject, predicateType: NOTICE_PREDICATE }),
    );
    await refuses(admit(signed, home), 'signature_invalid', /attests/);
  });

  test('refuses a rollback unless it is meant', async () => {
    const { home, sign } = await trustedAuthor();
    const [older, newer] = [await sign({ version: '1.9.0' }), await sign({ version: '1.10.0' })];
    await accept(older, home);
    await accept(newer, home);
    await refuses(accept(older, home), 'manifest_rollback');
    await refuses(accept(await sign({ version: '1.10.0-rc.1' }), home), 'manifest_rollback');
    await accept(older, home, 'allow');
    expect((await admit(older, home)).manifest.version).toBe('1.9.0');
    await refuses(admit(newer, home), 'manifest_unaccepted', /"1.9.0" has/);
  });

  test('holds several versions, and a bare name means the newest', async () => {
    const { home, sign } = await trustedAuthor();
    const versionOf = async (at = '') =>
      (await loadManifest(`com.example/fx${at}`, home)).manifest.version;
    await refuses(versionOf('@latest'), 'manifest_unaccepted', /no version of it is accepted/);
    for (const version of ['1.9.0', '1.10.0']) await accept(await sign({ version }), home);
    await accept(await sign({ version: '1.0.0' }), home, 'beside');
    const references = ['', '@latest', '@1.9.0', '@1.0.0'];
    expect(await Promise.all(references.map(versionOf))).toEqual([
      '1.10.0',
      '1.10.0',
      '1.9.0',
      '1.0.0',
    ]);
    const twin = await sign({ version: '1.9.0', description: 'Another file.' });
    await refuses(admit(twin, home), 'manifest_unaccepted', /another file has/);
    await dropEarlier('com.example/fx', home);
    await refuses(versionOf('@1.9.0'), 'manifest_unaccepted');
    expect(await versionOf()).toBe('1.10.0');
  });

  test('verifyManifest wants exactly the given key', async () => {
    const { sign, anchor } = await trustedAuthor();
    const { bytes, bundle } = await sign();
    expect((await verifyManifest(bytes, bundle, { key: anchor.publicKey! })).signer).toMatch(
      /^key sha256:/,
    );
    await refuses(
      verifyManifest(bytes, bundle, { key: toPem((await generateKey()).publicKey) }),
      'signer_untrusted',
    );
  });

  test.each([
    ['com.example/*', 'com.example/fx', true],
    ['com.example/*', 'com.example.evil/fx', false],
    ['com.example/*', 'com.Example/fx', false],
    ['com.example/fx', 'com.example/fx2', false],
    ['*', 'org.any/thing', true],
  ])('%s holds %s: %s', (namespace, name, holds) => {
    expect(inNamespace(namespace, name)).toBe(holds);
  });
});

describe('keyless', async () => {
  const [sigstore, rogue] = [await standInSigstore(), await standInSigstore()];
  const { trustedRoot } = sigstore;
  const signer = { identity: WORKFLOW, issuer: ISSUER };
  const signed = await signWith(sigstore.attest());
  const verify = (changes: object, { bytes, bundle } = signed) =>
    verifyManifest(bytes, bundle, { ...signer, trustedRoot, ...changes });

  test('verifies with the exact identity and issuer only', async () => {
    expect((await verify({})).signer).toBe(`${WORKFLOW} (${ISSUER})`);
    for (const identity of ['.*', WORKFLOW.slice(0, -1), ''])
      await refuses(verify({ identity }), 'signer_untrusted');
    await refuses(verify({ issuer: `${ISSUER}/` }), 'signer_untrusted');
  });

  test('refuses the same identity from another Sigstore', async () => {
    await refuses(verify({}, await signWith(rogue.attest())), 'signature_invalid');
    await refuses(verify({ trustedRoot: undefined }), 'signature_invalid', /public Sigstore/);
  });

  test('needs the log entry', async () => {
    const bundle = JSON.parse(signed.bundle);
    bundle.verificationMaterial.tlogEntries = [];
    await refuses(verify({}, { ...signed, bundle: JSON.stringify(bundle) }), 'signature_invalid');
  });

  test('a root vouches only within the namespace that it was added for', async () => {
    const home = await Home.open(scratch());
    await trustSigner(home, { namespace: 'com.example/*', signer, trustedRoot });
    await trustSigner(home, { namespace: 'com.other/*', signer, trustedRoot: rogue.trustedRoot });
    expect((await authenticate(signed, home)).own).toBe(false);
    await refuses(authenticate(await signWith(rogue.attest()), home), 'signature_invalid');
  });
});

describe('format 1 vectors', () => {
  const vectors = join(ROOT, 'test/vectors/manifest');
  const openHome = () => {
    const folder = scratch();
    cpSync(join(vectors, 'home'), folder, { recursive: true });
    return Home.open(folder);
  };

  test('a signed manifest, a notice and the records of a home still open', async () => {
    const home = await openHome();
    const { digest } = await loadManifest(join(vectors, 'fx.json'), home);
    expect(await standings.get(home, digest)).toMatchObject({ status: 'active' });
    await refuses(loadManifest('com.example/fx@1.1.0', home), 'manifest_revoked');
    const { notice } = await openNotice(
      JSON.parse(readFileSync(join(vectors, 'notice.json'), 'utf8')),
      [],
    );
    expect(notice.status).toBe('revoked');
  });

  test('a record of a newer format is refused', async () => {
    const home = await openHome();
    const folder = join(home.root, 'trust/signers');
    writeFileSync(join(folder, readdirSync(folder)[0]), '{ "format": 2 }');
    await refuses(loadManifest(join(vectors, 'fx.json'), home), 'input_invalid', /newer acle/);
  });
});
