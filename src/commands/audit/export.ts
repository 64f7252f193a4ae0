import { signExtract } from '../../../gate-runtime/audit/extract.js';
import { type ChainEntry, history } from '../../../gate-runtime/audit/history.js';
import { verifyAudit } from '../../../gate-runtime/audit/verify.js';
import { AcleError } from '../../core/errors/errors.js';
import { keySet } from '../../core/identity/jws.js';
import { homeKey, publishedKeys } from '../../core/identity/keys.js';
import { stringifyJson } from '../../core/json/json.js';
import { Home } from '../../core/storage/home.js';
import { replaceFile } from '../../core/storage/write-file.js';
import { countEntries } from '../../ui/audit-view.js';
import { AcleCommand } from '../../ui/command.js';
import {
  auditFlags,
  checkFilter,
  chosenFolder,
  filterFlags,
  filterIn,
} from '../../ui/flags/audit.js';
import { valueFlag } from '../../ui/flags/define.js';
import { print, say } from '../../ui/output.js';

const MAX_ENTRIES = 10_000;

export default class Export extends AcleCommand {
  static override summary =
    'Write a signed extract of the audit log, for someone who may not see the rest.';
  static override description =
    'It verifies the log first. "acle audit verify --extract" checks the extract offline.';
  static override examples = [
    '<%= config.bin %> audit export --object /srv/notes/plan.md --out plan.json',
  ];
  static override flags = {
    ...auditFlags,
    ...filterFlags,
    out: valueFlag('FILE', 'Where to write it. Default: stdout.'),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Export);
    const [filter, folder, home] = [
      filterIn(flags),
      await chosenFolder(flags.dir),
      await Home.open(),
    ];
    const entries: ChainEntry[] = [];
    for await (const row of history(folder, filter)) {
      if (entries.push(row) <= MAX_ENTRIES) continue;
      throw new AcleError(
        'limit_exceeded',
        `More than ${MAX_ENTRIES} entries match. Narrow the filters.`,
      );
    }
    if (entries.length === 0) checkFilter(filter);

    // Afterwards, so that it covers every entry that was read.
    const [gateKey, keys] = [
      await homeKey(home, 'gate'),
      keySet(...(await publishedKeys(home, 'gate'))),
    ];
    const { chains, faults, unsigned } = await verifyAudit(folder, { keys, gateKey });
    if (chains === 0) {
      throw new AcleError(
        'input_unreadable',
        `There is no audit log in ${folder}. Run this with the gate's ACLE_HOME.`,
      );
    }
    if (faults.length > 0) {
      throw new AcleError(
        'audit_invalid',
        'The audit log does not verify, so nothing was signed. Run "acle audit verify".',
      );
    }
    const extract = signExtract(entries, { filter: { ...filter }, unsigned }, gateKey);
    const text = stringifyJson(extract, 2);
    if (flags.out === undefined) {
      this.report(extract, () => print(text));
      return;
    }
    await replaceFile(flags.out, `${text}\n`, 0o600);
    this.report({ out: flags.out, entries: entries.length }, () =>
      say(`Signed ${countEntries(entries.length)} in ${flags.out}.`),
    );
  }
}
