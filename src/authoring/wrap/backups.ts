import { readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';

import { wrappedConfigs as records } from '../../../gate-runtime/sandbox/wrapped-configs.js';
import { digestBytes, randomId } from '../../core/json/digest.js';
import type { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { createFile, replaceFile } from '../../core/storage/write-file.js';
import { type Config, readConfig } from './configs.js';

export async function wrappedPaths(home: Home): Promise<string[]> {
  return (await records.list(home)).map(({ path }) => path);
}

/** The file as it was before acle's edits, if nobody else has edited it since. */
export async function originalOf(
  { path }: Config,
  text: string,
  home: Home,
): Promise<string | undefined> {
  const record = await records.get(home, path);
  if (record?.written !== digestBytes(text)) return undefined;
  const backup = join(home.root, 'wrap', 'backups', basename(record.backup));
  return readFile(backup, 'utf8').catch(() => undefined);
}

/**
 * Backs a configuration up and replaces it. It is read only now, since a running client may have
 * saved it while the servers were being listed.
 * @returns the backup's path, unless nothing changed
 */
export async function rewriteConfig(
  config: Config,
  home: Home,
  edit: (text: string) => string | Promise<string>,
): Promise<string | undefined> {
  const folder = await home.folder('wrap', 'backups');
  return withLock(folder, async () => {
    const { path } = config;
    const text = await readConfig(config);
    const edited = await edit(text);
    if (edited === text) return undefined;
    const time = new Date().toISOString().replace(/[-:]|\.\d+/g, '');
    const name = `${time}-${randomId().slice(0, 6)}-${basename(path)}`;
    await createFile(join(folder, name), text, 0o600);
    const record = await records.get(home, path);
    const backup = record?.written === digestBytes(text) ? record.backup : name;
    await records.put(home, path, { path, backup, written: digestBytes(edited) });
    await replaceFile(path, edited);
    return join(folder, name);
  });
}

export async function forgetConfig({ path }: Config, home: Home): Promise<void> {
  await records.remove(home, path);
}
