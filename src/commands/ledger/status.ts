import { AcleError } from '../../core/errors/errors.js';
import { silentLog } from '../../core/errors/log.js';
import { RedisLedger } from '../../core/ledger/redis/ledger.js';
import { Home } from '../../core/storage/home.js';
import { printable, quote } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { ledgerFlags } from '../../ui/flags/ledger.js';
import { print } from '../../ui/output.js';

export default class Status extends AcleCommand {
  static override summary = "Show a fleet's replicas, and whether its ledger has lost data.";
  static override description =
    "It joins the ledger as a gate does, so use a gate's ACLE_HOME. " +
    'It exits with 4 while the ledger denies calls: it is full, or a loss has closed budgets.';
  static override examples = ['<%= config.bin %> ledger status --ledger redis://127.0.0.1:6379'];
  static override flags = ledgerFlags;

  async run(): Promise<void> {
    const { flags } = await this.parse(Status);
    const ledger = await RedisLedger.open(await Home.open(), flags.ledger, Date.now, silentLog);
    try {
      await ledger.check();
      const { epoch, budgetsHeld, ...status } = await ledger.status();
      const lostAt = status.lostAt === undefined ? undefined : timeOf(status.lostAt);
      const resets = status.resets.map((reset) => ({ ...reset, at: timeOf(reset.at) }));
      const replicas = await ledger.replicas.list();
      const closedUntil = status.closedUntil === undefined ? undefined : timeOf(status.closedUntil);
      const data = { epoch, lostAt, budgetsHeld, closedUntil, resets, replicas };
      const render = (): void => {
        print(`Epoch ${epoch}. ${lostAt ? `Data was lost at ${lostAt}.` : 'No data was lost.'}`);
        if (budgetsHeld) print('Each budget counts as spent for its window from then.');
        for (const { at, by, reason } of resets) {
          print(`${at} ${printable(by)} reset the budgets: ${quote(reason, 500)}`);
        }
        for (const { id, url } of replicas) print(printable(`Replica ${id} at ${url}`));
      };
      if (closedUntil === undefined) {
        this.report(data, render);
        return;
      }
      if (!this.json) render();
      const cause = `Calls with a budget are denied until ${closedUntil}, since Redis lost its data.`;
      throw new AcleError('unreachable', `${cause} "acle ledger reset" opens them now.`, data);
    } finally {
      await ledger.close();
    }
  }
}

function timeOf(ms: number): string {
  return new Date(ms).toISOString();
}
