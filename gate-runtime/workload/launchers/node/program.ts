import { basename, dirname, join, resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

import { AcleError } from '../../../../src/core/errors/errors.js';
import {
  isFolder,
  jsonOf,
  namesIn,
  realPath,
  relativePath,
  stringOf,
} from '../../../../src/core/platform/disk.js';
import { quote } from '../../../../src/core/text/text.js';
import {
  type Code,
  type Interpreter,
  PACKAGE,
  type Program,
  type Runtime,
  type WorkloadOptions,
} from '../../sources/program.js';
import { NODE_SOURCE } from '../../sources/selection.js';
import { findScript, runTool, unsupported } from '../executable.js';
import { draftNodeFiles, scopeOf } from './files.js';
import { type Imports, packageName, resolveFile, traceImports } from './imports.js';
import { COMMANDS, declaredPackages, packageClosure } from './packages.js';

const PRELOAD = /^(-r|--require|--import|--loader|--experimental-loader)$/;
const INLINE = /^(-|-e|-p|-pe|-i|--eval|--print|--interactive|--run|--test|--watch(-path)?)$/;
const TAKES_VALUE = new RegExp(
  '^(-C|--(conditions|env-file(-if-exists)?|title|disable-warning|dns-result-order|input-type' +
    '|unhandled-rejections|max-http-header-size|icu-data-dir|openssl-config|redirect-warnings))$',
);

/** A module that a flag loads before the script: a file of the server's own, or a package. */
interface Preload {
  readonly flag: string;
  readonly specifier: string;
  readonly file: string | undefined;
}

interface CommandLine {
  readonly flags: readonly string[];
  readonly preloads: readonly Preload[];
  readonly entry: string;
  readonly args: readonly string[];
}

/** What `npx` gives a program: its packages' commands on PATH, and those of any further packages. */
export interface FromNpx {
  readonly others: readonly string[];
}

/** `node [flags] script [arguments]` */
export async function nodeProgram(
  node: string,
  words: readonly string[],
  options: WorkloadOptions,
  npx?: FromNpx,
): Promise<Program> {
  const line = parse(words, options.cwd);
  const interpreter = await nodeInterpreter(node, options);
  const preloaded = line.preloads.flatMap(({ file }) => file ?? []);
  return {
    entry: line.entry,
    draft: (leaveOut) => draftNodeFiles(line.entry, preloaded, leaveOut, options.log),
    runtime: async (code) => ({
      ...(await runtimeOf(line, code, node, options, npx)),
      interpreter,
    }),
  };
}

async function nodeInterpreter(path: string, { cwd }: WorkloadOptions): Promise<Interpreter> {
  const version =
    path === process.execPath
      ? process.version
      : await runTool(path, ['--version'], { cwd, env: {} });
  const lib = resolve(path, '../../lib');
  const library = namesIn(lib).find((name) => name.startsWith('libnode.'));
  return {
    name: 'node',
    version: version.trim().replace(/^v/, ''),
    path,
    library: library && join(lib, library),
  };
}

function parse(words: readonly string[], cwd: string): CommandLine {
  const rest = [...words];
  const flags: string[] = [];
  const preloads: Preload[] = [];
  while (rest[0]?.startsWith('-')) {
    const word = rest.shift() ?? '';
    if (word === '--') break;
    const [flag = '', attached] = word.split(/=(.*)/s);
    if (INLINE.test(flag)) {
      throw unsupported(`"node ${flag}"`, 'Put the server in a file and use "-- node FILE".');
    }
    if (PRELOAD.test(flag)) preloads.push(preloadOf(flag, attached ?? rest.shift() ?? '', cwd));
    else flags.push(word, ...(TAKES_VALUE.test(word) ? rest.splice(0, 1) : []));
  }
  const [script, ...args] = rest;
  if (script === undefined) throw unsupported('node with no script', 'Use "-- node FILE".');
  return { flags, preloads, entry: scriptAt(script, cwd), args };
}

function scriptAt(name: string, cwd: string): string {
  const path = resolve(cwd, name);
  const main = isFolder(path) ? stringOf(jsonOf(join(path, 'package.json'))['main']) : undefined;
  return findScript(resolveFile(resolve(path, main ?? '')) ?? name, cwd);
}

function preloadOf(flag: string, specifier: string, cwd: string): Preload {
  if (packageName(specifier) !== undefined) return { flag, specifier, file: undefined };
  const path = specifier.startsWith('file:///') ? fileURLToPath(specifier) : specifier;
  return { flag, specifier, file: scriptAt(path, cwd) };
}

async function runtimeOf(
  { flags, preloads, entry, args }: CommandLine,
  code: Code,
  node: string,
  { cwd }: WorkloadOptions,
  npx: FromNpx | undefined,
): Promise<Runtime> {
  const starts = [entry, ...preloads.flatMap(({ file }) => file ?? [])];
  const wanted = preloads
    .flatMap(({ specifier, file }) => (file ? [] : (packageName(specifier) ?? [])))
    .map((name) => ({ name, from: realPath(cwd) ?? dirname(entry) }));
  const others = (npx?.others ?? []).map((name) => ({ name, from: code.root }));
  const needs = await nodeNeeds(code, starts, [...wanted, ...others], npx !== undefined);
  // Node would look for a preloaded module from the working folder. A stub looks from the copy.
  const stubs = preloads.map((preload, index) => stubFor(preload, index, code));
  return {
    ...needs,
    ...(npx && { bin: COMMANDS }),
    texts: new Map([...needs.texts, ...stubs.map(({ path, text }) => [path, text] as const)]),
    wiring: [...needs.wiring, ...stubs.map(({ text }) => text)],
    argv: (copy) => [
      node,
      ...flags,
      ...stubs.flatMap(({ flag, path }) => [
        flag,
        path.endsWith('.cjs') ? join(copy, path) : pathToFileURL(join(copy, path)).href,
      ]),
      join(copy, PACKAGE, relativePath(code.root, entry)),
      ...args,
    ],
  };
}

function stubFor(
  { flag, specifier, file }: Preload,
  index: number,
  { root, files }: Code,
): { flag: string; path: string; text: string } {
  const own = file && relativePath(root, file);
  if (own !== undefined && !files.includes(own)) {
    const cause = `${flag} loads ${quote(specifier)}, which is not among the manifest's files.`;
    throw new AcleError('workload_mismatch', `${cause} Use the command that it was drafted for.`);
  }
  const target = JSON.stringify(own === undefined ? specifier : `./${PACKAGE}/${own}`);
  return flag === '-r' || flag === '--require'
    ? { flag, path: `preload-${index}.cjs`, text: `require(${target});\n` }
    : { flag, path: `preload-${index}.mjs`, text: `export * from ${target};\n` };
}

type Needs = Required<
  Pick<Runtime, 'dependencies' | 'dependencyLinks' | 'links' | 'texts' | 'wiring'>
>;

/** The packages that JavaScript code declares or imports, and how its copy finds them. */
export async function nodeNeeds(
  { root, files }: Code,
  starts: readonly string[],
  alsoWanted: Imports['packages'],
  withCommands = false,
): Promise<Needs> {
  const listed = new Set(files.map((path) => join(root, path)));
  const admits = (file: string): boolean => listed.has(file);
  const descriptors = [...listed].filter(
    (file) =>
      basename(file) === 'package.json' &&
      (dirname(file) === root || starts.some((start) => scopeOf(start) === dirname(file))),
  );
  const declared = descriptors.flatMap((file) => declaredPackages(dirname(file), jsonOf(file)));
  let imports = await traceImports(starts, admits);
  if (imports.computed && declared.length === 0) {
    const sources = [...listed].filter((file) => NODE_SOURCE.test(file));
    imports = await traceImports([...starts, ...sources], admits);
  }
  const wanted = [...declared, ...imports.packages, ...alsoWanted];
  const closure = await packageClosure(root, wanted, withCommands);
  // A loose script is a module or not by the word of a package.json that is not among its files.
  const outer = scopeOf(join(root, 'package.json'));
  const { type } =
    outer && !admits(join(root, 'package.json')) ? jsonOf(join(outer, 'package.json')) : {};
  const scope = JSON.stringify({ type });
  return {
    ...closure,
    texts: new Map([['package.json', scope]]),
    wiring: [...closure.wiring, scope],
  };
}
