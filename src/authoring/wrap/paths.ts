import { accessSync, constants, mkdirSync, writeFileSync } from 'node:fs';
import { basename, dirname, extname, isAbsolute, resolve } from 'node:path';
import {
  isCrowded,
  looksLikeCode,
  looksLikeData,
} from '../../../gate-runtime/workload/sources/selection.js';
import { reasonOf } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import type { Manifest } from '../../core/manifest/format.js';
import { isFolder, statOf } from '../../core/platform/disk.js';
import { ancestors, isWithin } from '../../core/platform/paths.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { pairOf, type Route } from './route.js';
import {
  expandTilde,
  hasPlaceholder,
  type LabelledWord,
  labelledWords,
  type Server,
  skip,
  type Started,
} from './server.js';
import { isAlwaysShared, isRoot, isShared, isWide, safeParts, SYSTEM } from './wide-folders.js';

/** What may come before a path in one word: `--db=`, `sqlite:///` or `file://`. */
const LEAD = /^(?:--?[\w-]+=)?(?:sqlite[\w+]*:\/\/\/|file:\/\/)?/;
const NOT_A_PLACE = /^(PATH|HOME|SHELL|PWD|TMPDIR|ACLE_.*|(PYTHON|NODE_|LD_LIBRARY_)PATH)$/;
/** These say where all programs keep their files, not which of them are the server's. */
const BASE_FOLDER = /^(XDG_(\w+_(HOME|DIRS)|RUNTIME_DIR)|(LOCAL)?APPDATA)$/;
/** The name of a variable or flag whose file the server keeps its own data in. */
const KEEPS_DATA =
  /(^|[-_])(memory|db|database|data|store|storage|state|log|cache|out(put)?)([-_]|$)/i;
const FOLDER_LABEL = /(dir|directory|folder|root|workspace)$/i;
const FILE_LABEL = /file|(^|[-_])(db|database)([-_]|$)/i;
const LOG_LABEL = /(^|[-_])logs?[-_]?(file|path|file[-_]?(path|name)|output|to)?$/i;

/** A path that an entry names, and so means the server to use. */
export interface NamedPath {
  /** The manifest's variable for it. */
  readonly name: string;
  readonly mode: 'reads' | 'writes';
  /** The variable's value at launch. A placeholder stays one. */
  readonly binding: string;
  readonly path: string;
  /** What to create there, if the server would make it on first use. */
  readonly missing?: 'file' | 'folder';
  /** Whether a flag or variable says what it is for. */
  readonly isLabelled?: boolean;
}

/**
 * Folders are writable. A file is read-only, unless it is the server's log or holds its data.
 * @param earlier what the entry was given before. A path that depends on where the client runs is
 *   kept while the entry still names it, since it may not be visible from here.
 */
export function namedPaths(
  server: Server,
  isInProject: boolean,
  earlier: readonly NamedPath[],
  home: Home,
): NamedPath[] {
  const { cwd, folder, url } = server;
  const found = (url ? [] : mentionsOf(server)).flatMap((mention) => {
    const path = pathOf(mention, folder, isInProject || cwd !== undefined);
    if (path === undefined || isWithin(home.root, path) || /^\/(proc|dev)\b/.test(path)) return [];
    if (BASE_FOLDER.test(mention.name) && isShared(path)) return [];
    const before = earlier.find(
      ({ name, binding }) =>
        name === mention.name &&
        !isAbsolute(binding) &&
        [mention.typed, parentOf(mention.typed)].includes(binding),
    );
    const isAlone = isLog(mention, path) || isFolder(path) || isNewFolder(mention, path);
    if (before === undefined || (isAlone && before.binding !== mention.typed)) {
      return grant(mention, path);
    }
    return { ...before, path: before.binding === mention.typed ? path : dirname(path) };
  });
  if (cwd && !isCrowded(folder)) {
    found.push({ name: 'cwd', mode: 'reads', binding: '.', path: folder });
  }
  return found
    .filter(({ binding, path }) => !(isAbsolute(binding) && isRoot(path)))
    .filter(
      (it, index, all) =>
        all.findIndex(({ path, mode }) => path === it.path && mode === it.mode) === index,
    );
}

/** The paths that a wrapped entry was given. */
export function carriedPaths({ vars }: Route, { server }: Manifest, folder: string): NamedPath[] {
  return vars.map(pairOf).map(([name, binding]) => {
    const mode = server?.writes?.includes(`\${${name}}`) ? 'writes' : 'reads';
    const path = hasPlaceholder(binding) ? binding : resolve(folder, expandTilde(binding));
    return { name, mode, binding, path };
  });
}

/** What each of an entry's paths is granted as, by its name. It is never more than that path. */
export function placesOf(
  paths: readonly NamedPath[],
  server: Started | undefined,
  home: Home,
): Map<string, NamedPath[]> {
  const mentioned = (server ? mentionsOf(server) : []).flatMap((mention) => {
    const path = pathOf(mention, server?.folder ?? '', true);
    return path === undefined ? [] : { mention, path };
  });
  const narrow = (given: NamedPath): NamedPath[] => {
    if (BASE_FOLDER.test(given.name) && isAlwaysShared(given.path)) return [];
    if (given.mode === 'reads') return [given];
    const itself = mentioned.find(({ path }) => path === given.path)?.mention;
    if (itself) {
      const anew = statOf(given.path) ? [] : grant(itself, given.path);
      return [anew.find(({ missing }) => missing) ?? given];
    }
    // The entry doesn't name this folder, so it was granted for the sake of something in it.
    const inside = mentioned.filter(({ path }) => dirname(path) === given.path);
    return inside.length > 0 ? inside.flatMap((it) => grant(it.mention, it.path)) : [given];
  };
  const parts = (it: NamedPath): NamedPath[] =>
    isAbsolute(it.path) ? safeParts(it.path, home).map((path) => ({ ...it, path })) : [it];
  return new Map(paths.map((it) => [it.name, narrow(it).flatMap(parts)]));
}

/**
 * Only what exists can be mounted.
 * @param onlyLabelled leaves out a bare argument, which at a launch may be a folder that was moved
 */
export function createMissing(places: readonly NamedPath[], { onlyLabelled = false } = {}): void {
  for (const { path, missing, isLabelled } of places) {
    if (missing === undefined || (onlyLabelled && !isLabelled)) continue;
    try {
      mkdirSync(missing === 'folder' ? path : dirname(path), { recursive: true });
      if (missing === 'file') writeFileSync(path, '', { flag: 'a' });
    } catch (error) {
      const cause = `Can't create ${quote(path, 400)}, which the entry names: ${reasonOf(error)}.`;
      throw new AcleError('input_unreadable', `${cause} Create it, or correct the entry.`);
    }
  }
}

function mentionsOf(server: Started): LabelledWord[] {
  return labelledWords(server)
    .filter(({ name }) => !NOT_A_PLACE.test(name))
    .map((it) => ({ ...it, typed: it.typed.replace(LEAD, ''), value: it.value.replace(LEAD, '') }));
}

/** A bare word counts only where the folder is fixed, and only if it names something there. */
function pathOf(word: LabelledWord, folder: string, hasFixedFolder: boolean): string | undefined {
  const { value, label } = word;
  if (value === '' || /\p{Cc}/u.test(value)) return undefined;
  const path = resolve(folder, expandTilde(value));
  if (isAbsolute(value) || /^(~|\.\.?)(\/|$)/.test(value) || looksLikeData(value)) return path;
  const isOutput =
    FOLDER_LABEL.test(label) && KEEPS_DATA.test(label) && /^[\w.][\w./-]*$/.test(value);
  return hasFixedFolder && (statOf(path) || isOutput) ? path : undefined;
}

function grant(mention: LabelledWord, path: string): NamedPath[] {
  const { name, label, typed, value } = mention;
  const stats = statOf(path);
  const binding = hasPlaceholder(typed) ? typed : value;
  const as = (mode: NamedPath['mode']): NamedPath[] => [{ name, mode, binding, path }];
  const asNew = (missing: NamedPath['missing']): NamedPath[] => {
    const isLabelled = label !== '' || missing === 'file';
    return canCreate(path) ? [{ name, mode: 'writes', binding, path, missing, isLabelled }] : [];
  };
  if (stats?.isSocket()) {
    throw skip(`It uses the socket ${quote(path, 400)}, and the sandbox keeps sockets out.`);
  }
  if (stats?.isDirectory()) return as(mention.isCwd || SYSTEM.test(path) ? 'reads' : 'writes');
  if (looksLikeCode(path) && !stats) return [];
  if (!stats && isNewFolder(mention, path)) return asNew('folder');
  if (isLog(mention, path)) return stats ? as('writes') : asNew('file');
  if (!looksLikeData(path) && !KEEPS_DATA.test(label)) return stats ? as('reads') : [];

  // Data files are replaced by renaming and have journals beside them, which takes the folder.
  const parent = dirname(path);
  const ofParent = { name, mode: 'writes', binding: parentOf(binding), path: parent } as const;
  if (!isShared(parent)) {
    if (isFolder(parent)) return [ofParent];
    if (canCreate(parent)) return [{ ...ofParent, missing: 'folder', isLabelled: true }];
  }
  if (stats) return as('writes');
  if (isRoot(parent)) return [];
  const cause = `It keeps its data at ${quote(path, 400)}, which does not exist yet.`;
  throw skip(`${cause} Create that, or move it to a folder of its own, and run this again.`);
}

function isLog({ label }: LabelledWord, path: string): boolean {
  return /\.log$/i.test(path) || (LOG_LABEL.test(label) && !/\.(db|sqlite3?)$/i.test(path));
}

/** Whether a path that doesn't exist is meant as a folder. */
function isNewFolder({ label, value }: LabelledWord, path: string): boolean {
  if (FOLDER_LABEL.test(label) || value.endsWith('/')) return true;
  if (extname(path) !== '' || FILE_LABEL.test(label)) return false;
  if (LOG_LABEL.test(label)) return /logs$/i.test(path);
  return label === '' ? !basename(path).startsWith('.') : KEEPS_DATA.test(label);
}

/** A value such as `/api/v1` or `/home/page` is a part of a URL. */
function canCreate(path: string): boolean {
  const above = ancestors(path).find((it) => statOf(it)) ?? path;
  const isAboveHome = isWide(above) && !isWithin(expandTilde('~'), path);
  if (!isFolder(above) || isAboveHome || SYSTEM.test(above)) return false;
  try {
    accessSync(above, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** The last segment may be a placeholder that stands for several. */
function parentOf(binding: string): string {
  return /\}[^/]*$/.test(binding) ? `${binding}/..` : dirname(binding);
}
