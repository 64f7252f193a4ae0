import {
  closeSync,
  fstatSync,
  lstatSync,
  openSync,
  readFileSync,
  readlinkSync,
  type Stats,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { orUndefined } from '../../src/core/errors/errors.js';
import { namesIn } from '../../src/core/platform/disk.js';
import { follow } from '../../src/core/platform/paths.js';

/** Names a file without opening it, so a FIFO doesn't block and no read permission is needed. */
export const O_PATH = 0o10000000;

/** The kernel stamps files by a clock that lags by up to one tick. */
export const TICK_MS = 10;
const MAX_TEXT_BYTES = 16 * 2 ** 20;
const MAX_LISTED = 2000;

/** Of the entry itself, even if it is a link. Undefined if it is missing or out of reach. */
export function entryAt(path: string): Stats | undefined {
  return orUndefined(() => lstatSync(path, { throwIfNoEntry: false }));
}

/** The entry itself or, of a folder, what is in it at any depth besides folders. Links stay links. */
export function filesAt(path: string): string[] {
  const [waiting, files] = [[path], new Array<string>()];
  for (const next of waiting) {
    if (!entryAt(next)?.isDirectory() || waiting.length > MAX_LISTED) files.push(next);
    else for (const name of namesIn(next).slice(0, MAX_LISTED)) waiting.push(join(next, name));
  }
  return files;
}

export function textAt(path: string): string | undefined {
  return bytesAt(path)?.toString();
}

/** The content of a regular file. A server may have put a pipe or a huge file in its place. */
export function bytesAt(path: string): Buffer | undefined {
  let descriptor: number | undefined;
  try {
    descriptor = openSync(path, O_PATH);
    const entry = fstatSync(descriptor);
    if (!entry.isFile() || entry.size > MAX_TEXT_BYTES) return undefined;
    return readFileSync(`/proc/self/fd/${descriptor}`);
  } catch {
    return undefined;
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}

/** The text of a symbolic link. */
export function linkAt(path: string): string | undefined {
  return entryAt(path)?.isSymbolicLink() ? orUndefined(() => readlinkSync(path)) : undefined;
}

/** Follows the links above an entry, but not the entry itself. */
export function inRealFolder(path: string): string {
  return join(follow(dirname(path)).real, basename(path));
}
