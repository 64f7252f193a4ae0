import { lstatSync, readdirSync, readlinkSync } from 'node:fs';
import { dirname, isAbsolute, join, parse, sep } from 'node:path';
import { systemCode } from '../errors/errors.js';

/** An empty path, or one with a backslash or an empty, `.` or `..` segment. */
const UNTIDY = /^$|\\|\/\/|(^|\/)\.\.?(\/|$)/;

/**
 * Whether a path is the folder or lies below it, by whole segments of the text. `..` may move about
 * inside the folder, but never leave it, since a link outside could bend the way back.
 */
export function isWithin(folder: string, path: string): boolean {
  if (!UNTIDY.test(folder) && !UNTIDY.test(path)) {
    return `${path}/`.startsWith(folder.endsWith('/') ? folder : `${folder}/`);
  }
  if (folder.startsWith('/') !== path.startsWith('/')) return false;
  const [root, segments] = [segmentsOf(folder), segmentsOf(path)];
  if (!root.every((segment, index) => segment === segments[index])) return false;
  let depth = 0;
  return segments.slice(root.length).every((segment) => (depth += segment === '..' ? -1 : 1) >= 0);
}

export function isWithinAny(folders: readonly string[], path: string): boolean {
  return folders.some((folder) => isWithin(folder, path));
}

export function segmentsOf(path: string): string[] {
  const segments = path.replaceAll(sep, '/').split('/');
  return segments.filter((segment) => segment !== '' && segment !== '.');
}

/** The folder itself, then each one above it. */
export function ancestors(folder: string): string[] {
  return [folder, ...ancestorsOf(folder)];
}

/** The folders above a path, nearest first. */
export function ancestorsOf(path: string): string[] {
  return path === dirname(path) ? [] : ancestors(dirname(path));
}

const LINK_LIMIT = 40;

export interface Followed {
  readonly real: string;
  readonly links: string[];
  /** False if a step could not be read, or if another process may be led elsewhere. */
  readonly isCertain: boolean;
}

/** Where an absolute path leads, whether or not that exists, and the links on the way. */
export function follow(path: string): Followed {
  return walk(path, (_, name) => [name]);
}

/** The same for a program that takes a missing name to mean another Unicode spelling of it. */
export function followAnySpelling(path: string): Followed {
  return walk(path, (folder, name) => {
    try {
      if (lstatSync(join(folder, name), { throwIfNoEntry: false })) return [name];
      return readdirSync(folder).filter((it) => it.normalize() === name.normalize());
    } catch {
      return [name];
    }
  });
}

function walk(path: string, spellings: (folder: string, name: string) => string[]): Followed {
  const links: string[] = [];
  let isCertain = true;
  const targetOf = (link: string): string | undefined => {
    try {
      if (!lstatSync(link, { throwIfNoEntry: false })?.isSymbolicLink()) return undefined;
      const target = readlinkSync(link);
      // A target that is not UTF-8 can't be looked up, and /proc differs for each process.
      if (target.includes('\ufffd') || link.startsWith('/proc/')) isCertain = false;
      if (links.length < LINK_LIMIT) return target;
      isCertain = false;
    } catch (error) {
      if (systemCode(error) !== 'ENOTDIR') isCertain = false;
    }
    return undefined;
  };
  let real = parse(path).root;
  const ahead = path.slice(real.length).split(sep);
  for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    const [spelled = name, ...others] = spellings(real, name);
    if (others.length > 0) isCertain = false;
    const next = join(real, spelled);
    const target = targetOf(next);
    if (target === undefined) {
      real = next;
    } else {
      links.push(next);
      const { root } = parse(target);
      if (isAbsolute(target)) real = root;
      ahead.unshift(...target.slice(root.length).split(sep));
    }
  }
  return { real, links, isCertain };
}
