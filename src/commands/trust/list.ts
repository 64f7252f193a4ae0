import { describePin, listPins } from '../../core/identity/trusted-keys.js';
import { acceptedCopies, describeRelease } from '../../core/manifest/reference.js';
import { acceptedRepositories, trustedSigners } from '../../core/manifest/trust.js';
import { describeSigner } from '../../core/signing/signer.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';

export default class List extends AcleCommand {
  static override summary = 'List the trusted signers, the pinned keys and the accepted manifests.';
  static override examples = ['<%= config.bin %> trust list'];

  async run(): Promise<void> {
    await this.parse(List);
    const home = await Home.open();
    const signers = await Promise.all(
      (await trustedSigners(home)).map(async (record) => {
        const implied = await acceptedRepositories(home, record);
        const also = implied.map(({ namespace, signer }) => ({ namespace, signer }));
        const { namespace, signer, trustedRoot } = record;
        const ownRoot = trustedRoot !== undefined;
        return { namespace, signer, ownRoot, also: also.length > 0 ? also : undefined };
      }),
    );
    const manifests = (await acceptedCopies(home)).map(({ name, version, digest, registry }) => ({
      name,
      version,
      digest,
      registry,
    }));
    const keys = await listPins(home);
    this.report({ signers, keys, accepted: manifests }, () => {
      print(`Trusted signers, besides this home's own key:${signers.length > 0 ? '' : ' none'}`);
      for (const { namespace, signer, ownRoot, also = [] } of signers) {
        print(`  ${namespace}  ${describeSigner(signer)}${ownRoot ? ', under its own root' : ''}`);
        for (const it of also)
          print(`    and as accepted for ${it.namespace}: ${describeSigner(it.signer)}`);
      }
      print(`Pinned keys:${keys.length > 0 ? '' : ' none'}`);
      for (const pin of keys) print(`  ${describePin(pin)}`);
      print(`Accepted manifests:${manifests.length > 0 ? '' : ' none'}`);
      for (const it of manifests) {
        print(`  ${describeRelease(it)}  ${it.digest}  ${it.registry ?? 'no registry'}`);
      }
    });
  }
}
