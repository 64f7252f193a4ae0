import { stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';

import { Flags } from '@oclif/core';

import { reasonOf } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { parseDuration } from '../../core/policy/duration.js';
import { homeLocation } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';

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
