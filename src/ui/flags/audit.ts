import { stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';

import { Flags } from '@oclif/core';

import type { Filter } from '../../../gate-runtime/audit/history.js';
import { reasonOf } from '../../core/config/user-file.js';
import { AcleError, ERROR_CODES } from '../../core/errors/errors.js';
import { parseDuration } from '../../core/policy/duration.js';
import { homeLocation } from '../../core/storage/home.js';
import { quote, suggest } from '../../core/text/text.js';

export const auditFlags = {
  dir: Flags.string({ description: "A copy of an audit folder, in place of this home's." }),
};

/** The folder to read. Reading a log makes no home. */
export async function chosenFolder(dir: string | undefined): Promise<string> {
  if (dir === undefined) return resolve(join(homeLocation(process.env), 'audit'));
  await stat(dir).catch((error: unknown) => {
    const cause = `Can't read the audit folder ${dir}: ${reasonOf(error)}.`;
    throw new AcleError('input_unreadable', `${cause} Check --dir.`);
  });
  return dir;
}

const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:\d\d)?)?$/;

/** A time as a person types it. With no zone it is UTC, as in the log. */
export function parseTime(
  text: string | undefined,
  flag: 'since' | 'until' | 'before',
): number | undefined {
  if (text === undefined) return undefined;
  const ago = parseDuration(text.trim());
  if (!Number.isNaN(ago)) return Date.now() - ago;
  const wholeDay = flag === 'until' ? '23:59:59.999' : '00:00';
  const [, day = '', clock = wholeDay, zone = 'Z'] = TIME.exec(text.trim().toUpperCase()) ?? [];
  const time = Date.parse(`${day}T${clock}${zone}`);
  // The engine takes 30 February for 2 March.
  if (day && !Number.isNaN(time) && new Date(day).toISOString().startsWith(day)) return time;
  const forms = 'Write 15m or 2d for a while ago, 2027-01-31, or 2027-01-31T09:30 (UTC).';
  throw new AcleError('usage', `--${flag} ${quote(text)} is not a time. ${forms}`);
}

const EVENTS = [
  ...['call', 'denial', 'approval', 'launch', 'end', 'egress', 'request', 'file', 'drift'],
  ...['flagged', 'revocation', 'policy', 'reload', 'ledger_reset', 'ledger_reset_failed'],
  ...['step_up', 'start', 'recovered', 'access', 'policy_dropped'],
  ...['pruned', 'unrecorded', 'log_damaged', 'receipt', 'secret'],
];
const OUTCOMES = [
  ...['ok', 'tool_error', 'denied', 'unknown', 'running', 'failed'],
  ...['approved', 'expired', 'withdrawn', 'stopped', 'violation', 'blocked', 'observed'],
  ...ERROR_CODES,
];

export const filterFlags = {
  since: Flags.string({ description: 'From this time (UTC), or this long ago, such as 15m.' }),
  until: Flags.string({ description: 'Up to this time, or to the end of this day.' }),
  subject: Flags.string({ description: "Only this caller's." }),
  tool: Flags.string({ description: "Only this tool's." }),
  outcome: Flags.string({ description: 'ok, tool_error, denied, unknown or an error code.' }),
  event: Flags.string({ description: 'call, denial, approval, egress, launch and so on.' }),
  server: Flags.string({
    description: "Only this server's, by its name in the manifest or the configuration.",
  }),
  object: Flags.string({ description: 'Only calls on this object, such as a path.' }),
};

export function filterIn(flags: Partial<Record<keyof typeof filterFlags, string>>): Filter {
  const { subject, tool, outcome, event, server, object } = flags;
  const [since, until] = [parseTime(flags.since, 'since'), parseTime(flags.until, 'until')];
  if (since !== undefined && until !== undefined && since > until) {
    throw new AcleError('usage', '--since is later than --until. Swap them.');
  }
  return { since, until, subject, tool, outcome, event, server, object };
}

/** For a filter that has matched nothing. */
export function checkFilter({ event, outcome }: Filter): void {
  checkKnown('--event', event, EVENTS);
  checkKnown('--outcome', outcome, OUTCOMES);
}

/** A misspelt filter matches nothing, which would read as "nothing happened". */
function checkKnown(flag: string, value: string | undefined, known: readonly string[]): void {
  if (value === undefined || known.includes(value)) return;
  const advice = suggest(value, known) || ' Run "acle audit show --help" for the usual values.';
  throw new AcleError('usage', `No entry is shown with ${flag} ${quote(value)}.${advice}`);
}
