import { homedir } from 'node:os';
import { basename, delimiter, dirname, isAbsolute, join, relative, resolve } from 'node:path';

import { userConfigs } from '../../../gate-runtime/sandbox/client-configs.js';
import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';
import { entryAt } from '../../../gate-runtime/sandbox/paths.js';
import {
  entriesIn,
  filesIn,
  ownEntryOf,
  type PrivateHome,
  storedAt,
} from '../../../gate-runtime/sandbox/private-home.js';
import { namesLockedFile } from '../../../gate-runtime/sandbox/runs-later.js';
import {
  isOptionalSetting,
  systemFiles,
  systemPaths,
} from '../../../gate-runtime/sandbox/system.js';
import { orUndefined } from '../../core/errors/errors.js';
import { distinct, type Need } from '../../core/errors/need.js';
import { isFile, isFolder, namesIn, statOf, textOf } from '../../core/platform/disk.js';
import { PACKAGE_ROOT } from '../../core/platform/package.js';
import { ancestors, follow, isWithin, isWithinAny } from '../../core/platform/paths.js';
import type { Home } from '../../core/storage/home.js';
import { isLiteral } from '../learn/paths.js';
import { expandTilde } from './server.js';
import { holdsManyPrograms, SYSTEM } from './wide-folders.js';

/** Shells, libraries and browsers look for these unasked, and do without them. */
const UNASKED = new RegExp(
  [
    String.raw`^/(proc|sys|dev|run|var/(run|cache|lib/dbus)|tmp/\.[\w-]+|acle|\.dockerenv)(/|$)`,
    String.raw`^/etc/(machine-id|shells|profile|hostname|inputrc|xdg|X11|gtk|pulse|udev|opt|ld\.so|nsswitch|lsb-release|.*-release$|debian_version|ssl|pki|timezone|default|selinux|login\.defs|terminfo|drirc|vulkan|glvnd|apt|mailcap|npmrc|dpkg)`,
    String.raw`/\.(bashrc|bash_\w+|profile|z(sh\w+|profile|login)|inputrc|Xauthority|terminfo|fonts|fontconfig|icons|themes|dbus|pki|drirc|mime\.types|node_modules|node_libraries)(/|$)`,
    String.raw`/\.(config|cache|local/share)/(fontconfig|fonts|icons|themes|mime|dconf|pulse|gtk-[\d.]+|glib-[\d.]+|pki|vulkan|mesa\w+|user-dirs\.\w+|mimeapps\.list|applications|chromium|google-chrome[\w-]*)(/|$)`,
    String.raw`/\.local/lib(/|$)|/openssl\.cnf$|/__pycache__(/|$)`,
  ].join('|'),
);
const CREDENTIALS =
  /\/\.(ssh|gnupg|aws|azure|kube|docker|netrc|npmrc|pypirc|pgpass|my\.cnf|git-credentials|mcp-auth|password-store|mozilla|claude(\.json)?|codex|env(\.[\w.]+)?|config\/(gh|gcloud|op|rclone|Claude))(\/|$)|credential|secret|token|password|keyring|kubeconfig|\.(pem|key|p12|pfx|kdbx)$|\/id_(rsa|ecdsa|ed25519)/i;
/** In the home, besides what the write guard knows: programs, and settings that start them. */
const RUNS_LATER = [
  ...['bin', '.local/bin', '.local/lib', '.local/share/applications', '.local/share/systemd'],
  ...['.claude', '.vim', '.vimrc', '.config/nvim', '.emacs', '.emacs.d', '.tmux.conf', '.xprofile'],
  ...['.oh-my-zsh', '.nvm', '.pyenv', '.npm', '.cargo', '.rustup', '.local/share/uv', '.cache/uv'],
];
const MAX = { accesses: 300, words: 200, searchedBytes: 256 * 1024, siblings: 2 };

/** Where a server stands. Its granted paths are real ones. */
export interface Surroundings {
  readonly home: Home;
  readonly cwd: string;
  readonly privateHome?: PrivateHome;
  readonly reads: readonly string[];
  readonly writes: readonly string[];
}

export function holdsCredentials(path: string): boolean {
  return [path, follow(path).real].some((it) => CREDENTIALS.test(it));
}

/** Why acle never offers this path, if it doesn't. It completes "which …". */
export function whyWithheld({ flag, value }: Need, { root }: Home): string | undefined {
  const [{ real }, account] = [follow(value), follow(homedir()).real];
  if (holdsManyPrograms(real)) return 'holds too much else';
  if ([root, `${root}-data`].some((it) => isWithin(it, real) || isWithin(real, it))) {
    return "is acle's own";
  }
  if (!isLiteral(value) || !(statOf(real) === undefined || isFile(real) || isFolder(real))) {
    return 'is no plain file or folder';
  }
  if (flag === '--read') return undefined;
  const programs = [
    ...RUNS_LATER.map((name) => join(account, name)),
    ...(process.env['PATH'] ?? '').split(delimiter).filter((it) => isAbsolute(it)),
    ...userConfigs().map(({ path }) => (dirname(path) === homedir() ? path : dirname(path))),
    ...[join(PACKAGE_ROOT, 'bin'), join(PACKAGE_ROOT, 'dist'), process.execPath],
  ].map((it) => follow(it).real);
  const own = ownEntryOf(real, account);
  const holdsOne = own?.startsWith(`${account}/.`) && programs.some((it) => isWithin(real, it));
  const runs = SYSTEM.test(real) || isWithinAny(programs, real) || holdsOne;
  return runs || [value, real].some(namesLockedFile) ? 'other programs run or obey' : undefined;
}

/**
 * The narrowest paths that would have let these accesses through. Some may have to be withheld.
 * @param named the paths in the call's arguments. A read in such a folder asks for that folder:
 *   git, shown only the files that it opened, reports the rest as deleted.
 */
export function pathNeeds(
  denied: readonly Pick<FileAccess, 'path' | 'mode'>[],
  named: readonly string[],
  around: Surroundings,
  hasFailed: boolean,
): Need[] {
  const { writes } = around;
  const relevant = denied
    .filter((it) => named.includes(it.path) || !isOptional(it, around, hasFailed))
    .filter(({ path }) => named.includes(path) || !(UNASKED.test(path) || isOptionalSetting(path)))
    .slice(0, MAX.accesses)
    // The server may have made that link, and no grant leads out through such a one.
    .map(({ path, mode }) => {
      const { real, links } = follow(path);
      return { mode, path: links.some((it) => isWithinAny(writes, it)) ? real : path };
    })
    .filter(({ path }) => !isWithinAny(writes, follow(path).real));
  const needs = relevant.flatMap(({ path, mode }): Need[] => {
    const isPassedThrough = relevant.some(
      (it) => it.path !== path && isWithin(path, it.path) && (mode === 'read' || it.mode === mode),
    );
    if (mode === 'write') {
      const value = toWrite(path);
      // The sandbox has a /tmp and a home of its own, which take any new file.
      return isPassedThrough || value === '/tmp' || value === homedir()
        ? []
        : [{ flag: '--write', value }];
    }
    return toRead(path, named, isPassedThrough).map((value) => ({ flag: '--read', value }));
  });
  return outermost(needs.map((need) => withSiblings(need, needs)));
}

/** Programs take a lock or fill a cache when they can. But a cache may also hold a browser. */
function isOptional(
  { path, mode }: Pick<FileAccess, 'path' | 'mode'>,
  { reads, privateHome }: Surroundings,
  hasFailed: boolean,
): boolean {
  const cache = join(homedir(), '.cache');
  if (!isWithin(cache, path)) return !hasFailed && mode === 'write' && path.endsWith('.lock');
  if (!hasFailed) return true;
  if (mode === 'write') return !isWithinAny(reads, path);
  // The server has made its own by now, which a read-only grant would cover.
  const part = join(cache, ...relative(cache, path).split('/').slice(0, 2));
  return privateHome !== undefined && storedAt(privateHome, part) !== undefined;
}

function toRead(path: string, named: readonly string[], isPassedThrough: boolean): string[] {
  const [holder] = named
    .filter((it) => isWithin(it, path) && !holdsManyPrograms(it))
    .sort((a, b) => b.length - a.length);
  if (holder !== undefined) return [holder];
  // Resolving a path stops at the first folder that is missing, short of the one that is meant.
  const beyond = isFolder(path) ? named.filter((it) => isWithin(path, it) && statOf(it)) : [];
  if (beyond.length > 0 || isPassedThrough) return beyond;
  // An installed program, such as a browser, needs the files around it.
  const installed = /^(\/opt\/[^/]+|.*\/\.cache\/[^/]+)\//.exec(path)?.[1];
  return [installed ?? ancestors(path).find((it) => basename(it) === '.git') ?? path];
}

function toWrite(path: string): string {
  const present = ancestors(path).filter((it) => statOf(it));
  // git changes several files in one step. Given one of them, it would do half of that step.
  return present.find((it) => basename(it) === '.git') ?? present[0] ?? path;
}

/** The need for a file that a call left in its private home. It may be yet to be made. */
export function needToSave(path: string, { at }: PrivateHome): Need {
  const folder = toWrite(path);
  const top = join(at, relative(at, path).split('/')[0] ?? '');
  return { flag: '--write', value: follow(folder).real === at ? top : folder };
}

/** Several files of one folder would otherwise be a question each. */
function withSiblings(need: Need, all: readonly Need[]): Need {
  const folder = dirname(need.value);
  const siblings = all.filter(({ flag, value }) => flag === need.flag && dirname(value) === folder);
  const isMany = distinct(siblings).length > MAX.siblings && !holdsManyPrograms(folder);
  return isMany ? { ...need, value: folder } : need;
}

/** A path that is too wide to be offered hides no other. */
export function outermost(needs: readonly Need[]): Need[] {
  const covers = (outer: Need, inner: Need): boolean =>
    outer !== inner &&
    [outer, inner].every(isPath) &&
    isWithin(outer.value, inner.value) &&
    !holdsManyPrograms(outer.value) &&
    (outer.flag === '--write' || inner.flag === '--read');
  const all = distinct(needs);
  return all.filter((need) => !all.some((it) => covers(it, need)));
}

export function isPath({ flag }: Need): boolean {
  return flag === '--read' || flag === '--write';
}

/** Where the server has begun afresh in its private home, although the real one holds its data. */
export function hiddenData(privateHome: PrivateHome, around: Surroundings): Need[] {
  const granted = [...around.reads, ...around.writes];
  const hasContent = (path: string): boolean =>
    Boolean(entryAt(storedAt(privateHome, path) ?? '')?.size);
  return entriesIn(privateHome)
    .filter((path) => (isFolder(path) ? namesIn(path).length : statOf(path)?.size))
    .filter((path) => !isWithin(join(privateHome.at, '.cache'), path) && !UNASKED.test(path))
    .filter((path) => !isWithinAny(granted, follow(path).real))
    .flatMap((path) => {
      const files = [...filesIn(privateHome, [path]).keys()].filter(hasContent);
      if (relative(privateHome.at, path).startsWith('.')) return files.length > 0 ? [path] : [];
      // A folder such as Documents is the user's, and only a part of it can be the server's.
      return [...new Set(files.map(toWrite))].filter((it) => it !== path || isFile(it));
    })
    .filter((path) => !isWithinAny(granted, follow(path).real))
    .map((value): Need => ({ flag: '--write', value }))
    .filter((need) => whyWithheld(need, around.home) === undefined);
}

/** The path that a whole text is, if it is spelled as one. */
export function pathIn(text: string, cwd: string): string | undefined {
  if (text.length > 4096 || /\p{Cc}/u.test(text)) return undefined;
  const url = /^file:\/\/(\/.*)/.exec(text)?.[1];
  const plain = expandTilde(url === undefined ? text : (orUndefined(() => decodeURI(url)) ?? url));
  if (/\p{Cc}/u.test(plain)) return undefined;
  if (isAbsolute(plain)) return resolve(plain);
  const isSpelledOut = /^\.\.?(\/|$)/.test(plain);
  const mayBeFile = /^[^\s:]*[^\s:/]\.\w{1,8}$|^[\w.-]+\/[^\s:]*$/.test(plain);
  return isSpelledOut || (mayBeFile && statOf(resolve(cwd, plain)))
    ? resolve(cwd, plain)
    : undefined;
}

/** The paths that these texts are, or that words in them are. */
export function pathsIn(texts: readonly string[], cwd: string): string[] {
  const words = texts.flatMap((text) => [
    text,
    ...[...text.slice(0, MAX.searchedBytes).matchAll(/"([^"\n]+)"|'([^'\n]+)'/g)].map(
      (it) => it[1] ?? it[2] ?? '',
    ),
    ...text.slice(0, MAX.searchedBytes).split(/[\s"'`<>()[\],;=]+|[.:](?=\s|$)/),
  ]);
  const likely = [...new Set(words)].filter((it) => /[./]/.test(it)).slice(0, MAX.words);
  return [...new Set(likely.flatMap((word) => pathIn(word, cwd) ?? []))];
}

/**
 * Without strace, what a failure was probably refused: the paths that it and the call name, and
 * those that are named inside a file that the server was granted.
 */
export function guessDenied(
  failure: string,
  named: readonly string[],
  { cwd, reads, writes }: Surroundings,
): Pick<FileAccess, 'path' | 'mode'>[] {
  const inFiles = [...reads, ...writes]
    .filter((path) => isFile(path) && (statOf(path)?.size ?? 0) <= MAX.searchedBytes)
    .flatMap((path) => pathsIn([textOf(path)], dirname(path)));
  const said = pathsIn([failure], cwd);
  const shown = [...systemPaths(), ...systemFiles().map(([path]) => path)];
  const isWrite = /read-only|EROFS/i.test(failure);
  return [...new Set([...said, ...named, ...inFiles])]
    .filter((path) => !isWithinAny(shown, path) && !holdsManyPrograms(path))
    .flatMap((path): Pick<FileAccess, 'path' | 'mode'>[] => {
      const isNew = statOf(path) === undefined;
      const isMeant = said.includes(path) && (isWrite || (isNew && isFolder(dirname(path))));
      if (isMeant) return [{ path, mode: 'write' }];
      return isNew || isWithinAny(reads, follow(path).real) ? [] : [{ path, mode: 'read' }];
    });
}
