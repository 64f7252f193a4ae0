import { Args } from '@oclif/core';

import { AcleError } from '../../core/base/errors.js';
import { Home } from '../../core/base/home.js';
import { sameJson } from '../../core/base/json.js';
import { quote } from '../../core/base/text.js';
import { describeSigner } from '../../core/manifest/signer.js';
import { distrustSigner, trustedSigners } from '../../core/manifest/trust.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';
import { anchorFrom, signerFlags } from '../../ui/signer-flags.js';

const { key, identity, issuer } = signerFlags;

export default class Remove extends AcleCommand {
  static override summary = 'Stop trusting one signer, or all, for a namespace.';
  static override description = 'Their manifests no longer load. Restart the gates that run one.';
  static override examples = [
    "<%= config.bin %> trust remove 'com.example/*'",
    "<%= config.bin %> trust remove 'com.example/*' --key old.pem",
  ];
  static override args = {
    namespace: Args.string({ description: 'As it was added.', required: true }),
  };
  static override flags = { key, identity, issuer };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Remove);
    const [home, anchor] = [await Home.open(), await anchorFrom(flags)];
    const entries = (await trustedSigners(home)).filter(
      ({ namespace, signer }) =>
        namespace === args.namespace && (!anchor || sameJson(signer, anchor.signer)),
    );
    if (entries.length === 0) {
      const cause = `No such signer is trusted for ${quote(args.namespace)}.`;
      throw new AcleError('usage', `${cause} See "acle trust list".`);
    }
    for (const entry of entries) await distrustSigner(home, entry);
    const removed = entries.map(({ namespace, signer }) => ({ namespace, signer }));
    this.report({ removed }, () => {
      for (const { namespace, signer } of removed) {
        print(`No longer trusting ${describeSigner(signer)} for ${namespace}`);
      }
    });
  }
}
