import { Args, Flags } from '@oclif/core';

import { endorse } from '../../core/identity/endorsement.js';
import { type Role, ROLES, rotateKey } from '../../core/identity/keys.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { say } from '../../ui/output.js';

const NEXT_STEP: Readonly<Record<Role, string>> = {
  manifest: 'Sign your manifests again, and give others the output of "acle key show".',
  authority: 'Restart the gate. Tokens from "acle token" then need to be made again.',
  verifier: 'Have a separate gate and Issuer trust the new key, then restart the Verifier.',
  issuer: 'Have a separate gate trust the new key, then restart the Issuer.',
  gate: 'Have a separate Verifier and Issuer trust it, copy keys/ to each replica, and reload the gate.',
  host: 'Get new leases, and repeat each "acle login --dpop".',
  admin: 'Restart the gate.',
};

export default class Rotate extends AcleCommand {
  static override summary = "Replace one of this home's keys.";
  static override description =
    'The old public half stays in "acle key show --gate", so old receipts still verify. ' +
    'A gate takes its new key at a reload, and any other key at a restart.';

  static override examples = [
    '<%= config.bin %> key rotate gate',
    '<%= config.bin %> key rotate issuer --compromised',
  ];

  static override args = {
    role: Args.custom<Role>({ options: [...ROLES] })({ required: true, description: 'Whose key.' }),
  };

  static override flags = {
    compromised: Flags.boolean({
      description: 'Do not keep the old public half, nor let it endorse the new key.',
    }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Rotate);
    const { role } = args;
    const reason = flags.compromised ? 'compromised' : 'routine';
    const home = await Home.open();
    const { retired, current } = await rotateKey(
      home,
      role,
      reason,
      role === 'gate' ? (keys) => endorse(home, keys.retired, keys.current) : undefined,
    );
    this.report({ role, id: current.id, retired: retired.id, reason }, () => {
      say(`The ${role} key is now ${current.id}. ${NEXT_STEP[role]}`);
      if (flags.compromised) say(`Run "acle trust remove" wherever ${retired.id} is trusted.`);
      if (role !== 'gate') return;
      say(
        flags.compromised
          ? 'Restart the gate, and have each Host pin the new key with "acle trust add".'
          : 'The old key has endorsed it, so Hosts follow by themselves.',
      );
    });
  }
}
