import { Flags } from '@oclif/core';

import { readCertificates } from '../../core/attestation/tpm/certificate.js';
import { parseListenAddress } from '../../core/http/listen.js';
import { Home } from '../../core/storage/home.js';
import { loadServiceRules } from '../../services/signed-api/rules.js';
import { verifierService } from '../../services/verifier/service.js';
import { AcleCommand } from '../../ui/command.js';
import { needManifest, rulesIn } from '../../ui/flags/gate.js';
import { serveUntilStopped, serviceFlags } from '../../ui/flags/service.js';
import { print, terminalLog as log } from '../../ui/output.js';

export default class Serve extends AcleCommand {
  static override summary = "Appraise a gate's evidence, as a service of its own.";
  static override description = 'It serves the gates that "acle trust add --role client" pinned.';
  static override examples = [
    '<%= config.bin %> verifier serve --manifest manifest.json --policy policy.yaml',
    '<%= config.bin %> verifier serve --manifest manifest.json --tpm-makers makers.pem ' +
      '--listen 0.0.0.0:8441 --tls-cert tls.pem --tls-key tls.key',
  ];

  static override flags = {
    ...serviceFlags,
    'tpm-makers': Flags.string({
      description: 'PEM certificates of the authorities whose TPMs may ask to be enrolled.',
      helpValue: 'F',
    }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Serve);
    const [home, address] = [await Home.open(), parseListenAddress(flags.listen)];
    const file = flags['tpm-makers'];
    const makers = file === undefined ? [] : await readCertificates(file, 'list of TPM makers');
    const { manifest, policy } = await rulesIn(flags);
    const rules = await loadServiceRules(
      home,
      { ...flags, manifest: needManifest(manifest), policy },
      log,
    );
    const service = await verifierService({ ...rules, home, makers, clock: Date.now, log });
    const ready = (url: string): void => this.report({ url }, () => print(url));
    await serveUntilStopped(service, rules.policy, address, flags, ready);
  }
}
