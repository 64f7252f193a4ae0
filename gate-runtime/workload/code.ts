import { dirname, join } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { isObject, type JsonObject, own } from '../../src/core/json/json.js';
import { inSlices, isFile, relativePath, staysWithin } from '../../src/core/platform/disk.js';
import { ancestors } from '../../src/core/platform/paths.js';
import type { Home } from '../../src/core/storage/home.js';
import { printable, quote } from '../../src/core/text/text.js';
import { digestListing, type Listing } from './sources/contents.js';
import type { Code } from './sources/program.js';
import { some } from './sources/selection.js';
import { measure } from './store/measure.js';
import { keepNote, readNote } from './store/notes.js';

const NEXT_STEP =
  'Restore the signed code or, if the change is yours, draft and sign the manifest again.';

/** Finds the folder that a manifest's files are relative to: the one that has the entry listed. */
export function locateCode(entry: string, listed: readonly string[]): Code {
  const bad = listed.find((path) => !isPlainPath(path));
  if (bad !== undefined) {
    const cause = `workload.files holds ${quote(bad)}, which is not a plain path in the package.`;
    throw new AcleError('manifest_invalid', `${cause} Draft the manifest again.`);
  }
  const files = [...new Set(listed)].sort();
  const roots = ancestors(dirname(entry)).filter((at) => files.includes(relativePath(at, entry)));
  const complete = (root: string): boolean => files.every((path) => isFile(join(root, path)));
  const root = (roots.length > 1 ? roots.findLast(complete) : undefined) ?? roots.at(-1);
  if (root !== undefined) return { root, files };
  const cause = `The command runs ${printable(entry)}, which is not among the manifest's files.`;
  throw new AcleError('workload_mismatch', `${cause} Use the command that it was drafted for.`);
}

function isPlainPath(path: string): boolean {
  return !/[\\\0]/.test(path) && path.split('/').every((part) => !/^\.{0,2}$/.test(part));
}

/** Hashes the listed files. Nothing outside the package is read, whatever a link says. */
export async function measureCode({ root, files }: Code, home: Home): Promise<Listing> {
  const absent: string[] = [];
  await inSlices(files, (path) => {
    if (!staysWithin(root, join(root, path))) absent.push(path);
  });
  if (absent.length > 0) {
    const cause = `Missing from ${printable(root)}, or not a file inside it: ${some(absent)}.`;
    throw new AcleError('workload_mismatch', `${cause} ${NEXT_STEP}`, { files: absent });
  }
  const sources = files.map((path) => ({ path, source: join(root, path) }));
  return measure(sources, home);
}

/** A manifest has one digest for all its files, so naming one takes a note of a good launch. */
export async function checkCode(
  { root }: Code,
  listing: Listing,
  signed: string,
  home: Home,
): Promise<void> {
  const digest = digestListing(listing);
  const good = readNote(home, signed);
  if (digest === signed) {
    if (good === undefined) await keepNote(home, signed, Object.fromEntries(listing));
    return;
  }
  const files = isObject(good) ? differences(good, listing) : [];
  const what = files.length > 0 ? `${some(files)} changed` : `its digest is ${digest}`;
  const cause = `The code in ${printable(root)} is not what the manifest signs: ${what}.`;
  throw new AcleError('workload_mismatch', `${cause} ${NEXT_STEP}`, { files });
}

function differences(good: JsonObject, listing: Listing): string[] {
  const paths = new Set([...Object.keys(good), ...listing.keys()]);
  return [...paths].filter((path) => own(good, path) !== listing.get(path)).sort();
}
