import {
  link,
  open,
  readdir,
  realpath,
  rename,
  rm,
  stat,
  truncate,
  writeFile,
} from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';

import { isUnwritable, reasonOf } from '../config/user-file.js';
import { AcleError, asAcleError, systemCode } from '../errors/errors.js';
import { randomId } from '../json/digest.js';

type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

/**
 * Writes a file whole or not at all. A symbolic link is followed, and stays a link. With no `mode`,
 * a file that was private stays private.
 */
export async function replaceFile(path: string, content: Content, mode?: number): Promise<void> {
  const target = await realpath(path).catch(() => path);
  const old = await stat(target).catch(() => ({ mode: 0o644 }));
  await publish(target, content, mode ?? old.mode & 0o777, (draft) => rename(draft, target));
}

/** Creates a file whole unless it exists; of racing processes exactly one gets `true`. */
export async function createFile(path: string, content: Content, mode = 0o644): Promise<boolean> {
  return publish(path, content, mode, async (draft) => {
    try {
      await link(draft, path).catch(async (error: unknown) => {
        if (systemCode(error) !== 'EPERM' && systemCode(error) !== 'ENOTSUP') throw error;
        // FAT and some shared folders have no hard links.
        await writeFile(path, content, { flag: 'wx', mode });
      });
      return true;
    } catch (error) {
      if (systemCode(error) === 'EEXIST') return false;
      throw error;
    }
  });
}

/** Removes the drafts that killed writers of `path` left. Call it holding the writers' lock. */
export async function removeDrafts(path: string): Promise<void> {
  const target = await realpath(path).catch(() => path);
  const [folder, prefix] = [dirname(target), draftPrefix(target)];
  for (const name of await readdir(folder).catch(() => [])) {
    const isDraft = name.startsWith(prefix) && /^[0-9a-f-]{36}$/.test(name.slice(prefix.length));
    if (isDraft) await rm(join(folder, name), { force: true }).catch(() => undefined);
  }
}

/** Like {@link replaceFile}. On a full disk, content that is no longer is written in place. */
export async function shrinkFile(path: string, content: string): Promise<void> {
  try {
    await replaceFile(path, content);
  } catch (error) {
    const bytes = Buffer.from(content);
    if (!isUnwritable(error) || bytes.length > (await stat(path)).size) throw error;
    await writeFile(path, bytes, { flag: 'r+' }).catch(() => Promise.reject(asAcleError(error)));
    await truncate(path, bytes.length);
  }
}

function draftPrefix(path: string): string {
  return `.${basename(path).slice(0, 50)}.`;
}

async function publish<T>(
  path: string,
  content: Content,
  mode: number,
  move: (draft: string) => Promise<T>,
): Promise<T> {
  const draft = join(dirname(path), draftPrefix(path) + randomId());
  try {
    const file = await open(draft, 'wx', mode);
    try {
      await writeFile(file, content);
      await file.sync();
    } finally {
      await file.close();
    }
    return await move(draft);
  } catch (error) {
    const message = `Can't write ${path}: ${reasonOf(error)}. Fix that or choose another path.`;
    throw new AcleError('input_unreadable', message, {}, { cause: error });
  } finally {
    await rm(draft, { force: true }).catch(() => undefined);
  }
}
