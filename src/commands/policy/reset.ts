import { Args, Flags } from '@oclif/core';

import { openLedger } from '../../../gate-runtime/process/ledger.js';
import { AcleError } from '../../core/errors/errors.js';
import type { RecordedReset } from '../../core/ledger/ledger.js';
import { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { operator } from '../../ui/flags/ledger.js';
import { print } from '../../ui/output.js';

export default class Reset extends AcleCommand {
  static override summary = 'Accept a lower version of a policy again, and record why.';
  static override description = "Run it with the gate's ACLE_HOME. It lists earlier resets too.";
  static override examples = [
    '<%= config.bin %> policy reset notes --server com.example/notes --to 2 --reason "3 was wrong"',
  ];
  static override args = { id: Args.string({ required: true, description: "The policy's id." }) };
  static override flags = {
    server: Flags.string({ description: "The manifest's name.", required: true }),
    to: Flags.integer({ description: 'The version to accept.', min: 1, required: true }),
    reason: Flags.string({ description: 'Why, for the record.', required: true }),
    host: Flags.boolean({ description: "Reset the Hosts' policy of this id, not the provider's." }),
    ledger: Flags.string({ description: "A fleet's ledger.", helpValue: 'URL' }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Reset);
    const { server, to, reason } = flags;
    if (reason.trim() === '') throw new AcleError('usage', '--reason is empty. Say why.');
    const ledger = await openLedger(await Home.open(), flags.ledger, Date.now);
    try {
      const owner = flags.host ? 'host' : 'provider';
      await ledger.resetPolicy(server, { owner, id: args.id, to, reason, by: operator() });
      const resets = await ledger.policyResets(server);
      this.report({ resets: resets.map((reset) => ({ ...reset, at: timeOf(reset) })) }, () => {
        for (const reset of resets) print(describe(reset));
      });
    } finally {
      await ledger.close();
    }
  }
}

function describe(reset: RecordedReset): string {
  const { by, owner, id, from, to, reason } = reset;
  const change = `${owner} policy ${id} from version ${from} to ${to}`;
  return `${timeOf(reset)} ${by} reset the ${change}: ${quote(reason, 500)}`;
}

function timeOf({ at }: RecordedReset): string {
  return new Date(at).toISOString();
}
