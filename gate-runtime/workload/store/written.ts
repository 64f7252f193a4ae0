import { copyFileSync, cpSync, lstatSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';

import { reasonOf } from '../../../src/core/config/user-file.js';
import { systemCode } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import { isFolder, namesIn, relativePath, statOf } from '../../../src/core/platform/disk.js';
import type { Home } from '../../../src/core/storage/home.js';
import { printable, quote } from '../../../src/core/text/text.js';
import { isDataIn } from '../sources/data.js';
import { looksLikeCode } from '../sources/selection.js';
import { isHeldByOthers, keepInstall, shelf } from './cache-folders.js';
import { addedTo, originalOf, OWN, SEAL, sealOf } from './seal.js';

/*
 * An unconfined server can write in its private copy. Its data belongs beside its real code, where
 * it would be without acle, so the copy links to what is there and what is new is moved there.
 */

const inUse = new Map<string, Log>();

/** Links the data beside the real code into a copy, and saves what is new when acle exits. */
export function shareData(place: string, root: string, data: readonly string[], log: Log): void {
  for (const path of data) {
    try {
      const type = isFolder(path) ? 'junction' : 'file';
      symlinkSync(path, join(place, OWN, relativePath(root, path)), type);
    } catch (error) {
      if (systemCode(error) !== 'EEXIST') throw error;
    }
  }
  if (inUse.size === 0) {
    process.once('exit', () => inUse.forEach((itsLog, it) => moveUnlessHeld(it, itsLog)));
  }
  inUse.set(place, log);
}

/** Saves what is still in the copies of this code, as it is after acle was killed. */
export function saveWritten(root: string, home: Home, log: Log): void {
  const copies = shelf(home, 'copies');
  for (const place of namesIn(copies).map((id) => join(copies, id))) {
    const isCandidate = !inUse.has(place) && isFolder(join(place, OWN));
    if (isCandidate && sealOf(place).origin === root) moveUnlessHeld(place, log);
  }
}

/** The last acle to use a copy empties it, since a running server may have the files open. */
function moveUnlessHeld(place: string, log: Log): void {
  if (!isHeldByOthers(place)) moveWritten(place, log);
}

/** What can't be moved stays in the copy, where the server still finds it. */
export function moveWritten(place: string, log: Log): void {
  const sealed = sealOf(place);
  const { origin, entries } = sealed;
  if (origin === undefined) return;
  const timeOf = (path: string): number => statOf(path)?.mtimeMs ?? -Infinity;
  const sealedAt = timeOf(join(place, SEAL));
  const isData = isDataIn(entries.map((path) => join(place, path)));
  const added = addedTo(place, sealed).filter((path) => isData(join(place, path)));
  const edited = entries
    .filter((path) => path.startsWith(`${OWN}/`) && !looksLikeCode(path))
    .filter((path) => timeOf(join(place, path)) > sealedAt)
    .filter((path) => timeOf(originalOf(path, origin)) <= sealedAt);
  for (const path of [...added, ...edited]) {
    const [from, to] = [join(place, path), originalOf(path, origin)];
    try {
      if (timeOf(to) > timeOf(from)) throw new Error('a newer file is there');
      keepInstall(to);
      if (added.includes(path)) move(from, to);
      else if (lstatSync(from).isFile()) copyFileSync(from, to);
    } catch (error) {
      const cause = `The server saved ${quote(from, 400)}, which can't go to ${quote(to, 400)}`;
      log.warn(`${cause}: ${printable(reasonOf(error))}. Move it yourself.`);
    }
  }
}

function move(from: string, to: string): void {
  try {
    renameSync(from, to);
  } catch (error) {
    // Between two disks, a folder must not be merged into one that is there already.
    if (systemCode(error) !== 'EXDEV' || isFolder(to)) throw error;
    cpSync(from, to, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
    rmSync(from, { recursive: true });
  }
}
