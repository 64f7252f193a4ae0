import { hash } from 'node:crypto';
import { mkdir, readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';

import { wrappedConfigs } from '../../../gate-runtime/sandbox/wrapped-configs.js';
import { isUnwritable } from '../../core/config/user-file.js';
import { homeKey } from '../../core/identity/keys.js';
import { digestBytes, randomId } from '../../core/json/digest.js';
import type { Manifest } from '../../core/manifest/format.js';
import { formatManifest, parseManifest } from '../../core/manifest/parse.js';
import { signManifestFile } from '../../core/manifest/sign.js';
import type { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import {
  createFile,
  removeDrafts,
  replaceFile,
  shrinkFile,
} from '../../core/storage/write-file.js';
import { type Config, type Entry, readConfig } from './configs.js';
import type { Mode } from './options.js';

/** Two configurations may give one name to different servers. */
export function idOf({ config, at, name }: Entry): string {
  const place = hash('sha256', JSON.stringify([config.path, at]), 'hex').slice(0, 8);
  const plain = name.replace(/[^A-Za-z0-9]+/g, '-').replace(/^-|-$/g, '');
  return `${plain.slice(0, 40) || 'server'}-${place}`;
}

export function manifestPathOf(id: string, home: Home): string {
  return join(home.root, 'wrap', 'manifests', `${id}.json`);
}

/**
 * Each mode has its own file. A gate reads its policy again when that changes, but not its
 * manifest, so editing one file would make a running gate enforce a list that it doesn't have.
 */
export function policyPathOf(mode: Mode, home: Home): string {
  return join(home.root, 'wrap', `${mode}.yaml`);
}

export async function savePolicy(mode: Mode, home: Home): Promise<void> {
  await home.folder('wrap');
  const policy = `format: 1\nid: wrap\nversion: 1\nguards:\n  egress: ${mode}\n`;
  await createFile(policyPathOf(mode, home), policy, 0o600);
}

export async function saveManifest(path: string, manifest: Manifest, home: Home): Promise<void> {
  const text = formatManifest(manifest);
  await parseManifest(Buffer.from(text), path);
  const key = await homeKey(home, 'manifest');
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await replaceFile(path, text, 0o600);
  await signManifestFile(path, key);
}

/** The file as it was before acle's edits, if nobody else has edited it since. */
export async function originalOf(
  { path }: Config,
  text: string,
  home: Home,
): Promise<string | undefined> {
  const record = await wrappedConfigs.get(home, path);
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
    await removeDrafts(path);
    const text = await readConfig(config);
    const edited = await edit(text);
    if (edited === text) return undefined;
    const time = new Date().toISOString().replace(/[-:]|\.\d+/g, '');
    const name = `${time}-${randomId().slice(0, 6)}-${basename(path)}`;
    await createFile(join(folder, name), text, 0o600);
    const record = await wrappedConfigs.get(home, path);
    const backup = record?.written === digestBytes(text) ? record.backup : name;
    await wrappedConfigs.put(home, path, { path, backup, written: digestBytes(edited) });
    await replaceFile(path, edited);
    return join(folder, name);
  });
}

/** Like {@link rewriteConfig}, but goes without a backup if the home has no room for one. */
export function restoreConfig(
  config: Config,
  home: Home,
  edit: (text: string) => Promise<string>,
): Promise<string | undefined> {
  return rewriteConfig(config, home, edit).catch(async (error: unknown) => {
    if (!isUnwritable(error)) throw error;
    const text = await readConfig(config);
    const edited = await edit(text);
    if (edited !== text) await shrinkFile(config.path, edited);
    return undefined;
  });
}
