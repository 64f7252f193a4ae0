import { Args, Flags } from '@oclif/core';

import { Admin, type Waiting } from '../../gate-runtime/process/admin/client.js';
import { AcleError } from '../core/errors/errors.js';
import { parseGateUrl } from '../core/host/connection.js';
import { Home } from '../core/storage/home.js';
import { quote } from '../core/text/text.js';
import { canDraw } from '../ui/ask.js';
import { AcleCommand } from '../ui/command.js';
import { valueFlag } from '../ui/flags/define.js';
import { formatRows, print, say } from '../ui/output.js';
import { waitingRows } from '../ui/question-view.js';

export default class Approve extends AcleCommand {
  static override summary = 'Approve or deny the calls that wait for a person.';
  static override description =
    "It needs the gate's own home. In a terminal it shows each call as it arrives; piped, it " +
    'lists them. One approval covers one call with exactly those arguments.';
  static override examples = [
    '<%= config.bin %> approve',
    '<%= config.bin %> approve --list --json',
    '<%= config.bin %> approve 7b0c5a52-6f0e-4a59-9d5c-2f1f6f3f8a11 --deny',
  ];
  static override args = {
    id: Args.string({ ignoreStdin: true, description: 'Decide this call, with no question.' }),
  };
  static override flags = {
    list: Flags.boolean({ description: 'List the waiting calls.', exclusive: ['deny'] }),
    deny: Flags.boolean({ description: 'Deny the call that ID names.' }),
    gate: valueFlag('URL', 'Only this gate. Default: every gate of this home.'),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Approve);
    if (args.id === undefined ? flags.deny : flags.list) {
      const forms = '"acle approve --list", "acle approve ID" or "acle approve ID --deny"';
      throw new AcleError('usage', `--deny needs an id, and --list takes none. Run ${forms}.`);
    }
    const url = flags.gate === undefined ? undefined : parseGateUrl(flags.gate);
    const admin = await Admin.open(await Home.open(), url);
    try {
      if (args.id !== undefined) await this.#decide(admin, args.id, flags.deny);
      else if (flags.list || this.json || !canDraw()) this.#list(await admin.pending());
      else await this.#draw(admin);
    } finally {
      await admin.close();
    }
  }

  async #decide(admin: Admin, id: string, deny: boolean): Promise<void> {
    const waiting = (await admin.pending()).find((call) => call.id === id);
    if (waiting === undefined) {
      const advice = 'It may have expired or been decided. Run "acle approve --list".';
      throw new AcleError('usage', `No call waits under the id ${quote(id)}. ${advice}`);
    }
    const verdict = deny ? 'denied' : 'approved';
    await admin.decide(waiting, verdict);
    const call = `${quote(waiting.tool)} for ${quote(waiting.subject)}`;
    this.report({ id, verdict }, () => say(`${deny ? 'Denied' : 'Approved'} one call of ${call}.`));
  }

  #list(waiting: readonly Waiting[]): void {
    const pending = waiting.map(({ gate, expiresAt, ...call }) => ({
      ...call,
      expiresAt: new Date(expiresAt).toISOString(),
    }));
    this.report({ pending }, () => {
      const calls = waiting.map((call) => formatRows([['id', call.id], ...waitingRows(call)]));
      if (calls.length > 0) print(calls.join('\n\n'));
      else say('No call waits for approval.');
    });
  }

  async #draw(admin: Admin): Promise<void> {
    await admin.gates();
    const { showApprovals } = await import('../ui/screen/approvals.js');
    await showApprovals(admin);
  }
}
