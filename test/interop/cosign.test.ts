import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, test } from 'vitest';

import { homeKey } from '../../src/core/identity/keys.js';
import { formatManifest } from '../../src/core/manifest/parse.js';
import { trustedSigners } from '../../src/core/manifest/trust.js';
import { MANIFEST_PREDICATE } from '../../src/core/signing/bundle.js';
import { toPem } from '../../src/core/signing/signer.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT, User } from '../support/cli.js';
import { sampleManifest } from '../support/manifests.js';
import { lacks } from '../support/programs.js';
import { startRegistry } from '../support/registry.js';
import { condaPrograms } from '../support/tools.js';

describe.skipIf(lacks('micromamba'))('programs from conda-forge', () => {
  let bin: string;
  beforeAll(async () => {
    ({ bin } = await condaPrograms('cosign', 'actionlint'));
  }, 900_000);

  /** With a root and a signing config that name no service, so that cosign contacts none. */
  async function author() {
    const user = new User();
    const env = { COSIGN_PASSWORD: 'passphrase', HOME: user.cwd };
    const cosign = (...args: string[]) =>
      execa(join(bin, 'cosign'), args, { cwd: user.cwd, env, all: true });
    writeFileSync(user.path('fx.json'), formatManifest(sampleManifest()));
    await cosign('trusted-root', 'create', '--out', 'root.json');
    await cosign('signing-config', 'create', '--out', 'config.json');
    await cosign('generate-key-pair');
    const common = [
      '--bundle',
      'fx.json.sigstore.json',
      '--type',
      MANIFEST_PREDICATE,
      '--trusted-root',
      'root.json',
    ];
    const verify = (key: string) =>
      cosign(
        'verify-blob-attestation',
        ...common,
        '--key',
        key,
        '--insecure-ignore-tlog',
        'fx.json',
      );
    return { user, cosign, common, verify };
  }

  test("cosign verifies acle's bundle, and only for that file and key", async () => {
    const { user, verify } = await author();
    await user.must(['manifest', 'sign', 'fx.json']);
    const { publicKey } = await homeKey(await Home.open(user.home), 'manifest');
    writeFileSync(user.path('home.pem'), toPem(publicKey));
    expect((await verify('home.pem')).all).toContain('Verified OK');
    await expect(verify('cosign.pub')).rejects.toThrow(/signature/);
    appendFileSync(user.path('fx.json'), '\n');
    await expect(verify('home.pem')).rejects.toThrow(/digest/);
  });

  test("acle signs with cosign's encrypted key", async () => {
    const { user, verify } = await author();
    await user.must(['manifest', 'sign', 'fx.json', '--key', 'cosign.key'], {
      env: { ACLE_KEY_PASSPHRASE: 'passphrase' },
    });
    expect((await verify('cosign.pub')).all).toContain('Verified OK');
  });

  test("acle verifies cosign's bundle", async () => {
    const { user, cosign, common } = await author();
    writeFileSync(user.path('predicate.json'), '{}');
    await cosign(
      'attest-blob',
      ...common,
      '--key',
      'cosign.key',
      '--predicate',
      'predicate.json',
      '--signing-config',
      'config.json',
      '--yes',
      'fx.json',
    );
    expect(await user.json(['manifest', 'verify', 'fx.json'])).toMatchObject({
      code: 'signer_untrusted',
    });
    await user.must(['manifest', 'verify', 'fx.json', '--key', 'cosign.pub']);
    await user.must(['trust', 'add', 'com.example/*', '--key', 'cosign.pub']);
    expect(await user.json(['manifest', 'accept', 'fx.json'])).toMatchObject({ accepted: true });
    const { url } = await startRegistry({
      signers: async () => trustedSigners(await Home.open(user.home)),
    });
    expect((await user.must(['publish', 'fx.json', '--registry', url])).outcome).toBe('published');
  });

  test('actionlint passes the release workflow', async () => {
    const { exitCode, stdout } = await execa(
      join(bin, 'actionlint'),
      ['', '-python'].map((it) => join(ROOT, `templates/github-workflow${it}.yml`)),
      {
        env: { PATH: `${bin}:${process.env.PATH}` },
        reject: false,
      },
    );
    expect({ exitCode, stdout }).toEqual({ exitCode: 0, stdout: '' });
  });
});
