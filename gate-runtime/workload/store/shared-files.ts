import { hash } from 'node:crypto';
import {
  chmodSync,
  copyFileSync,
  linkSync,
  lstatSync,
  readdirSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';

import { orUndefined } from '../../../src/core/errors/errors.js';
import { randomId } from '../../../src/core/json/digest.js';
import { inSlices, namesIn } from '../../../src/core/platform/disk.js';
import { readSource } from '../sources/program.js';

/*
 * Installs and copies that hold the same bytes hold one file, by hard links. `shared` is a folder
 * with one more link to each, named for its digest. Only files that acle or its installer wrote get
 * there, so no link leads to a file of the user's. Nothing that an unconfined server can write to is
 * linked. Where a link can't be made, as on a FAT disk, the file is simply its own.
 */

/** Marks an install that has no shared file. */
const UNSHARED = '.unshared';

/** Archives lose the executable bit, and a launcher can't put it back in a read-only copy. */
export function copiedMode(mode: number, bytes?: Buffer): number {
  const isProgram = /^(#!|.ELF)/.test(bytes?.toString('latin1', 0, 4) ?? '');
  return isProgram || mode & 0o111 ? 0o555 : 0o444;
}

/** Makes a new file with these bytes, as a link if the home has them already. */
export function writeShared(place: string, bytes: Buffer, mode: number, shared: string): void {
  const name = nameFor(bytes, mode, shared);
  if (linkIfEqual(name, place, bytes, mode)) return;
  writeFileSync(place, bytes, { flag: 'wx', mode });
  offer(place, name, mode);
}

/** Shares the files in a draft, which nobody else uses yet. They become read-only. */
export async function shareFiles(draft: string, shared: string): Promise<void> {
  const spare = join(draft, randomId());
  await eachFile(draft, (path) => {
    const stats = lstatSync(path);
    const bytes = stats.nlink === 1 ? orUndefined(() => readSource(path)) : undefined;
    if (bytes === undefined) return;
    const mode = copiedMode(stats.mode, bytes);
    const name = nameFor(bytes, mode, shared);
    if (linkIfEqual(name, spare, bytes, mode)) renameSync(spare, path);
    else offer(path, name, mode);
  });
}

/** Gives an install files of its own, since an unconfined server's data is saved in it. */
export async function unshareFiles(install: string): Promise<void> {
  if (namesIn(install).includes(UNSHARED)) return;
  const spare = join(install, randomId());
  await eachFile(install, (path) => {
    // Another process may be doing the same, and this may have been its spare.
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (stats === undefined || (stats.nlink === 1 && stats.mode & 0o200)) return;
    copyFileSync(path, spare);
    chmodSync(spare, stats.mode | 0o200);
    renameSync(spare, path);
  });
  writeFileSync(join(install, UNSHARED), '');
}

/** Frees the files that no install or copy has any more. */
export async function dropUnused(shared: string): Promise<void> {
  await inSlices(namesIn(shared), (name) => {
    const path = `${shared}/${name}`;
    if (lstatSync(path, { throwIfNoEntry: false })?.nlink === 1) rmSync(path, { force: true });
  });
}

function nameFor(bytes: Buffer, mode: number, shared: string): string {
  return `${shared}/${hash('sha256', bytes, 'hex')}.${mode.toString(8)}`;
}

/** The name is not trusted: a shared file that was altered is taken out of use. */
function linkIfEqual(name: string, place: string, bytes: Buffer, mode: number): boolean {
  if (!lstatSync(name, { throwIfNoEntry: false }) || !tryLink(name, place)) return false;
  const stats = lstatSync(place);
  if (stats.isFile() && (stats.mode & 0o7777) === mode && readSource(place).equals(bytes))
    return true;
  for (const path of [place, name]) rmSync(path, { force: true });
  return false;
}

function offer(path: string, name: string, mode: number): void {
  chmodSync(path, mode);
  tryLink(path, name);
}

function tryLink(existing: string, place: string): boolean {
  try {
    linkSync(existing, place);
    return true;
  } catch {
    return false;
  }
}

/** Visits the regular files under a folder, and follows no link. */
async function eachFile(root: string, visit: (path: string) => void): Promise<void> {
  const [folders, files] = [[root], new Array<string>()];
  await inSlices(folders, (folder) => {
    for (const entry of readdirSync(folder, { withFileTypes: true })) {
      if (entry.isDirectory()) folders.push(`${folder}/${entry.name}`);
      else if (entry.isFile()) files.push(`${folder}/${entry.name}`);
    }
  });
  await inSlices(files, visit);
}
