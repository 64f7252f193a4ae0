import { dirname, sep } from 'node:path';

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
