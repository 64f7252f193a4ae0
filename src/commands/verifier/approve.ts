import { Args, Flags } from '@oclif/core';

import {
  approveEnrolment,
  awaitingApproval,
  isSimulated,
  NO_BOOT_WARNING,
  type Waiting,
} from '../../core/attestation/tpm/enrolment-file.js';
import { attestationKey } from '../../core/attestation/tpm/public-area.js';
import { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { print, say, warn } from '../../ui/output.js';

export default class Approve extends AcleCommand {
  static override summary = 'Enrol a TPM that asked for it, or list those that wait.';
  static override description =
    "Run it with the Verifier's ACLE_HOME. The TPM's PCR values become its reference values.";

  static override examples = [
    '<%= config.bin %> verifier approve',
    '<%= config.bin %> verifier approve 5f0c1d9e8a7b46c3b2a190f8e7d6c5b4 --name gate-1',
  ];

  static override args = {
    id: Args.string({ description: 'What "acle verifier enrol" printed.', ignoreStdin: true }),
  };

  static override flags = { name: Flags.string({ description: 'Your name for the machine.' }) };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Approve);
    const home = await Home.open();
    if (args.id === undefined) {
      const waiting = await awaitingApproval(home);
      this.report({ waiting }, () => {
        if (waiting.length === 0) say('No TPM waits for approval.');
        for (const request of waiting) print(describe(request));
      });
      return;
    }
    const enrolment = await approveEnrolment(home, args.id, flags.name);
    if (isSimulated(enrolment)) warn(NO_BOOT_WARNING);
    const { id: key } = attestationKey(enrolment.key);
    this.report({ key, pcrs: enrolment.pcrs }, () => {
      say(`Enrolled. To withdraw it, delete tpm/${key}.json in ${home.root}.`);
    });
  }
}

function describe({ id, tpm }: Waiting): string {
  const pcrs = Object.entries(tpm.pcrs).map(([pcr, value]) => `  PCR ${pcr.padEnd(2)} ${value}`);
  const worth = isSimulated(tpm) ? ', simulated or with no boot measured' : '';
  return [`${id} asked ${tpm.enrolledAt}, made by ${quote(tpm.maker ?? '')}${worth}`, ...pcrs].join(
    '\n',
  );
}
