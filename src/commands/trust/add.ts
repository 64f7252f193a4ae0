import { Args } from '@oclif/core';

import { AcleError } from '../../core/base/errors.js';
import { Home } from '../../core/base/home.js';
import { describeSigner } from '../../core/manifest/signer.js';
import { trustSigner } from '../../core/manifest/trust.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';
import { anchorFrom, signerFlags } from '../../ui/signer-flags.js';

export default class Add extends AcleCommand {
  static override summary = 'Trust a signer for the manifests of one namespace.';
  static override examples = [
    "<%= config.bin %> trust add 'com.example/*' --key author.pem",
    '<%= config.bin %> trust add com.example/files --identity dev@example.com --issuer https://accounts.google.com',
  ];
  static override args = {
    namespace: Args.string({
      description: "One name, 'com.example/*', or '*' for all.",
      required: true,
    }),
  };
  static override flags = signerFlags;

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Add);
    const [{ namespace }, anchor] = [args, await anchorFrom(flags)];
    if (!anchor)
      throw new AcleError('usage', 'Name the signer: --key, or --identity and --issuer.');
    await trustSigner(await Home.open(), { namespace, ...anchor });
    this.report({ namespace, signer: anchor.signer }, () => {
      print(`Trusting ${describeSigner(anchor.signer)} for ${namespace}`);
    });
  }
}
