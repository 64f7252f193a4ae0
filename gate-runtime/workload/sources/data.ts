import { basename, dirname, join } from 'node:path';

import { isFile, isFolder, namesIn, statOf, textOf } from '../../../src/core/platform/disk.js';
import { ancestors, isWithin } from '../../../src/core/platform/paths.js';
import type { Code } from './program.js';
import { isCrowded, looksLikeCode, looksLikeData, looksSecret } from './selection.js';

const NEVER_DATA = /^(node_modules|__pycache__|\.git|.*\.(dist|egg)-info)$/;
const SEARCHED_DEPTH = 3;
const SEARCHED_ENTRIES = 200;
/** Files in which a program commonly keeps records, besides those that only ever hold data. */
const RECORDS = /\.(json|ya?ml|csv|tsv|txt|xml|pkl|pickle|dat|duckdb)$/i;
const RECORD_FOLDER =
  /^\.?(data|db|database|memor(y|ies)|notes|state|stor(e|age))$|[-_](data|db)$/i;
/** A server works the same without these. */
const DISPOSABLE =
  /\.(log|pid|bak|tmp)$|^(package-lock\.json|requirements\.txt|[jt]sconfig\.json)$/i;

/** Gives a test of whether a path can lie among these files of code, and not be loaded as code. */
export function isDataIn(code: readonly string[]): (path: string) => boolean {
  // `require('./a')` tries `a` before `a.js`, and `a.json` before `a/index.js`.
  const stem = (path: string): string => path.replace(/\.\w+$/, '');
  const stems = new Set(code.filter(looksLikeCode).map(stem));
  const folders = new Set(code.map(dirname));
  const hidesCode = (path: string): boolean =>
    isFile(path) && (stems.has(path) || (path.endsWith('.json') && folders.has(stem(path))));
  return (path) => !hidesCode(path) && !holdsCode(path, SEARCHED_DEPTH);
}

/** What lies beside a server's files and is not code. In a crowded folder, the code must name it. */
export function dataBeside(code: Code): string[] {
  const isData = isDataIn(code.files.map((file) => join(code.root, file)));
  const isNamed = namesUsedBy(code);
  return neighbours(code)
    .filter((path) => !isCrowded(dirname(path)) || looksLikeData(path) || isNamed(path))
    .filter(isData);
}

/** Where a server most likely keeps its records beside its code, going by the names that it uses. */
export function storesBeside(code: Code): string[] {
  const isStore = (path: string): boolean =>
    isFolder(path)
      ? RECORD_FOLDER.test(basename(path)) && !holdsCode(path, SEARCHED_DEPTH)
      : (looksLikeData(path) || RECORDS.test(path)) && !looksLikeCode(path);
  const isCandidate = (path: string): boolean => !DISPOSABLE.test(basename(path)) && isStore(path);
  // A draft takes a file such as notes.json for code, unless it is declared.
  const pinned = code.files.filter((it) => RECORDS.test(it)).map((it) => join(code.root, it));
  const [isNamed, isWritten] = [namesUsedBy(code), namesUsedBy(code, writes)];
  return [
    ...neighbours(code).filter((path) => isCandidate(path) && isNamed(path)),
    ...pinned.filter((path) => isCandidate(path) && isWritten(path)),
  ].filter((path) => !looksSecret(path));
}

/** Whether source code writes to a path with this literal in it, directly or through a variable. */
function writes(source: string, literal: RegExp): boolean {
  const statements = source.split(/;|\n/).filter((it) => it.length < 400 && literal.test(it));
  const variables = statements.flatMap((it) => /(\w+)\s*(?::[\w ]+)?=[^=>]/.exec(it)?.[1] ?? []);
  const path = `(${[literal.source, ...variables.map((it) => `\\b${it}\\b`)].join('|')})`;
  const ways = [
    `(writeFile|appendFile|writeJson|createWriteStream)(Sync)?\\(([^,;\\n]{0,80}\\([^);\\n]{0,120}|[\\w.'"]{0,40}?)${path}`,
    `\\b(rename|renameSync|os\\.replace)\\([^;\\n]{1,120},\\s*[\\w.]{0,40}?${path}`,
    `\\bopen(Sync)?\\([^;\\n]{0,120}${path}\\)*,\\s*(mode=)?["'](w|a|r\\+)`,
    `${path}\\)?\\.(write_text|write_bytes|open\\(["'][wa])`,
  ];
  return statements.length > 0 && new RegExp(ways.join('|')).test(source);
}

/** The entries of the code's folders that are neither its files nor hold any. */
function neighbours({ root, files }: Code): string[] {
  const paths = new Set(files.map((file) => join(root, file)));
  const parents = [...new Set([...paths].map(dirname))];
  const folders = new Set(parents.flatMap(ancestors).filter((it) => isWithin(root, it)));
  return [...folders]
    .flatMap((folder) => namesIn(folder).map((name) => join(folder, name)))
    .filter((path) => !paths.has(path) && !folders.has(path) && statOf(path));
}

/** Gives a test of whether a path's name is in a string of the code, which is read at first use. */
function namesUsedBy(
  { root, files }: Code,
  uses = (source: string, literal: RegExp): boolean => literal.test(source),
): (path: string) => boolean {
  let sources: string[] | undefined;
  return (path) => {
    sources ??= files.filter(looksLikeCode).map((file) => textOf(join(root, file)));
    const name = basename(path).replace(/[^\w]/g, '\\$&');
    const literal = new RegExp(`["'\`/]${name}["'\`/]`);
    return sources.some((text) => text.includes(basename(path)) && uses(text, literal));
  };
}

function holdsCode(path: string, depth: number): boolean {
  if (NEVER_DATA.test(basename(path)) || looksLikeCode(path)) return true;
  const names = depth > 0 && isFolder(path) ? namesIn(path).slice(0, SEARCHED_ENTRIES) : [];
  return names.some((name) => holdsCode(join(path, name), depth - 1));
}
