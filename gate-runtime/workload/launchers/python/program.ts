import { basename, delimiter, dirname, join, resolve } from 'node:path';

import { AcleError } from '../../../../src/core/errors/errors.js';
import {
  isFile,
  isFolder,
  realPath,
  relativePath,
  staysWithin,
} from '../../../../src/core/platform/disk.js';
import { quote } from '../../../../src/core/text/text.js';
import type { Draft, Program, WorkloadOptions } from '../../sources/program.js';
import { selectCode, sourcesBeside } from '../../sources/selection.js';
import { findScript, unsupported } from '../executable.js';
import { type Distribution, installedIn } from './distributions.js';
import { type PythonEnvironment, pythonEnvironment } from './environment.js';
import { pythonRuntime, type PythonStart, starterOf } from './runtime.js';
import { moduleCandidates, moduleFiles, topOf, traceModules } from './sources.js';

type Location = Pick<PythonStart, 'entry' | 'importRoot' | 'owner'>;

/** `python [flags] script`, `python [flags] -m module`, or a console script's interpreter line. */
export async function pythonProgram(
  python: string,
  words: readonly string[],
  options: WorkloadOptions,
): Promise<Program> {
  return programOf(startOf(await pythonEnvironment(python, options), words, options), options);
}

/** @param words Python's own arguments */
export function startOf(
  environment: PythonEnvironment,
  words: readonly string[],
  options: WorkloadOptions,
): PythonStart {
  const { flags, module, rest } = parse(words);
  if (module !== undefined) {
    const { cwd, env } = options;
    const local = ['', ...(env['PYTHONPATH']?.split(delimiter) ?? [])].map((at) =>
      resolve(cwd, at),
    );
    const roots = flags.some((flag) => /^-[a-zA-VYZ]*[IP]/.test(flag)) ? [] : local;
    const location = locate(module, true, roots, environment);
    const run = `runpy.run_module("${module}", run_name="__main__", alter_sys=True)`;
    const starter = `import runpy\n${run}\n`;
    return { environment, ...location, starter, flags, args: rest };
  }
  const [script = '', ...args] = rest;
  const named = isFolder(resolve(options.cwd, script)) ? join(script, '__main__.py') : script;
  const entry = findScript(named, options.cwd);
  const installed = basename(dirname(entry)) === 'bin';
  const start = (installed ? consoleScript(basename(entry), environment) : undefined) ?? {
    entry,
    importRoot: dirname(entry),
  };
  return { environment, ...start, flags, args };
}

/** Installers write a console script's file, each in its own way, so it is read from metadata. */
export function consoleScript(
  name: string,
  environment: PythonEnvironment,
): (Location & { starter: string }) | undefined {
  const installed = [...installedIn(environment.sites).values()];
  const target = installed.map(({ scripts }) => scripts.get(name)).find(Boolean);
  if (target === undefined) return undefined;
  const [module = ''] = target.split(':');
  return { ...locate(module, false, [], environment), starter: starterOf(name, target) };
}

export function programOf(start: PythonStart, { log }: WorkloadOptions): Program {
  const { entry, importRoot, environment } = start;
  return {
    entry,
    runtime: (code) => pythonRuntime(start, code),
    draft: async (leaveOut): Promise<Draft> => {
      const owner = installedIn(environment.sites).get(start.owner ?? '');
      const shipped = owner && !owner.isEditable ? owner.files.map(({ source }) => source) : [];
      const candidates = shipped.length > 0 ? shipped : await pythonSources(start);
      const present = candidates.filter((file) => staysWithin(importRoot, file));
      const files = selectCode(present, entry, leaveOut, log);
      const about = owner?.about ?? {};
      return { files: files.map((file) => relativePath(importRoot, file)), about };
    },
  };
}

/** A script with the sources beside it, or a module with its package, and all that they import. */
export async function pythonSources(
  start: Pick<PythonStart, 'entry' | 'importRoot' | 'starter'>,
): Promise<string[]> {
  const { entry, importRoot: root, starter } = start;
  const filesOf = (top: string): string[] => moduleFiles(root, top);
  const first = relativePath(root, entry);
  const beside = starter === undefined ? sourcesBeside(entry, /\.py$/) : [];
  const starts = [first, ...(starter === undefined ? [] : filesOf(topOf(first)))];
  const traced = await traceModules(root, starts, filesOf);
  const { files } = traced.computed
    ? await traceModules(root, [...starts, ...beside.map((file) => basename(file))], filesOf)
    : traced;
  return [...[...files].map((path) => join(root, path)), ...beside];
}

function parse(words: readonly string[]): { flags: string[]; module?: string; rest: string[] } {
  const rest = [...words];
  const flags: string[] = [];
  while (rest[0]?.startsWith('-')) {
    const word = rest.shift() ?? '';
    if (word === '--') break;
    // Single-letter flags can be run together, and the last one may take a value: -um pkg.
    const [, simple = '', last, attached] = /^-([^cmWX]*)([cmWX])?(.*)$/s.exec(word) ?? [];
    if (last === 'c' || word === '-' || /^-|[Si]/.test(simple)) {
      throw unsupported(`python ${quote(word)}`, 'Use "-- python FILE" or "-- python -m MODULE".');
    }
    if (simple !== '') flags.push(`-${simple}`);
    if (last === undefined) continue;
    const value = attached === '' ? (rest.shift() ?? '') : (attached ?? '');
    if (last === 'm') return { flags, module: value, rest };
    flags.push(`-${last}`, value);
  }
  if (rest.length === 0) throw unsupported('python with no script', 'Use "-- python FILE".');
  return { flags, rest };
}

function locate(
  module: string,
  asMain: boolean,
  localRoots: readonly string[],
  { sites, interpreter }: PythonEnvironment,
): Location {
  const candidates = /^\w+(\.\w+)*$/.test(module) ? moduleCandidates(module, asMain) : [];
  const provided = [...installedIn(sites).values()].flatMap((owner) => within(owner, candidates));
  for (const importRoot of localRoots.flatMap((root) => realPath(root) ?? [])) {
    const entry = candidates.map((path) => join(importRoot, path)).find(isFile);
    if (entry === undefined) continue;
    return provided.find((found) => found.entry === entry) ?? { entry, importRoot };
  }
  if (provided[0]) return provided[0];
  const cause = `${interpreter.path} has no module ${quote(module)} to run.`;
  const advice = 'Install it, or name the python of the virtualenv that has it.';
  throw new AcleError('server_failed', `${cause} ${advice}`);
}

function within(owner: Distribution, candidates: readonly string[]): Location[] {
  return owner.files
    .filter(({ path, source }) => candidates.includes(path) && isFile(source))
    .map(({ path, source }) => {
      if (source.endsWith(`/${path}`)) {
        return { entry: source, importRoot: source.slice(0, -path.length - 1), owner: owner.name };
      }
      const what = `${owner.name}, whose editable install renames a folder`;
      throw unsupported(what, 'Install it without -e.');
    });
}
