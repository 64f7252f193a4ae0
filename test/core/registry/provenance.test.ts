import { hash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { attest } from 'sigstore';
import { create } from 'tar';
import { afterEach, expect, test, vi } from 'vitest';

import { digestListing } from '../../../gate-runtime/workload/store/contents.js';
import { digestBytes } from '../../../src/core/base/digest.js';
import { silentLog } from '../../../src/core/base/log.js';
import { IN_TOTO } from '../../../src/core/manifest/bundle.js';
import { verifyProvenance } from '../../../src/core/registry/provenance.js';
import { reviewManifest } from '../../../src/core/registry/review.js';
import { scratch } from '../../support/cli.js';
import { loopback } from '../../support/loopback.js';
import { trustedAuthor } from '../../support/manifests.js';
import { identityToken, ISSUER, standInSigstore, WORKFLOW } from '../../support/sigstore.js';

const SLSA = 'https://slsa.dev/provenance/v1';
const sigstore = await standInSigstore();
const { trustedRoot } = sigstore;
const workload = {
  files: ['index.js'],
  digest: digestListing([['index.js', digestBytes('good')]]),
  package: { registry: 'npm' as const, name: '@fx/server', version: '1.0.0' },
};
afterEach(() => vi.unstubAllEnvs());

async function built(code: string, predicateType = SLSA) {
  const cwd = scratch();
  mkdirSync(join(cwd, 'package'));
  writeFileSync(join(cwd, 'package/index.js'), code);
  writeFileSync(join(cwd, 'package/README.md'), 'Not code.');
  await create({ cwd, gzip: true, file: join(cwd, 'fx.tgz') }, ['package']);
  const tarball = readFileSync(join(cwd, 'fx.tgz'));
  const subject = [
    { name: 'pkg:npm/%40fx/server@1.0.0', digest: { sha512: hash('sha512', tarball) } },
  ];
  const statement = JSON.stringify({
    _type: 'https://in-toto.io/Statement/v1',
    subject,
    predicateType,
    predicate: {},
  });
  const options = {
    identityToken: identityToken(),
    fulcioURL: sigstore.url,
    rekorURL: sigstore.url,
  };
  return {
    tarball,
    bundle: JSON.stringify(await attest(Buffer.from(statement), IN_TOTO, options)),
  };
}

/** Reviews the manifest beside a stand-in npm registry. */
async function reviewWith(attested?: { tarball: Buffer; bundle: string }) {
  const npm = await loopback(({ url: { pathname, origin } }) => {
    if (pathname === '/fx.tgz') return [200, attested?.tarball];
    if (pathname === '/@fx%2Fserver/1.0.0')
      return [200, { dist: { tarball: `${origin}/fx.tgz`, attestations: attested && {} } }];
    if (pathname !== '/-/npm/v1/attestations/@fx%2Fserver@1.0.0') return [404];
    return [
      200,
      {
        attestations: [
          { predicateType: 'publish' },
          { predicateType: SLSA, bundle: JSON.parse(attested!.bundle) },
        ],
      },
    ];
  });
  vi.stubEnv('npm_config_registry', npm.url);
  const [{ home, sign }, path] = [await trustedAuthor(), join(scratch(), 'fx.json')];
  const { bytes, bundle } = await sign({ workload });
  writeFileSync(path, bytes);
  writeFileSync(`${path}.sigstore.json`, bundle);
  return reviewManifest(path, home, {
    registry: undefined,
    rollback: 'refuse',
    trustedRoot,
    log: silentLog,
  });
}

test("a review ties npm's provenance to the manifest's code", async () => {
  expect((await reviewWith(await built('good'))).provenance).toEqual({
    builder: { identity: WORKFLOW, issuer: ISSUER },
  });
  expect((await reviewWith()).provenance).toBeUndefined();
  await expect(reviewWith(await built('other'))).rejects.toMatchObject({
    code: 'provenance_invalid',
    message: expect.stringMatching(/not the code/),
  });
});

test('each link must hold', async () => {
  const good = await built('good');
  await expect(
    verifyProvenance(workload, { ...good, bundle: (await built('other')).bundle }, trustedRoot),
  ).rejects.toThrow(/another tarball/);
  await expect(
    verifyProvenance(workload, await built('good', 'urn:other'), trustedRoot),
  ).rejects.toThrow(/not SLSA/);
  await expect(verifyProvenance(workload, good, undefined)).rejects.toThrow(/trusted root/);
});
