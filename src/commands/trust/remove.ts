import { Args, Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import {
  describePin,
  listPins,
  type TrustedRole,
  unpinKey,
} from '../../core/identity/trusted-keys.js';
import { sameJson } from '../../core/json/json.js';
import { distrustSigner, trustedSigners } from '../../core/manifest/trust.js';
import { describeSigner, isNameFor } from '../../core/signing/signer.js';
import { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { anchorFrom, pinFlags, signerFlags } from '../../ui/flags/signer.js';
import { print } from '../../ui/output.js';

const { key, identity, issuer } = signerFlags;

export default class Remove extends AcleCommand {
  static override summary = "Stop trusting a namespace's signers or a role's keys: one, or all.";
  static override description = 'Restart the gates and services that have already loaded them.';
  static override examples = [
    "<%= config.bin %> trust remove 'com.example/*'",
    "<%= config.bin %> trust remove 'com.example/*' --key old.pem",
    '<%= config.bin %> trust remove --role gate --url https://gate.example.com/mcp',
    '<%= config.bin %> trust remove --role issuer --kid KEY_ID',
  ];
  static override args = {
    namespace: Args.string({ description: 'As it was added.', ignoreStdin: true }),
  };
  static override flags = {
    key,
    identity,
    issuer,
    repository: Flags.string({
      description: 'With --identity: only for this repository. Default: for all.',
      helpValue: 'URL',
      dependsOn: ['identity'],
    }),
    ...pinFlags,
    kid: Flags.string({
      description: 'With --role: only this key, as "acle trust list" names it.',
      helpValue: 'ID',
      dependsOn: ['role'],
    }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Remove);
    const { namespace: named } = args;
    if (flags.role && named === undefined) return this.#unpin(flags.role, flags.url, flags.kid);
    if (flags.role || named === undefined) {
      throw new AcleError('usage', 'Give either a namespace or --role. See "acle trust list".');
    }
    const [home, anchor] = [await Home.open(), await anchorFrom(flags)];
    const matches = flags.repository === undefined ? isNameFor : sameJson;
    const entries = (await trustedSigners(home)).filter(
      ({ namespace, signer }) => namespace === named && (!anchor || matches(anchor.signer, signer)),
    );
    if (entries.length === 0) {
      const cause = `No such signer is trusted for ${quote(named)}.`;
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

  async #unpin(role: TrustedRole, url?: string, kid?: string): Promise<void> {
    if (role === 'gate' && (url ?? kid) === undefined) {
      throw new AcleError('usage', 'Say which gate: add --url URL or --kid ID.');
    }
    const home = await Home.open();
    const removed = (await listPins(home, role, url)).filter(({ id }) => id === (kid ?? id));
    if (removed.length === 0) {
      throw new AcleError('usage', `No such ${role} key is pinned. See "acle trust list".`);
    }
    for (const pin of removed) await unpinKey(home, pin);
    this.report({ removed }, () => {
      for (const pin of removed) print(`No longer trusting the ${describePin(pin)}`);
    });
  }
}
