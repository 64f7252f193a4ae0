import { Args, Flags } from '@oclif/core';

import { Admin, type Waiting } from '../../gate-runtime/process/admin/client.js';
import { AcleError } from '../core/errors/errors.js';
import { parseGateUrl } from '../core/host/connection.js';
import { askGate, type GateAccount } from '../core/host/gate-request.js';
import { tokensFor } from '../core/host/open.js';
import { isArray, textOf } from '../core/json/json.js';
import { Home } from '../core/storage/home.js';
import { quote } from '../core/text/text.js';
import { canDraw } from '../ui/ask.js';
import { AcleCommand } from '../ui/command.js';
import { valueFlag } from '../ui/flags/define.js';
import { identityIn, tokenFlags, tokenIn } from '../ui/flags/host.js';
import { formatRows, print, say } from '../ui/output.js';
import { waitingRows } from '../ui/question-view.js';

export default class Approve extends AcleCommand {
  static override summary = 'Approve or deny the calls that wait for a person.';
  static override description =
    "It needs the gate's own home, or --gate and a token with the scope acle:approve. In that home, " +
    'a terminal shows each call as it arrives. One approval covers one call with exactly those arguments.';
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
    ...tokenFlags,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Approve);
    if (args.id === undefined ? flags.deny : flags.list) {
      const forms = '"acle approve --list", "acle approve ID" or "acle approve ID --deny"';
      throw new AcleError('usage', `--deny needs an id, and --list takes none. Run ${forms}.`);
    }
    const url = flags.gate === undefined ? undefined : parseGateUrl(flags.gate);
    const [home, token] = [await Home.open(), tokenIn(flags)];
    if (url === undefined && (flags.token ?? flags.subject) !== undefined) {
      throw new AcleError('usage', 'A token is for one gate. Add --gate URL.');
    }
    const admin = await Admin.open(home, url);
    try {
      const isOurs = async (): Promise<boolean> =>
        admin.gates().then(
          () => true,
          () => false,
        );
      if (url && ((token ?? flags.subject) !== undefined || !(await isOurs()))) {
        const tokens = await tokensFor({ token, identity: identityIn(flags), url, home });
        await this.#asCaller({ url, tokens, home }, args.id, flags.deny);
        return;
      }
      if (args.id !== undefined) await this.#decide(admin, args.id, flags.deny);
      else if (flags.list || this.json || !canDraw()) this.#list(await admin.pending());
      else await this.#draw(admin);
    } finally {
      await admin.close();
    }
  }

  async #asCaller(account: GateAccount, id: string | undefined, deny: boolean): Promise<void> {
    if (id === undefined) {
      const { pending } = await askGate(account, 'approvals');
      this.#list((isArray(pending) ? pending : []) as unknown as Waiting[]);
      return;
    }
    const decided = await askGate(account, 'approvals', {
      id,
      verdict: deny ? 'denied' : 'approved',
    });
    this.#confirm(id, deny, {
      tool: textOf(decided, 'tool') ?? '',
      subject: textOf(decided, 'subject') ?? '',
    });
  }

  async #decide(admin: Admin, id: string, deny: boolean): Promise<void> {
    const waiting = (await admin.pending()).find((call) => call.id === id);
    if (waiting === undefined) {
      const advice = 'It may have expired or been decided. Run "acle approve --list".';
      throw new AcleError('usage', `No call waits under the id ${quote(id)}. ${advice}`);
    }
    await admin.decide(waiting, deny ? 'denied' : 'approved');
    this.#confirm(id, deny, waiting);
  }

  #confirm(id: string, deny: boolean, waiting: Pick<Waiting, 'tool' | 'subject'>): void {
    const verdict = deny ? 'denied' : 'approved';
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
