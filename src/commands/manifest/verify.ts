import { Args } from '@oclif/core';

import { Home } from '../../core/base/home.js';
import { authenticate, authenticateAs } from '../../core/manifest/authenticate.js';
import { describeRelease, readSigned } from '../../core/manifest/reference.js';
import { describeSigner } from '../../core/manifest/signer.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';
import { anchorFrom, signerFlags } from '../../ui/signer-flags.js';

export default class Verify extends AcleCommand {
  static override summary = "Check a manifest's signature and signer, offline.";
  static override examples = ['<%= config.bin %> manifest verify files.json --key author.pem'];
  static override args = { manifest: Args.string({ required: true }) };
  static override flags = signerFlags;

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Verify);
    const [home, anchor] = [await Home.open(), await anchorFrom(flags)];
    const signed = await readSigned(args.manifest, home);
    const { manifest, digest, signature } = await (anchor
      ? authenticateAs(signed, anchor)
      : authenticate(signed, home));
    const { signer } = signature;
    this.report({ name: manifest.name, version: manifest.version, digest, signer }, () => {
      print(`Verified ${describeRelease(manifest)}, signed by ${describeSigner(signer)}`);
    });
  }
}
