import { basename, delimiter, dirname, join, resolve } from 'node:path';

import {
  commonFolder,
  filesUnder,
  isFile,
  isFolder,
  namesIn,
  realPath,
  relativePath,
} from '../../../../src/core/platform/disk.js';
import { type Code, PACKAGE, type Program, type WorkloadOptions } from '../../sources/program.js';
import { isCrowded, isPrivate, selectCode } from '../../sources/selection.js';
import { unsupported } from '../executable.js';
import { nodeFiles } from '../node/files.js';
import { nodeNeeds } from '../node/program.js';

/** Where Java's build tools put what a jar's manifest names. */
const JAVA_LIBRARIES = ['lib', 'libs', 'dependency', 'app', 'quarkus'];
const CLASS_PATH = /^(-cp|-classpath|--class-path|-p|--module-path|-jar)$/;
const JAVA_VALUED = /^--(add-(opens|exports|modules|reads)|enable-native-access)$/;

/** A command line, with the places in it that name code. */
interface Line {
  /** By the index of a word: the files, folders and `FOLDER/*` that it lists. */
  readonly code: ReadonlyMap<number, readonly string[]>;
  /** All the files that those stand for. The first is the entry. */
  readonly files: readonly string[];
}

/** `java`, `dotnet`, `bun` and `deno`. The code that the command names runs from its copy. */
export function otherProgram(
  runtime: string,
  words: readonly string[],
  { cwd, log }: WorkloadOptions,
): Program {
  const name = basename(runtime);
  const isScript = name === 'bun' || name === 'deno';
  const line = name === 'java' ? javaLine(words, cwd) : fileLine(words, cwd, isScript);
  const [entry] = line.files;
  if (entry === undefined) {
    const file = isScript ? 'run FILE' : name === 'java' ? '-jar FILE.jar' : 'FILE.dll';
    throw unsupported(`what ${name} would run`, `Build the server, and use "${name} ${file}".`);
  }
  const folder = isScript ? undefined : installationOf(runtime);
  const argv = ({ root }: Code, copy: string): string[] =>
    words.map((word, index) => {
      const paths = line.code.get(index);
      const copied = paths?.map((path) => join(copy, PACKAGE, relativePath(root, path)));
      return copied?.join(delimiter) ?? word;
    });
  return {
    entry,
    draft: async (leaveOut) => {
      log.warn(`Not pinned: the libraries of ${name} itself, and packages that it downloads.`);
      const all = isScript ? await nodeFiles(entry, [], leaveOut, log) : line.files;
      const files = selectCode(all, entry, leaveOut, log);
      const root = commonFolder(dirname(entry), [...files, ...[...line.code.values()].flat()]);
      return { files: files.map((file) => relativePath(root, file)), about: {} };
    },
    runtime: async (code) => ({
      ...(isScript ? await nodeNeeds(code, [entry], []) : { dependencies: [] }),
      interpreter: { name, version: '(no version)', path: runtime, folder },
      argv: (copy) => [runtime, ...argv(code, copy)],
    }),
  };
}

/** Each has a file by which its own folder is known. */
function installationOf(runtime: string): string | undefined {
  const [own, above] = [dirname(runtime), resolve(runtime, '../..')];
  if (isFolder(join(own, 'host', 'fxr'))) return own;
  return isFile(join(above, 'release')) ? above : undefined;
}

function javaLine(words: readonly string[], cwd: string): Line {
  const code = new Map<number, string[]>();
  for (let at = 0; words[at]?.startsWith('-'); at += 1) {
    const flag = words[at] ?? '';
    if (JAVA_VALUED.test(flag) || CLASS_PATH.test(flag)) at += 1;
    if (CLASS_PATH.test(flag)) code.set(at, (words[at] ?? '').split(delimiter).map(realIn(cwd)));
    if (flag === '-jar') break;
  }
  const filesAt = (path: string): string[] => {
    if (basename(path) === '*') return jarsIn(dirname(path));
    if (isFolder(path)) return isCrowded(path) ? [] : everythingIn(path);
    if (!isFile(path) || isCrowded(dirname(path))) return [path].filter(isFile);
    return [path, ...JAVA_LIBRARIES.flatMap((name) => everythingIn(join(dirname(path), name)))];
  };
  return { code, files: [...code.values()].flat().flatMap(filesAt) };
}

/** `dotnet [exec] FILE.dll` takes its whole folder. `bun [run] FILE` is followed as Node's is. */
function fileLine(words: readonly string[], cwd: string, isScript: boolean): Line {
  const at = words.findIndex((word) => !/^(-|(run|exec)$)/.test(word));
  const file = realIn(cwd)(words[at] ?? '');
  const ending = isScript ? /\.[cm]?[jt]sx?$/ : /\.dll$/;
  if (!isFile(file) || !ending.test(file)) return { code: new Map(), files: [] };
  const beside = isScript || isCrowded(dirname(file)) ? [] : everythingIn(dirname(file));
  return { code: new Map([[at, [file]]]), files: [file, ...beside] };
}

function realIn(cwd: string): (path: string) => string {
  return (path) => realPath(resolve(cwd, path)) ?? resolve(realPath(cwd) ?? cwd, path);
}

function jarsIn(folder: string): string[] {
  return namesIn(folder)
    .filter((name) => name.endsWith('.jar'))
    .map((name) => join(folder, name));
}

function everythingIn(folder: string): string[] {
  return filesUnder(folder, isPrivate).map((path) => join(folder, path));
}
