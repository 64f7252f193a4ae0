import { Flags } from '@oclif/core';

import { AuditChain } from '../../../gate-runtime/audit/chain.js';
import { auditFolder } from '../../../gate-runtime/audit/files.js';
import { applyCut, type Cut, planCuts } from '../../../gate-runtime/audit/prune.js';
import { verifyAudit } from '../../../gate-runtime/audit/verify.js';
import { AcleError } from '../../core/errors/errors.js';
import { keySet } from '../../core/identity/jws.js';
import { homeKey, publishedKeys } from '../../core/identity/keys.js';
import { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { AcleCommand } from '../../ui/command.js';
import { parseTime } from '../../ui/flags/audit.js';
import { operator } from '../../ui/flags/ledger.js';
import { print, terminalLog } from '../../ui/output.js';

export default class Prune extends AcleCommand {
  static override summary = 'Remove old audit entries, and leave a log that verifies.';
  static override description =
    'It verifies the log first, and signs a record of what it removes. ' +
    'The file that a running gate is writing stays whole.';
  static override examples = [
    '<%= config.bin %> audit prune --before 90d --dry-run',
    '<%= config.bin %> audit prune --before 2027-01-01',
  ];
  static override flags = {
    before: Flags.string({
      description: 'Remove entries from before this time (UTC), or older than this, such as 90d.',
      required: true,
    }),
    'dry-run': Flags.boolean({ description: 'Say what would be removed, and change nothing.' }),
    partial: Flags.boolean({ description: 'Accept a log whose older files were archived.' }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Prune);
    const before = parseTime(flags.before, 'before') ?? 0;
    if (before > Date.now()) {
      throw new AcleError('usage', '--before is in the future. Give a time that has passed.');
    }
    const [home, dryRun] = [await Home.open(), flags['dry-run']];
    const work = async (): Promise<Cut[]> => {
      await checkIntact(home, flags.partial);
      return dryRun ? planCuts(auditFolder(home), before) : prune(home, before);
    };
    const cuts = await (dryRun ? work() : withLock(await home.folder('audit'), work));
    const [entries, bytes] = [total(cuts, 'entries'), total(cuts, 'bytes')];
    const time = new Date(before).toISOString();
    this.report({ before: time, entries, bytes, dryRun }, () => {
      const size = `${(bytes / 2 ** 20).toFixed(1)} MB`;
      print(
        `${dryRun ? 'Would remove' : 'Removed'} ${entries} entries (${size}) from before ${time}.`,
      );
    });
  }
}

/** Pruning would destroy the evidence of tampering, and sign for what was cut. */
async function checkIntact(home: Home, partial: boolean): Promise<void> {
  const keys = keySet(...(await publishedKeys(home, 'gate')));
  const options = { keys, gateKey: await homeKey(home, 'gate'), partial };
  const [fault] = (await verifyAudit(auditFolder(home), options)).faults;
  if (fault === undefined) return;
  const advice =
    'Run "acle audit verify". If it only misses files that were deleted or archived, prune with --partial. Otherwise move the chains that it names out of the folder.';
  throw new AcleError(
    'audit_invalid',
    `Nothing was removed, since the log does not verify.\n${fault}\n${advice}`,
  );
}

async function prune(home: Home, before: number): Promise<Cut[]> {
  // Opened first, since that closes the chains of gates that crashed.
  const audit = await AuditChain.open(home, { command: 'audit prune' }, Date.now, {
    log: terminalLog,
  });
  try {
    const cuts = await planCuts(auditFolder(home), before);
    const kept = Object.fromEntries(
      cuts.flatMap(({ chain, first }) => (first ? [[chain, first.seq]] : [])),
    );
    const facts = { before: new Date(before).toISOString(), entries: total(cuts, 'entries') };
    audit.append('pruned', { ...facts, by: operator(), kept });
    // Signed and on disk before anything goes.
    await audit.close();
    for (const cut of cuts) await applyCut(cut);
    return cuts;
  } finally {
    await audit.close();
  }
}

function total(cuts: readonly Cut[], of: 'entries' | 'bytes'): number {
  return cuts.reduce((sum, cut) => sum + cut[of], 0);
}
