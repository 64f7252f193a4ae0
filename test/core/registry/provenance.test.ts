import { hash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { attest } from 'sigstore';
import { create } from 'tar';
import { afterEach, expect, test, vi } from 'vitest';

import { digestListing } from '../../../gate-runtime/workload/sources/program.js';
import { silentLog } from '../../../src/core/errors/log.js';
import { digestBytes } from '../../../src/core/json/digest.js';
import { checkIntegrity } from '../../../src/core/manifest/authenticate.js';
import { pointerTo, PUBLISHER_META } from '../../../src/core/registry/entry.js';
import { verifyProvenance } from '../../../src/core/registry/provenance.js';
import { reviewManifest } from '../../../src/core/registry/review.js';
import { IN_TOTO } from '../../../src/core/signing/bundle.js';
import { scratch } from '../../support/cli.js';
import { loopback } from '../../support/loopback.js';
import { trustedAuthor } from '../../support/manifests.js';
import { standInMcpRegistry } from '../../support/mcp-registry.js';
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
  writeFileSync(join(cwd, 'package/package.json'), '{}');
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

async function standInNpm(attested?: { tarball: Buffer; bundle: string }) {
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
}

async function reviewWith(attested?: { tarball: Buffer; bundle: string }) {
  await standInNpm(attested);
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

test("a checkout's package is the one that its registry lists, or the operator names", async () => {
  const [{ home, sign }, mcp] = [await trustedAuthor(), await standInMcpRegistry()];
  const digest = digestListing([
    ['index.js', digestBytes('good')],
    ['package.json', digestBytes('{}')],
  ]);
  const intact = await checkIntegrity(
    await sign({ workload: { files: ['index.js', 'package.json'], digest } }),
    [],
  );
  mcp.assets.set('fx.json', intact.bytes).set('fx.json.sigstore.json', intact.bundle);
  const packages = [{ registryType: 'npm', identifier: '@fx/server', version: '1.0.0' }];
  const _meta = { [PUBLISHER_META]: { acle: pointerTo(`${mcp.url}/assets/fx.json`, intact, []) } };
  mcp.entries.push({
    server: { name: 'com.example/fx', version: '1.0.0', packages, _meta },
    _meta: {},
  });
  const review = (npmPackage?: string) =>
    reviewManifest('com.example/fx', home, {
      registry: mcp.url,
      rollback: 'refuse',
      npmPackage,
      trustedRoot,
      log: silentLog,
    });

  await standInNpm(await built('other'));
  await expect(review()).rejects.toThrow(/not the code/);
  await standInNpm(await built('good'));
  expect((await review()).provenance).toBeDefined();
  packages.pop();
  expect((await review()).provenance).toBeUndefined();
  expect((await review('@fx/server')).provenance).toBeDefined();
  await expect(review('../x')).rejects.toThrow(/no npm package/);
  await standInNpm();
  await expect(review('@fx/server')).rejects.toThrow(/npm has no provenance/);
});
