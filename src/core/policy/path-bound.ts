import { posix } from 'node:path';

import { follow, followAnySpelling, isWithin, segmentsOf } from '../platform/paths.js';
import { quote } from '../text/text.js';
import { type Breach, doubtful, outside } from './boundary.js';

const MAX_LENGTH = 4096;
/** How the kernel follows a path, and how some servers do. */
const RESOLVERS = [follow, followAnySpelling];

/** Spellings that some servers decode, expand or trim into another path than the one checked. */
const AMBIGUITIES: readonly (readonly [RegExp, string])[] = [
  [/^$/, 'is empty'],
  [/\p{Cc}/u, 'holds a control character'],
  [/\\/, 'holds a backslash'],
  [/%(25)*(2e|2f|5c|00)/i, 'holds an encoded dot, slash or NUL'],
  [/^(\.\/+)*[~$\s"']/, 'starts with a character that servers expand or strip'],
  [/^[^/]*:/, 'starts with a drive or a scheme'],
];

/** What makes a path unreadable whatever the folder, if anything does. */
export function pathAmbiguity(path: string): string | undefined {
  if (path.length > MAX_LENGTH) return `is longer than ${MAX_LENGTH} characters`;
  const found = AMBIGUITIES.find(([spelling]) => spelling.test(path));
  if (found) return found[1];
  const disguised = segmentsOf(path).some(
    (segment) => segment !== '..' && /(^|[/\\])[\s"']*\.\.[\s"']*($|[/\\;])/.test(fold(segment)),
  );
  return disguised ? 'holds a segment that could be read as ".."' : undefined;
}

/** What a gate knows of the files of a server that it launched. */
export interface ServerFolders {
  /** The folders from which the server might resolve a relative path. */
  readonly bases: readonly string[];
  readonly writes: readonly string[];
}

/**
 * Compares whole segments of the text, which any machine can do. A path that passes must also pass
 * {@link linkBreach} at the gate.
 */
export function pathBreach(folders: readonly string[], path: string): Breach | undefined {
  const wanted = (): string => `under ${folders.map((folder) => quote(folder)).join(' or ')}`;
  const ambiguity = pathAmbiguity(path);
  if (ambiguity !== undefined) return doubtful(`${ambiguity}, so it may not be ${wanted()}`);
  // Once folded, `．` is a dot and no folder, so a `..` after it climbs one step further.
  const holds = (folder: string): boolean =>
    isWithin(folder, path) && (!path.includes('..') || isWithin(fold(folder), fold(path)));
  if (folders.some(holds)) return undefined;
  if (folders.some((folder) => folder.startsWith('/') !== path.startsWith('/'))) {
    return doubtful(
      `is not ${path.startsWith('/') ? 'a relative' : 'an absolute'} path ${wanted()}`,
    );
  }
  const mayReach =
    segmentsOf(path).includes('..') ||
    folders.some((folder) => isWithin(fold(folder), fold(path).trimEnd())) ||
    folders.some((folder) => mayLeadInto(folder, path));
  return (mayReach ? doubtful : outside)(`is not ${wanted()}`);
}

/** Whether a path that is under one of the folders as text leaves them through a link on this disk. */
export function linkBreach(
  folders: readonly string[],
  path: string,
  { bases, writes }: ServerFolders,
): Breach | undefined {
  if (process.platform === 'win32') return undefined;
  const isWritable = (link: string): boolean =>
    writes.some((folder) => isWithin(follow(folder).real, link));
  const wanted = folders.map((folder) => quote(folder)).join(' or ');
  const starts = path.startsWith('/') ? ['/'] : bases;
  for (const [base, resolve] of starts.flatMap((it) =>
    RESOLVERS.map((how) => [it, how] as const),
  )) {
    const roots = folders.map((folder) => resolve(posix.resolve(base, folder)));
    // Whoever can replace a link on the way to the folder could point it at someone else's.
    const fixed = roots.filter(({ links }) => !links.some(isWritable));
    // The kernel takes `..` after it has followed a link, and many servers take it before.
    const readings = [`${base}/${path}`, posix.resolve(base, path), `${base}/${path.trimEnd()}`];
    for (const { real, isCertain } of [...new Set(readings)].map(resolve)) {
      if (!isCertain)
        return doubtful(`can't be followed to its end, so it may not be under ${wanted}`);
      if (fixed.some((root) => isWithin(root.real, real))) continue;
      return outside(
        roots.some((root) => isWithin(root.real, real))
          ? `is under ${wanted} only through a link that the server can change`
          : `leads out of ${wanted} through a symbolic link`,
      );
    }
  }
  return undefined;
}

/** So that a rule for the paths in a folder also applies to one that gets there through a link. */
function mayLeadInto(folder: string, path: string): boolean {
  if (!path.startsWith('/') || process.platform === 'win32') return false;
  return RESOLVERS.some((resolve) => {
    const { real, links, isCertain } = resolve(path);
    return (links.length > 0 && !isCertain) || isWithin(resolve(folder).real, real);
  });
}

/** As a file system that ignores case and Unicode form would see it. */
function fold(text: string): string {
  return text.normalize('NFKC').toLowerCase();
}
