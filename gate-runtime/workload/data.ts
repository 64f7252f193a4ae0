import { basename, dirname, join } from 'node:path';

import { ancestors, isFile, isFolder, isWithin, namesIn, statOf, textOf } from './disk.js';
import { isCrowded, looksLikeCode, looksLikeData, looksSecret } from './launchers/selection.js';
import type { Code } from './program.js';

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
  const [stems, folders] = [
    new Set(code.filter(looksLikeCode).map(stem)),
    new Set(code.map(dirname)),
  ];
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
  return neighbours(code)
    .filter((path) => !DISPOSABLE.test(basename(path)) && isStore(path))
    .filter(namesUsedBy(code))
    .filter((path) => !looksSecret(path));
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
function namesUsedBy({ root, files }: Code): (path: string) => boolean {
  let sources: string[] | undefined;
  return (path) => {
    sources ??= files.filter(looksLikeCode).map((file) => textOf(join(root, file)));
    const name = basename(path).replace(/[^\w]/g, '\\$&');
    const literal = new RegExp(`["'\`/]${name}["'\`/]`);
    return sources.some((text) => literal.test(text));
  };
}

function holdsCode(path: string, depth: number): boolean {
  if (NEVER_DATA.test(basename(path)) || looksLikeCode(path)) return true;
  const names = depth > 0 && isFolder(path) ? namesIn(path).slice(0, SEARCHED_ENTRIES) : [];
  return names.some((name) => holdsCode(join(path, name), depth - 1));
}
