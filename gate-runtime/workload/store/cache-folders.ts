import { hash } from 'node:crypto';
import { mkdirSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';

import { systemCode } from '../../../src/core/errors/errors.js';
import { randomId } from '../../../src/core/json/digest.js';
import type { Json } from '../../../src/core/json/json.js';
import { isFolder, jsonOf, namesIn, statOf } from '../../../src/core/platform/disk.js';
import { isAlive } from '../../../src/core/platform/process.js';
import type { Home } from '../../../src/core/storage/home.js';
import { replaceFile } from '../../../src/core/storage/write-file.js';
import { holdsWrites } from './seal.js';
import { dropUnused } from './shared-files.js';

const DAY_MS = 86_400_000;
const USERS = '.users';
/** Marks an install in which a server's data was saved. */
const KEEP = '.keep';

/** The folders under `workloads/` in the home, and how many days each keeps what goes unused. */
const DAYS_KEPT = { drafts: 1, copies: 7, notes: 30, installs: 90 } as const;

export function shelf(home: Home, name: keyof typeof DAYS_KEPT | 'altered' | 'shared'): string {
  const path = join(home.root, 'workloads', name);
  mkdirSync(path, { recursive: true, mode: 0o700 });
  return path;
}

/** Lends an empty folder in which to build something that is then published by renaming it. */
export async function withDraft<T>(home: Home, build: (draft: string) => Promise<T>): Promise<T> {
  const draft = join(shelf(home, 'drafts'), randomId());
  mkdirSync(draft);
  try {
    return await build(draft);
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
}

/** Moves a finished draft into place. False if something is there already. */
export async function publish(draft: string, place: string): Promise<boolean> {
  try {
    await rename(draft, place);
    return true;
  } catch (error) {
    if (statOf(place) || systemCode(error) === 'ENOTEMPTY') return false;
    throw error;
  }
}

/** Marks a copy or an install as used now, and as needed for as long as this process lives. */
export function hold(place: string): void {
  const users = join(place, USERS);
  mkdirSync(users, { recursive: true });
  writeFileSync(join(users, String(process.pid)), '');
  for (const pid of namesIn(users)) if (!isAlive(+pid)) rmSync(join(users, pid), { force: true });
  const now = new Date();
  utimesSync(place, now, now);
}

export function isHeldByOthers(place: string): boolean {
  return namesIn(join(place, USERS)).some((pid) => pid !== String(process.pid) && isAlive(+pid));
}

function installAround(path: string): string | undefined {
  return /^.*[/\\]workloads[/\\]installs[/\\][0-9a-f]{32}(?=[/\\])/.exec(path)?.[0];
}

/** If a path lies in one of the home's installs, keeps that install for good. */
export function keepInstall(path: string): void {
  const install = installAround(path);
  if (install !== undefined) writeFileSync(join(install, KEEP), '');
}

/** If a server's entry lies in one of the home's installs, notes the digest of its code there. */
export function labelInstall(entry: string, digest: string): void {
  const install = installAround(entry);
  if (install !== undefined) writeFileSync(join(install, labelOf(digest)), '');
}

/** Holds the installs of a server that is listed, though it may not be launched for months. */
export function holdInstalls(home: Home, digest: string): void {
  const all = join(home.root, 'workloads', 'installs');
  for (const name of namesIn(all))
    if (statOf(join(all, name, labelOf(digest)))) hold(join(all, name));
}

function labelOf(digest: string): string {
  return `.${digest.replace(':', '-')}`;
}

/**
 * Moves a copy to where nothing is ever removed, since a server may have saved its data in it.
 * @returns its new place, unless another process moved it first
 */
export async function setAside(place: string, home: Home): Promise<string | undefined> {
  const aside = join(shelf(home, 'altered'), randomId());
  try {
    await rename(place, aside);
    return aside;
  } catch (error) {
    if (isFolder(place)) throw error;
    return undefined;
  }
}

/**
 * Removes what has gone unused, but nothing that a server wrote. It runs whenever a copy is made,
 * so growth pays for it.
 */
export async function prune(home: Home): Promise<void> {
  for (const [name, days] of Object.entries(DAYS_KEPT)) {
    const folder = join(home.root, 'workloads', name);
    for (const place of namesIn(folder).map((entry) => join(folder, entry))) {
      const idleMs = Date.now() - (statOf(place)?.mtimeMs ?? Infinity);
      if (idleMs < days * DAY_MS || namesIn(join(place, USERS)).map(Number).some(isAlive)) continue;
      if (statOf(join(place, KEEP))) continue;
      if (name === 'copies' && (await holdsWrites(place))) {
        await setAside(place, home).catch(() => undefined);
        continue;
      }
      // Moved away first, so that nobody finds half of it. Another process may be doing the same.
      await withDraft(home, (bin) => rename(place, join(bin, 'unused'))).catch(() => undefined);
    }
  }
  await dropUnused(shelf(home, 'shared'));
}

const FORMAT = 1;

/** A note only saves work or improves a message, so one that can't be read counts as absent. */
export function readNote(home: Home, key: string): Json | undefined {
  const note = jsonOf(notePath(home, key));
  return note['format'] === FORMAT ? note['value'] : undefined;
}

export async function keepNote(home: Home, key: string, value: Json): Promise<void> {
  await replaceFile(notePath(home, key), JSON.stringify({ format: FORMAT, value }), 0o600);
}

export function notePath(home: Home, key: string): string {
  return join(shelf(home, 'notes'), `${hash('sha256', key, 'hex')}.json`);
}
