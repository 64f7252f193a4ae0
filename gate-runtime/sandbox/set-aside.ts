import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, dirname } from 'node:path';

/**
 * Renames an entry within its folder, to a name that no program looks for, and returns the new
 * path. If the entry took the place of a link, `link` is put back.
 * @throws if that can't be done, or if the server has swapped the folder for a link
 */
export function setAside(path: string, link: string | undefined): string {
  const suffix = `.set-aside-${randomBytes(4).toString('hex')}`;
  const descriptor = fs.openSync(dirname(path), fs.constants.O_DIRECTORY);
  try {
    const folder = `/proc/self/fd/${descriptor}`;
    if (fs.readlinkSync(folder) !== dirname(path)) throw new Error('its folder was moved');
    const { mode } = fs.fstatSync(descriptor);
    if ((mode & 0o200) === 0) fs.fchmodSync(descriptor, mode | 0o200);
    const entry = `${folder}/${basename(path)}`;
    fs.renameSync(entry, entry + suffix);
    if (link !== undefined) fs.symlinkSync(link, entry);
    return path + suffix;
  } finally {
    fs.closeSync(descriptor);
  }
}
