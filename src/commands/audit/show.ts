import { once } from 'node:events';

import { Flags } from '@oclif/core';

import { type ChainEntry, history } from '../../../gate-runtime/audit/history.js';
import { AcleError, ERROR_CODES } from '../../core/errors/errors.js';
import { type Json, stringifyJson } from '../../core/json/json.js';
import { printable, quote, suggest } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { auditFlags, chosenFolder, parseTime } from '../../ui/flags/audit.js';
import { print, printJson, say } from '../../ui/output.js';

/** `--json` is one object, so it is held in memory. */
const MAX_IN_JSON = 100_000;

const EVENTS = [
  ...['call', 'denial', 'approval', 'launch', 'end', 'egress', 'request', 'file', 'drift'],
  ...['flagged', 'revocation', 'policy', 'reload', 'ledger_reset', 'ledger_reset_failed'],
  ...['step_up', 'start', 'recovered', 'access', 'policy_dropped'],
  ...['pruned', 'unrecorded', 'log_damaged'],
];
const OUTCOMES = [
  ...['ok', 'tool_error', 'denied', 'unknown', 'running', 'failed'],
  ...['approved', 'expired', 'withdrawn', 'stopped', 'violation', 'blocked', 'observed'],
  ...ERROR_CODES,
];

export default class Show extends AcleCommand {
  static override summary = 'List calls, denials, approvals and launches from the audit log.';
  static override description = 'It verifies nothing; "acle audit verify" does.';
  static override examples = [
    '<%= config.bin %> audit show --since 2h --subject ana --tool write_file',
    '<%= config.bin %> audit show --outcome unknown',
    '<%= config.bin %> audit show --since 2027-01-30 --until 2027-01-31 --jsonl',
  ];
  static override flags = {
    ...auditFlags,
    since: Flags.string({ description: 'From this time (UTC), or this long ago, such as 15m.' }),
    until: Flags.string({ description: 'Up to this time, or to the end of this day.' }),
    subject: Flags.string({ description: "Only this caller's." }),
    tool: Flags.string({ description: "Only this tool's." }),
    outcome: Flags.string({ description: 'ok, tool_error, denied, unknown or an error code.' }),
    event: Flags.string({ description: 'call, denial, approval, egress, launch and so on.' }),
    jsonl: Flags.boolean({ description: 'Print a JSON object a line.', exclusive: ['json'] }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Show);
    const { subject, tool, outcome, event } = flags;
    const [since, until] = [parseTime(flags.since, 'since'), parseTime(flags.until, 'until')];
    if (since !== undefined && until !== undefined && since > until) {
      throw new AcleError('usage', '--since is later than --until. Swap them.');
    }
    const folder = await chosenFolder(flags.dir);
    const entries: ChainEntry[] = [];
    let count = 0;
    for await (const row of history(folder, { since, until, subject, tool, outcome, event })) {
      count += 1;
      if (this.json) entries.push(row);
      else if (flags.jsonl) printJson(row);
      else print(describe(row));
      if (entries.length > MAX_IN_JSON) {
        const cause = `More than ${MAX_IN_JSON} entries match.`;
        throw new AcleError('usage', `${cause} Narrow the filters, or use --jsonl.`);
      }
      if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
    }
    if (count === 0) {
      checkKnown('--event', event, EVENTS);
      checkKnown('--outcome', outcome, OUTCOMES);
    }
    this.report({ entries }, () => {
      if (count === 0) say(`No entry in ${folder} matches.`);
    });
  }
}

/** A misspelt filter matches nothing, which would read as "nothing happened". */
function checkKnown(flag: string, value: string | undefined, known: readonly string[]): void {
  if (value === undefined || known.includes(value)) return;
  const advice = suggest(value, known) || ' Run "acle audit show --help" for the usual values.';
  throw new AcleError('usage', `No entry is shown with ${flag} ${quote(value)}.${advice}`);
}

/** Digests and places are left to the JSON forms. */
function describe(row: ChainEntry): string {
  const { time, event, outcome, seq, chain, began, format, verdict, ...facts } = row;
  const ending =
    outcome === 'unknown' ? 'outcome unknown' : outcome === undefined ? '' : word(outcome);
  const details = Object.entries(facts).flatMap(([name, value]) => {
    const isDigest = typeof value === 'string' && /^(hmac-)?sha256:[0-9a-f]{64}$/.test(value);
    const skip = value === undefined || (isDigest && name !== 'subject' && name !== 'tool');
    return skip ? [] : `${name}=${word(value)}`;
  });
  return printable(`${time}  ${event.padEnd(9)} ${ending.padEnd(10)} ${details.join(' ')}`);
}

/** Quoted unless plain, so that a caller's text can't pass for another member. */
function word(value: Json): string {
  return typeof value === 'string' && /^[\w.:@/-]+$/.test(value) ? value : stringifyJson(value);
}
