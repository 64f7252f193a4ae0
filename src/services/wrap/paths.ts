import { basename, dirname, isAbsolute, resolve } from 'node:path';

import { isFolder, isWithin, statOf } from '../../../gate-runtime/workload/disk.js';
import { isCrowded, looksLikeCode } from '../../../gate-runtime/workload/launchers/selection.js';
import { looksLikeData } from '../../../gate-runtime/workload/launchers/selection.js';
import type { Home } from '../../core/base/home.js';
import { quote } from '../../core/base/text.js';
import { hasPlaceholder } from './placeholders.js';
import { expandTilde, type Server, skip, type Word } from './server.js';

/** What may come before a path in one word: `--db=`, `sqlite:///` or `file://`. */
const LEAD = /^(?:--?[\w-]+=)?(?:sqlite[\w+]*:\/\/\/|file:\/\/)?/;
const NOT_A_PLACE = /^(PATH|HOME|SHELL|PWD|TMPDIR|ACLE_.*|(PYTHON|NODE_|LD_LIBRARY_)PATH)$/;
/** The name of a variable or flag whose file the server keeps its own data in. */
const KEEPS_DATA =
  /(^|[-_])(memory|db|database|data|store|storage|state|log|cache|out(put)?)([-_]|$)/i;
const INTERPRETER = /^(node(js)?|python[\d.]*)$/;
const SYSTEM = /^\/(usr|bin|sbin|lib\w*|etc)(\/|$)/;

/** A path that an entry names, and so means the server to use. */
export interface NamedPath {
  /** The manifest's variable for it. */
  readonly name: string;
  readonly mode: 'reads' | 'writes';
  /** The variable's value at launch. A placeholder stays one. */
  readonly binding: string;
  readonly path: string;
}

interface Mention extends Word {
  readonly name: string;
  /** The flag or variable that introduces it. */
  readonly label: string;
}

/**
 * Folders are writable. A file is read-only, unless it is where the server keeps its data.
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
    const before = earlier.find(
      ({ name, binding }) =>
        name === mention.name &&
        !isAbsolute(binding) &&
        [mention.typed, parentOf(mention.typed)].includes(binding),
    );
    if (before === undefined) return grant(mention, path);
    return { ...before, path: before.binding === mention.typed ? path : dirname(path) };
  });
  if (cwd && !isCrowded(folder)) {
    found.push({ name: 'cwd', mode: 'reads', binding: '.', path: folder });
  }
  return found.filter(
    (it, index) =>
      found.findIndex(({ path, mode }) => path === it.path && mode === it.mode) === index,
  );
}

function mentionsOf({ command, env }: Server): Mention[] {
  const [program, ...args] = command;
  const runsScript = INTERPRETER.test(basename(program?.value ?? ''));
  const script = runsScript ? args.findIndex(({ value }) => !value.startsWith('-')) : -1;
  const ofArgs = args.flatMap((word, index): Mention[] => {
    const label = /^--?[\w-]+/.exec(word.value)?.[0] ?? args[index - 1]?.value ?? '';
    const mention = { ...word, name: `arg${index + 1}`, label: /^-/.test(label) ? label : '' };
    return index === script ? [] : [mention];
  });
  const ofEnv = [...env]
    .filter(([name]) => /^[A-Za-z_]\w*$/.test(name) && !NOT_A_PLACE.test(name))
    .map(([name, word]) => ({ ...word, name, label: name }));
  return [...ofArgs, ...ofEnv].map((it) => ({
    ...it,
    typed: it.typed.replace(LEAD, ''),
    value: it.value.replace(LEAD, ''),
  }));
}

/** A bare word counts only where the folder is fixed, and only if it names something there. */
function pathOf({ value }: Word, folder: string, hasFixedFolder: boolean): string | undefined {
  if (value === '' || /\p{Cc}/u.test(value)) return undefined;
  const path = resolve(folder, expandTilde(value));
  if (isAbsolute(value) || /^(~|\.\.?)(\/|$)/.test(value) || looksLikeData(value)) return path;
  return hasFixedFolder && statOf(path) ? path : undefined;
}

function grant(mention: Mention, path: string): NamedPath[] {
  const { name, label, typed, value } = mention;
  const stats = statOf(path);
  const binding = hasPlaceholder(typed) ? typed : value;
  const as = (mode: NamedPath['mode']): NamedPath[] => [{ name, mode, binding, path }];
  if (stats?.isSocket()) {
    throw skip(`It uses the socket ${quote(path, 400)}, and the sandbox keeps sockets out.`);
  }
  if (stats?.isDirectory()) return as(SYSTEM.test(path) ? 'reads' : 'writes');
  if (looksLikeCode(path) && !stats) return [];
  if (!looksLikeData(path) && !KEEPS_DATA.test(label)) return stats ? as('reads') : [];

  // Data files are replaced by renaming and have journals beside them, which takes the folder.
  const parent = dirname(path);
  if (isFolder(parent) && !isCrowded(parent)) {
    return [{ name, mode: 'writes', binding: parentOf(binding), path: parent }];
  }
  if (stats) return as('writes');
  if (parent === dirname(parent)) return [];
  const cause = `It keeps its data at ${quote(path, 400)}, which does not exist yet.`;
  throw skip(`${cause} Create that, or move it to a folder of its own, and run this again.`);
}

/** The last segment may be a placeholder that stands for several. */
function parentOf(binding: string): string {
  return /\}[^/]*$/.test(binding) ? `${binding}/..` : dirname(binding);
}
