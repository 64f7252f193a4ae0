import { lstatSync, readlinkSync, type Stats } from 'node:fs';
import { dirname, isAbsolute, join, parse, sep } from 'node:path';

const LINK_LIMIT = 40;

/** Whether `path` is `folder` or lies below it, by whole segments. */
export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder.endsWith(sep) ? folder : folder + sep);
}

export function isWithinAny(path: string, folders: readonly string[]): boolean {
  return folders.some((folder) => isWithin(path, folder));
}

/** The folders above a path, nearest first. */
export function ancestorsOf(path: string): string[] {
  const parent = dirname(path);
  return parent === path ? [] : [parent, ...ancestorsOf(parent)];
}

/** Of the entry itself, even if it is a link. Undefined if it is missing or out of reach. */
export function entryAt(path: string): Stats | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

/** Where an absolute path leads, whether or not that exists, and the links on the way. */
export function follow(path: string): { real: string; links: string[] } {
  const links: string[] = [];
  let real = parse(path).root;
  const ahead = path.slice(real.length).split(sep);
  for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    const next = join(real, name);
    if (links.length < LINK_LIMIT && entryAt(next)?.isSymbolicLink()) {
      links.push(next);
      const target = readlinkSync(next);
      const { root } = parse(target);
      if (isAbsolute(target)) real = root;
      ahead.unshift(...target.slice(root.length).split(sep));
    } else {
      real = next;
    }
  }
  return { real, links };
}
