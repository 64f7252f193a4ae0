import { once } from 'node:events';

import { Flags } from '@oclif/core';

import { followHistory } from '../../../gate-runtime/audit/follow.js';
import { type ChainEntry, history } from '../../../gate-runtime/audit/history.js';
import { AcleError } from '../../core/errors/errors.js';
import { describeEntry } from '../../ui/audit-view.js';
import { AcleCommand } from '../../ui/command.js';
import {
  auditFlags,
  checkFilter,
  chosenFolder,
  filterFlags,
  filterIn,
} from '../../ui/flags/audit.js';
import { print, printJson, say } from '../../ui/output.js';
import { stopSignal } from '../../ui/signals.js';

/** `--json` is one object, so it is held in memory. */
const MAX_IN_JSON = 100_000;

export default class Show extends AcleCommand {
  static override summary = 'List calls, denials, approvals and launches from the audit log.';
  static override description = 'It verifies nothing; "acle audit verify" does.';
  static override examples = [
    '<%= config.bin %> audit show --since 2h --subject ana --tool write_file',
    '<%= config.bin %> audit show --object /srv/notes/plan.md',
    '<%= config.bin %> audit show --outcome unknown',
    '<%= config.bin %> audit show --since 2027-01-30 --until 2027-01-31 --jsonl',
  ];
  static override flags = {
    ...auditFlags,
    ...filterFlags,
    follow: Flags.boolean({
      description: 'Go on printing entries as they come.',
      exclusive: ['json', 'until'],
    }),
    jsonl: Flags.boolean({ description: 'Print a JSON object a line.', exclusive: ['json'] }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Show);
    const filter = filterIn(flags);
    const folder = await chosenFolder(flags.dir);
    const entries: ChainEntry[] = [];
    let count = 0;
    const stop = new AbortController();
    if (flags.follow) void stopSignal().then(() => stop.abort());
    for await (const row of flags.follow
      ? followHistory(folder, filter, stop.signal)
      : history(folder, filter)) {
      count += 1;
      if (this.json) entries.push(row);
      else if (flags.jsonl) printJson(row);
      else print(describeEntry(row));
      if (entries.length > MAX_IN_JSON) {
        const cause = `More than ${MAX_IN_JSON} entries match.`;
        throw new AcleError('usage', `${cause} Narrow the filters, or use --jsonl.`);
      }
      if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
    }
    if (count === 0) checkFilter(filter);
    this.report({ entries }, () => {
      if (count === 0) say(`No entry in ${folder} matches.`);
    });
  }
}
