import { hash } from 'node:crypto';
import { lstatSync, readdirSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { orUndefined } from '../../../src/core/errors/errors.js';
import { isArray, type Json } from '../../../src/core/json/json.js';
import { inSlices, jsonOf, namesIn, stringOf } from '../../../src/core/platform/disk.js';
import { isWithin } from '../../../src/core/platform/paths.js';
import { isDataIn } from '../sources/data.js';
import { PACKAGE, stampOf } from '../sources/program.js';
import { digestsOf, type Sighting, sighting } from './digests.js';

/** Part of every copy's name, so versions of acle that differ on the format share no copy. */
export const FORMAT = 1;
export const SEAL = 'seal.json';
const DIGESTS = 'digests.json';
/** The folder of a copy that holds its contents. */
export const TREE = 'files';
/** In a copy: the folder of the server's own files. */
export const OWN = `${TREE}/${PACKAGE}`;

/** How a copy looked when it was made. Its paths start at the copy's place. */
export interface Seal {
  readonly fingerprint: string | undefined;
  /** What the fingerprint covers. */
  readonly entries: readonly string[];
  /** The folders in which data may appear, and where their originals are. */
  readonly open: readonly string[];
  readonly origin: string | undefined;
  /** Whether its files may be links to those of other copies. */
  readonly isShared: boolean;
}

/**
 * Records how every entry looks. A folder's times change when anything is added to it, so with an
 * `origin` the server's own folders are listed apart.
 */
export async function seal(
  place: string,
  origin: string | undefined,
  isShared: boolean,
): Promise<void> {
  const [entries, folders] = [[TREE], [TREE]];
  const open: string[] = [];
  await inSlices(folders, (folder) => {
    for (const entry of readdirSync(join(place, folder), { withFileTypes: true })) {
      const path = `${folder}/${entry.name}`;
      const isOpen = origin !== undefined && entry.isDirectory() && isWithin(OWN, path);
      (isOpen ? open : entries).push(path);
      if (entry.isDirectory()) folders.push(path);
    }
  });
  const fingerprint = await fingerprintOf(place, { entries, isShared });
  const record = { format: FORMAT, fingerprint, entries, open, origin, isShared };
  writeFileSync(join(place, SEAL), JSON.stringify(record));
}

export function sealOf(place: string): Seal {
  const { fingerprint, entries, open, origin, isShared } = jsonOf(join(place, SEAL));
  const paths = (list: Json | undefined): string[] =>
    isArray(list) ? list.filter((path) => typeof path === 'string') : [];
  return {
    fingerprint: stringOf(fingerprint),
    entries: paths(entries),
    open: paths(open),
    origin: stringOf(origin),
    isShared: isShared === true,
  };
}

/** Whether the copy's code is as it was made. Data beside it doesn't count. */
export async function isIntact(place: string): Promise<boolean> {
  const sealed = sealOf(place);
  const now = await fingerprintOf(place, sealed).catch(() => 'unreadable');
  if (now !== sealed.fingerprint) return false;
  const inPlace = (path: string): string => join(place, path);
  const added = addedTo(place, sealed).map(inPlace);
  return added.length === 0 || added.every(isDataIn(sealed.entries.map(inPlace)));
}

/** Whether removing the copy could lose something that a server wrote. */
export async function holdsWrites(place: string): Promise<boolean> {
  return addedTo(place, sealOf(place)).length > 0 || !(await isIntact(place));
}

/** Where the original of a path in one of the open folders is, or would be. */
export function originalOf(path: string, origin: string): string {
  return join(origin, path.slice(OWN.length));
}

/** What has appeared in the open folders, other than acle's own links to the originals. */
export function addedTo(place: string, { entries, open, origin = '' }: Seal): string[] {
  if (open.length === 0) return [];
  const known = new Set([...entries, ...open]);
  const isOurLink = (path: string): boolean =>
    orUndefined(() => readlinkSync(join(place, path))) === originalOf(path, origin);
  return open
    .flatMap((folder) => namesIn(join(place, folder)).map((name) => `${folder}/${name}`))
    .filter((path) => !known.has(path) && !isOurLink(path));
}

/** Each new link to a shared file moves its change time, so such a file counts by its bytes. */
async function fingerprintOf(
  place: string,
  { entries, isShared }: Pick<Seal, 'entries' | 'isShared'>,
): Promise<string> {
  const files: Sighting[] = [];
  const now = Date.now();
  let text = '';
  await inSlices(entries, (entry) => {
    const path = `${place}/${entry}`;
    const stats = lstatSync(path);
    const byBytes = isShared && stats.isFile();
    if (byBytes) files.push(sighting(path, stats, now));
    text += `${byBytes ? stats.mode : stampOf(stats)}\n`;
  });
  const digests = await digestsOf(files, join(place, DIGESTS));
  return hash('sha256', text + digests.join(''), 'hex');
}
