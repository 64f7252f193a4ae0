import { Args } from '@oclif/core';

import { Home } from '../../core/base/home.js';
import { homeKey } from '../../core/identity/keys.js';
import { signManifestFile } from '../../core/manifest/sign.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';

export default class Sign extends AcleCommand {
  static override summary = 'Sign a manifest, writing FILE.sigstore.json beside it.';
  static override examples = ['<%= config.bin %> manifest sign files.json'];
  static override args = { file: Args.string({ required: true }) };

  async run(): Promise<void> {
    const { args } = await this.parse(Sign);
    const key = await homeKey(await Home.open(), 'manifest');
    const { bundlePath, digest } = await signManifestFile(args.file, key);
    this.report({ bundle: bundlePath, digest }, () => print(`Signed. Wrote ${bundlePath}`));
  }
}
