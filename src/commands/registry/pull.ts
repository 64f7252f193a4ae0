import { existsSync } from 'node:fs';

import { Args, Flags } from '@oclif/core';

import { readUserFile } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { describeRelease, namedRelease } from '../../core/manifest/reference.js';
import { RegistryClient } from '../../core/registry/client.js';
import { OFFICIAL_META } from '../../core/registry/entry.js';
import { pullManifest } from '../../core/registry/pull.js';
import { bundlePathOf, type Signed } from '../../core/signing/bundle.js';
import { describeSigner } from '../../core/signing/signer.js';
import { Home } from '../../core/storage/home.js';
import { replaceFile } from '../../core/storage/write-file.js';
import { quote } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { valueFlag } from '../../ui/flags/define.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { requiredRegistry } from '../../ui/flags/registry.js';
import { print, say, warn, withProgress } from '../../ui/output.js';

export default class Pull extends AcleCommand {
  static override summary = 'Fetch a manifest and its bundle, check them and show the signer.';
  static override description =
    'Pulling trusts nobody: "manifest verify" and "accept" decide that.';
  static override examples = [
    '<%= config.bin %> registry pull com.example/files@1.2.0 --out files.json --registry https://registry.example',
  ];
  static override args = {
    release: Args.string({ description: 'NAME@VERSION, or NAME for the latest.', required: true }),
  };
  static override flags = {
    registry: requiredRegistry,
    ...proxyFlag,
    out: valueFlag('FILE', 'Also write it here, with its bundle beside it.'),
    force: Flags.boolean({
      description: 'Replace a file that is no signed manifest.',
      dependsOn: ['out'],
    }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Pull);
    const release = namedRelease(args.release);
    if (!release) {
      throw new AcleError(
        'usage',
        `${quote(args.release)} is no name. Write one as com.example/files.`,
      );
    }
    const [registry, home] = [new RegistryClient(flags.registry), await Home.open()];
    const { intact, entry } = await withProgress('Pulling', () =>
      pullManifest(registry, release, home),
    );
    const { manifest, digest, signature } = intact;
    if (flags.out !== undefined) await save(intact, flags.out, flags.force);
    const { status = 'active', statusMessage = '' } = entry._meta?.[OFFICIAL_META] ?? {};
    if (status !== 'active')
      warn(`The registry lists it as ${quote(status)}: ${quote(statusMessage, 500)}`);
    const { name, version } = manifest;
    this.report(
      { name, version, digest, signer: signature.signer, status, file: flags.out },
      () => {
        print(`Pulled ${describeRelease(manifest)}${flags.out ? ` to ${flags.out}` : ''}`);
        print(`  digest  ${digest}\n  signer  ${describeSigner(signature.signer)}`);
        say('The signer is not yet checked. Run "acle manifest verify" or "acle manifest accept".');
      },
    );
  }
}

/** An earlier pull may be replaced; someone's unsigned work or another kind of file may not. */
async function save({ bytes, bundle }: Signed, path: string, force: boolean): Promise<void> {
  const isOther = existsSync(path) && !existsSync(bundlePathOf(path));
  if (isOther && !force && !(await readUserFile(path, 'file')).equals(bytes)) {
    throw new AcleError('usage', `${path} exists. Choose another --out, or pass --force.`);
  }
  await replaceFile(path, bytes);
  await replaceFile(bundlePathOf(path), bundle);
}
