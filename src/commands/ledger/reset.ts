import { Flags } from '@oclif/core';

import { AuditChain } from '../../../gate-runtime/audit/chain.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { silentLog } from '../../core/errors/log.js';
import { nothingToReset, RedisLedger } from '../../core/ledger/redis/ledger.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { ledgerFlags, operator } from '../../ui/flags/ledger.js';
import { print } from '../../ui/output.js';

export default class Reset extends AcleCommand {
  static override summary = 'Let budgets start afresh after Redis lost its data, and record why.';
  static override description =
    "What callers had spent before the loss is forgiven. Run it with a gate's ACLE_HOME.";
  static override examples = [
    '<%= config.bin %> ledger reset --ledger redis://127.0.0.1:6379 --reason "planned restart"',
  ];
  static override flags = {
    ...ledgerFlags,
    reason: Flags.string({ description: 'Why, for the record.', required: true }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Reset);
    if (flags.reason.trim() === '') throw new AcleError('usage', '--reason is empty. Say why.');
    const reset = { by: operator(), reason: flags.reason };
    const home = await Home.open();
    const ledger = await RedisLedger.open(home, flags.ledger, Date.now, silentLog);
    let audit: AuditChain | undefined;
    try {
      const { epoch, budgetsHeld } = await ledger.status();
      if (!budgetsHeld) throw nothingToReset();
      audit = await AuditChain.open(home, { command: 'ledger reset' }, Date.now);
      // On disk first, so that there is no reset without its record.
      audit.append('ledger_reset', { ...reset, epoch });
      await audit.sync();
      await ledger.resetBudgets(reset);
      this.report({ ...reset, epoch }, () => print('Budgets start afresh.'));
    } catch (error) {
      audit?.append('ledger_reset_failed', { code: asAcleError(error).code });
      throw error;
    } finally {
      await Promise.all([audit?.close(), ledger.close()]);
    }
  }
}
