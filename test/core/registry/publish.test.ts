import { generateKeyPairSync } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, test } from 'vitest';

import { silentLog } from '../../../src/core/errors/log.js';
import { checkIntegrity } from '../../../src/core/manifest/authenticate.js';
import { RegistryClient } from '../../../src/core/registry/client.js';
import { registryToken } from '../../../src/core/registry/credentials.js';
import { pointerTo, PUBLISHER_META } from '../../../src/core/registry/entry.js';
import { publish } from '../../../src/core/registry/publish.js';
import { pullManifest } from '../../../src/core/registry/pull.js';
import { searchRegistry } from '../../../src/core/registry/search.js';
import { buildServerJson } from '../../../src/core/registry/server-json.js';
import { askStanding } from '../../../src/core/registry/standing.js';
import { withdraw } from '../../../src/core/registry/withdraw.js';
import { scratch } from '../../support/cli.js';
import { sampleManifest, trustedAuthor } from '../../support/manifests.js';
import { standInMcpRegistry } from '../../support/mcp-registry.js';

const { home, sign, attest } = await trustedAuthor();
const workload = { files: ['package.json'], digest: `sha256:${'0'.repeat(64)}` };
const packageJson = {
  name: 'fx',
  version: '1.0.0',
  mcpName: 'com.example/fx',
  description: 'Rates.',
};
const none = { method: undefined, domain: undefined, key: undefined, env: {} };

async function release(changes = {}) {
  const [mcp, folder] = [await standInMcpRegistry(), scratch()];
  const intact = await checkIntegrity(await sign({ workload, ...changes }), []);
  writeFileSync(join(folder, 'package.json'), JSON.stringify(packageJson));
  mcp.assets.set('fx.json', intact.bytes).set('fx.json.sigstore.json', intact.bundle);
  const env = {
    ACTIONS_ID_TOKEN_REQUEST_URL: `${mcp.url}/oidc?api=2`,
    ACTIONS_ID_TOKEN_REQUEST_TOKEN: 'job-secret',
  };
  const warnings: string[] = [];
  const given = {
    intact,
    findings: [],
    registry: new RegistryClient(mcp.url),
    manifestUrl: `${mcp.url}/assets/fx.json`,
    serverJsonPath: join(folder, 'server.json'),
    credentials: { ...none, env },
    dryRun: false,
    log: { ...silentLog, warn: (message: string) => void warnings.push(message) },
  };
  return { mcp, warnings, ...given, run: (rest = {}) => publish({ ...given, ...rest }) };
}

describe('to the stand-in MCP registry', () => {
  test('publishes a pointer that search, pull and revocation can use', async () => {
    const { mcp, run, registry, intact, serverJsonPath, credentials } = await release();
    for (const name of ['a/fx', 'b/fx'])
      mcp.entries.push({ server: { name, version: '1' }, _meta: {} });
    expect((await run()).outcome).toBe('published');
    expect(JSON.parse(readFileSync(serverJsonPath, 'utf8'))).toMatchObject({
      description: 'Rates.',
      packages: [
        { registryType: 'npm', identifier: 'fx', version: '1.0.0', transport: { type: 'stdio' } },
      ],
    });
    const { hits } = await searchRegistry(registry, 'fx', { limit: 9 }, home);
    expect(hits.map(({ digest }) => digest)).toEqual([undefined, undefined, intact.digest]);
    expect((await pullManifest(registry, intact.manifest, home)).intact.digest).toBe(intact.digest);
    await expect(pullManifest(registry, { name: 'a/fx', version: '1' }, home)).rejects.toThrow(
      /without a manifest/,
    );

    const revoke = () =>
      withdraw(registry, {
        release: intact.manifest,
        status: 'revoked',
        reason: 'Leaks.',
        attest,
        credentials,
      });
    expect([await revoke(), await revoke()]).toMatchObject([{ signed: false }, { signed: false }]);
    expect(await askStanding(intact, mcp.url, home)).toMatchObject({
      status: 'withdrawn',
      reason: 'Leaks.',
    });
  });

  test('a retry is safe wherever the first try failed', async () => {
    const { mcp, run } = await release();
    mcp.fault = 'before';
    await expect(run()).rejects.toMatchObject({ code: 'unreachable' });
    mcp.fault = 'after';
    expect([(await run()).outcome, (await run()).outcome]).toEqual(['published', 'unchanged']);
    const intact = await checkIntegrity(await sign({ description: 'Other.' }), []);
    mcp.assets.set('fx.json', intact.bytes).set('fx.json.sigstore.json', intact.bundle);
    await expect(run({ intact })).rejects.toThrow(/can't be replaced/);
    expect(mcp.entries).toHaveLength(1);
  });

  test('checks the hosted files before it publishes', async () => {
    const { mcp, run } = await release();
    await expect(run({ manifestUrl: undefined })).rejects.toThrow(/--manifest-url/);
    mcp.assets.set(
      'fx.json.sigstore.json',
      (await (await trustedAuthor()).sign({ workload })).bundle,
    );
    await expect(run()).rejects.toThrow(/another signer/);
    mcp.assets.set('fx.json', '{}');
    await expect(run()).rejects.toThrow(/other bytes/);
    expect(mcp.entries).toEqual([]);
  });

  test('a dry run only reads, and works before the release exists', async () => {
    const { mcp, run, warnings, serverJsonPath } = await release({
      server: { reads: ['/home/me/fx', '/etc/ssl', '${data}'] },
    });
    mcp.assets.clear();
    expect(await run({ dryRun: true })).toMatchObject({
      outcome: 'dry-run',
      server: { name: 'com.example/fx' },
    });
    expect(warnings).toEqual([
      expect.stringContaining('/home/me/fx'),
      expect.stringContaining('HTTP 404'),
    ]);
    const posted = mcp.requests.filter(({ method }) => method !== 'GET');
    expect(posted.map(({ url }) => url.pathname)).toEqual(['/v0.1/validate']);
    expect(existsSync(serverJsonPath)).toBe(false);
  });

  test("refuses what the registry's own check does", async () => {
    const { mcp, run } = await release();
    mcp.issues = [{ path: 'title', message: 'too dull', severity: 'error' }];
    await expect(run({ dryRun: true })).rejects.toThrow(/would refuse[^]*title: too dull/);
  });

  test('waits for a package that the registry does not see yet, but not for ever', async () => {
    const { mcp, run } = await release();
    mcp.unseen = 2;
    await expect(run({ waitMs: 0 })).rejects.toMatchObject({ code: 'publish_refused' });
    expect((await run()).outcome).toBe('published');
    expect(mcp.unseen).toBe(0);
  });

  test('proves a namespace in each way that the registry takes', async () => {
    const { mcp, registry } = await release();
    const token = (rest: object, client = registry) =>
      registryToken(client, 'com.example/fx', { ...none, ...rest });
    expect(await token({ method: 'github-at', env: { GITHUB_TOKEN: 'github-secret' } })).toBe(
      'registry-secret',
    );
    const pairs = {
      dns: generateKeyPairSync('ed25519'),
      http: generateKeyPairSync('ec', { namedCurve: 'P-384' }),
    };
    for (const [method, { privateKey: key, publicKey }] of Object.entries(pairs)) {
      await expect(token({ method, key })).rejects.toThrow(/HTTP 401/);
      mcp.domainKey = publicKey;
      expect(await token({ method, key })).toBe('registry-secret');
    }
    await expect(token({ env: { GITHUB_TOKEN: 'github-secret' } })).rejects.toThrow(/Pass --auth/);
    await expect(
      token({ env: { ACLE_REGISTRY_TOKEN: 't' } }, new RegistryClient('http://registry.test')),
    ).rejects.toThrow(/plain HTTP/);
  });
});

describe('server.json', async () => {
  const pointer = pointerTo(
    'https://assets.test/fx.json',
    await checkIntegrity(await sign(), []),
    [],
  );
  const build = (manifest = {}, inPackage = {}, serverJson = {}, to = pointer) =>
    buildServerJson(sampleManifest({ workload, ...manifest }), to, {
      serverJson,
      packageJson: { ...packageJson, ...inPackage },
    });

  test.each([
    [{ description: 'x'.repeat(101) }, {}, /101 characters/],
    [{}, { mcpName: 'com.Example/fx' }, /"mcpName": "com.example\/fx"/],
    [{}, { mcpName: undefined }, /mcpName/],
    [{}, { version: '1.0.1' }, /same version/],
    [
      { name: 'io.github.fxteam/fx' },
      { repository: 'git+https://github.com/FxTeam/fx.git' },
      /io.github.FxTeam/,
    ],
  ])('refuses %j with %j', (manifest, inPackage, message) => {
    expect(() => build(manifest, inPackage)).toThrow(message);
  });

  const stdio = { transport: { type: 'stdio' } };
  const image = { ...stdio, registryType: 'oci', identifier: 'ghcr.io/fx/fx:1.0.0' };
  const asset = 'https://github.com/fx/fx/releases/download/v1/fx.mcpb';
  const bundle = { ...stdio, registryType: 'mcpb', identifier: asset, fileSha256: 'a'.repeat(64) };
  const remote = { type: 'sse', url: 'https://{team}.fx.test/mcp', variables: { team: {} } };
  const repository = { source: 'github', url: 'https://github.com/fx/fx', subfolder: 'src/fx' };

  test('takes each kind of package and remote when it is right', () => {
    expect(
      build({}, {}, { packages: [image, bundle], remotes: [remote], repository }).packages,
    ).toHaveLength(3);
  });

  test.each([
    [{ packages: [{ ...image, version: '1.0.0' }] }, /as the tag/],
    [{ packages: [{ ...image, identifier: 'images.test/fx:1' }] }, /no image from/],
    [{ packages: [{ ...image, registryType: 'gem' }] }, /registryType "gem"/],
    [{ packages: [{ ...image, registryType: 'nuget' }] }, /needs a version/],
    [{ packages: [{ ...bundle, fileSha256: undefined }] }, /needs its fileSha256/],
    [{ packages: [{ ...bundle, identifier: 'https://fx.test/fx.mcpb' }] }, /release asset/],
    [
      { packages: [{ ...image, packageArguments: [{ type: 'named', name: '--port 80' }] }] },
      /named argument/,
    ],
    [
      { packages: [{ ...image, transport: { type: 'sse', url: 'http://localhost:{port}' } }] },
      /nothing defines/,
    ],
    [{ remotes: [{ ...remote, variables: {} }] }, /nothing defines/],
    [{ remotes: [{ type: 'sse', url: 'https://localhost/mcp' }] }, /others can reach/],
    [{ repository: { ...repository, source: 'gitlab' } }, /repository needs/],
    [{ repository: { ...repository, subfolder: '../fx' } }, /subfolder/],
    [{ websiteUrl: 'http://fx.test' }, /websiteUrl/],
    [{ icons: [{ src: 'data:,' }] }, /icon/],
  ])('refuses %j', (serverJson, message) => {
    expect(() => build({}, {}, serverJson)).toThrow(message);
  });

  test('a PyPI package must claim the whole name, and moves to the new version', () => {
    const listed = { ...stdio, registryType: 'pypi', identifier: 'Fx_Py', version: '0.9.0' };
    const inPython = (readme: string) =>
      buildServerJson(sampleManifest({ workload: { ...workload, files: ['fx.py'] } }), pointer, {
        serverJson: {
          version: '0.9.0',
          packages: [listed, { ...image, identifier: 'fx/fx:0.9.0' }],
        },
        packageJson: {},
        python: {
          name: 'fx-py',
          version: '1.0.0',
          description: 'Rates.',
          readme,
          scripts: new Map(),
          isPrivate: false,
        },
      });
    expect(inPython('<!-- mcp-name: com.example/fx-->').packages).toMatchObject([
      { version: '1.0.0' },
      { identifier: 'fx/fx:1.0.0' },
    ]);
    expect(() => inPython('mcp-name: com.example/fx-pro')).toThrow(/mcp-name: com.example\/fx"/);
  });

  test("keeps the author's fields, and moves the versions on", () => {
    const listed = {
      ...stdio,
      registryType: 'npm',
      identifier: 'fx',
      version: '0.9.0',
      runtimeHint: 'npx',
    };
    const given = {
      version: '0.9.0',
      description: '💱'.repeat(100),
      packages: [listed],
      _meta: { [PUBLISHER_META]: { ci: 1 } },
    };
    expect(build({}, {}, given)).toMatchObject({
      ...given,
      version: '1.0.0',
      packages: [{ ...listed, version: '1.0.0' }],
    });
  });

  test('fits the pointer into 4,096 bytes', () => {
    const endpoints = Array.from(
      { length: 50 },
      (_, n) => `${'a'.repeat(60)}.${'b'.repeat(60)}.h${n}.test:443`,
    );
    const meta = JSON.parse(JSON.stringify(build({}, {}, {}, { ...pointer, endpoints })))._meta[
      PUBLISHER_META
    ];
    expect(JSON.stringify(meta).length).toBeLessThanOrEqual(4096);
    expect(meta.acle.endpoints.length + meta.acle.moreEndpoints).toBe(50);
  });
});
