import { hash } from 'node:crypto';
import { mkdirSync, renameSync, rmSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, relative } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import { randomId } from '../../src/core/json/digest.js';
import { namesIn } from '../../src/core/platform/disk.js';
import { ancestors, follow, isWithin, isWithinAny } from '../../src/core/platform/paths.js';
import type { Home } from '../../src/core/storage/home.js';
import { entryAt, linkAt } from './paths.js';
import { HOSTNAME, systemPaths } from './system.js';

/** Where runtimes look for code in a home without being told to. They stay empty. */
const IMPORT_FOLDERS = [
  ...['node_modules', '.node_modules', '.node_libraries', '.local/lib', '.gem'],
  '.local/share/gem',
];
/** What a shell or a runtime would run at its next start. */
const START_FILES = [
  ...['.profile', '.bashrc', '.bash_profile', '.bash_login', '.zshenv', '.zshrc', '.zprofile'],
  ...['bunfig.toml', '.bunfig.toml', '.Rprofile'],
];
/** Folders in which each program has an entry of its own. */
const BASE_FOLDERS = ['', '.config', '.cache', '.local', '.local/share', '.local/state'];
/** The text of the link that Chromium or Firefox makes to lock a profile. */
const PROCESS_LOCK = new RegExp(String.raw`^(${HOSTNAME}-|127\.0\.0\.1:\+?)\d+$`);
const MAX_SEARCHED = 5000;

/** What a server sees in place of the user's home. */
export interface PrivateHome {
  /** The real home's path. */
  readonly at: string;
  /** Where it is stored. With none it is held in memory, and vanishes with the sandbox. */
  readonly folder: string | undefined;
}

/** Where a server's home for one principal is stored. It outlasts a new key of acle's authority. */
export function stateFolder(home: Home, server: string, principal: string): string {
  const who = principal.replace(/^\["urn:acle:authority:[\w-]*"/, '');
  const id = hash('sha256', JSON.stringify([server, who]), 'hex').slice(0, 16);
  return join(home.root, 'state', `${basename(server).slice(0, 60)}-${id}`);
}

/** There is none if the server is given the real home, or if that is a part of the system. */
export function privateHomeOf(
  folder: string | undefined,
  shared: readonly string[],
): PrivateHome | undefined {
  const at = follow(homedir()).real;
  const isTaken = ['/', '/tmp'].includes(at) || isWithinAny([...shared, ...systemPaths()], at);
  return isTaken ? undefined : { at, folder };
}

/** The entry that one program owns, such as `~/.kube` or `~/.config/gh`, for a path in the home. */
export function ownEntryOf(path: string, home: string): string | undefined {
  if (!isWithin(home, path)) return undefined;
  const isBase = (it: string): boolean => BASE_FOLDERS.includes(relative(home, it));
  return ancestors(path).find((it) => it !== '/' && !isBase(it) && isBase(dirname(it)));
}

/** The folders that must be empty and read-only. A runtime also loads what lies around its program. */
export function importFolders({ at }: PrivateHome, code: readonly string[]): string[] {
  const around = code.flatMap((path) => ownEntryOf(path, at) ?? []);
  return [...IMPORT_FOLDERS.map((name) => join(at, name)), ...around];
}

/**
 * Makes the stored home fit to be mounted. bwrap follows links as it makes mount points, so whatever
 * the server left in the way of one is renamed. So is a file that would run at this launch.
 */
export function prepareHome({ at, folder }: PrivateHome, mountPoints: readonly string[]): void {
  if (folder === undefined) return;
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const setAside = (path: string): void =>
    orUndefined(() => {
      // acle made this link itself, at an earlier launch.
      const isOurs = (linkAt(path) ?? '') === linkAt(join(at, relative(folder, path)));
      if (isOurs) rmSync(path);
      else renameSync(path, `${path}.set-aside-${randomId().slice(0, 8)}`);
    });
  for (const point of mountPoints.filter((it) => it !== at && isWithin(at, it))) {
    const way = ancestors(point).filter((it) => it !== at && isWithin(at, it));
    for (const step of way.reverse()) {
      const entry = entryAt(join(folder, relative(at, step)));
      if (entry === undefined) break;
      const isFile = step === point && entryAt(point)?.isFile() === true;
      if (isFile ? entry.isFile() : entry.isDirectory()) continue;
      setAside(join(folder, relative(at, step)));
      break;
    }
  }
  for (const path of START_FILES.map((name) => join(folder, name))) {
    if (entryAt(path)?.size) setAside(path);
  }
}

/**
 * Notes that an instance uses a stored home, until `release` is called. If no other does, the locks
 * that a browser left there are removed. They name a process id, which the next sandbox gives out again.
 * So is the empty file on which bwrap mounted an earlier grant, which would pass for the user's file.
 */
export function claimHome(
  { at, folder }: PrivateHome,
  mountPoints: readonly string[],
): { release(): void } | undefined {
  if (folder === undefined) return undefined;
  const claims = `${folder}.in-use`;
  const own = join(claims, `${process.pid}-${randomId()}`);
  mkdirSync(own, { recursive: true, mode: 0o700 });
  const others = namesIn(claims).filter((name) => name !== basename(own));
  const ended = others.filter((name) => !entryAt(`/proc/${parseInt(name, 10)}`));
  for (const name of ended) rmSync(join(claims, name), { recursive: true, force: true });
  const waiting = others.length === ended.length ? [folder] : [];
  for (const path of waiting) {
    if (PROCESS_LOCK.test(linkAt(path) ?? '')) rmSync(path, { force: true });
    const entry = entryAt(path);
    if (entry?.isFile() && entry.size === 0 && (entry.mode & 0o222) === 0) {
      const point = join(at, relative(folder, path));
      if (entryAt(point) && !mountPoints.includes(point)) rmSync(path, { force: true });
    }
    if (!entry?.isDirectory()) continue;
    const names = namesIn(path).slice(0, Math.max(0, MAX_SEARCHED - waiting.length));
    waiting.push(...names.map((name) => join(path, name)));
  }
  return { release: () => rmSync(own, { recursive: true, force: true }) };
}

/** Where a path of the server's is stored, unless a link lies on the way there. */
export function storedAt({ at, folder }: PrivateHome, path: string): string | undefined {
  if (folder === undefined || !isWithin(at, path)) return undefined;
  const stored = join(folder, relative(at, path));
  return follow(stored).links.length === 0 && entryAt(stored) ? stored : undefined;
}

/** The regular files below these paths, as the server names them, and when each last changed. */
export function filesIn(home: PrivateHome, starts: readonly string[]): Map<string, number> {
  const [waiting, files] = [[...starts], new Map<string, number>()];
  for (const path of home.folder === undefined ? [] : waiting) {
    const stored = join(home.folder ?? '', relative(home.at, path));
    const entry = entryAt(stored);
    if (entry?.isFile()) files.set(path, entry.ctimeMs);
    if (!entry?.isDirectory()) continue;
    const names = namesIn(stored).slice(0, Math.max(0, MAX_SEARCHED - waiting.length));
    waiting.push(...names.map((name) => join(path, name)));
  }
  return files;
}

/** Each entry that one program would own, as the server names it. */
export function entriesIn(home: PrivateHome): string[] {
  return BASE_FOLDERS.map((name) => join(home.at, name)).flatMap((base) => {
    const stored = storedAt(home, base);
    const paths = (stored === undefined ? [] : namesIn(stored)).map((name) => join(base, name));
    return paths.filter((path) => ownEntryOf(path, home.at) === path).slice(0, MAX_SEARCHED);
  });
}
