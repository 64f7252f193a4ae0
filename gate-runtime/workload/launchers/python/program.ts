import { basename, delimiter, dirname, join, resolve } from 'node:path';

import { AcleError } from '../../../../src/core/errors/errors.js';
import {
  inSlices,
  isFile,
  isFolder,
  realPath,
  relativePath,
  staysWithin,
} from '../../../../src/core/platform/disk.js';
import { quote } from '../../../../src/core/text/text.js';
import {
  type Code,
  DEPENDENCIES,
  type Dependency,
  type Draft,
  PACKAGE,
  type Program,
  type Runtime,
  type WorkloadOptions,
} from '../../sources/program.js';
import { selectCode, sourcesBeside } from '../../sources/selection.js';
import { findScript, unsupported } from '../executable.js';
import { type Distribution, installedIn, providersOf, type Requirement } from './distributions.js';
import { type PythonEnvironment, pythonEnvironment } from './environment.js';
import { moduleCandidates, moduleFiles, topOf, traceModules } from './sources.js';

const FOR_DEVELOPERS = /^(dev|develop(ment)?|test(s|ing)?|docs?|lint(ing)?|typing|types|build)$/;
const PRIVATE_SITE = 'include-system-site-packages = false\n';
const VENV = 'venv';
const START = `${VENV}/start/main.py`;

/** One way of starting Python, resolved. */
export interface PythonStart {
  readonly environment: PythonEnvironment;
  readonly entry: string;
  /** The folder on the import path that holds the entry. */
  readonly importRoot: string;
  /** The name of the distribution that the entry belongs to. */
  readonly owner?: string | undefined;
  /**
   * Python that starts a module. Without it, the entry runs as a script. Operators' locks hold its
   * digest, so any change to its wording would stop their servers.
   */
  readonly starter?: string;
  /** Whether the environment was made for this server, so that it needs all that is there. */
  readonly dedicated?: boolean;
  readonly flags: readonly string[];
  readonly args: readonly string[];
}

/**
 * The copy is a virtualenv of its own, whose import path is the signed files and the locked
 * dependencies. So the working folder and the interpreter's other packages are not on it.
 */
async function pythonRuntime(start: PythonStart, code: Code): Promise<Runtime> {
  const { environment, entry, starter, flags, args } = start;
  const { interpreter, venvSite, compiler } = environment;
  const paths = [
    'import os, site, sys',
    'top = os.path.dirname(sys.prefix)',
    `sys.path.append(os.path.join(top, "${PACKAGE}"))`,
    `site.addsitedir(os.path.realpath(os.path.join(top, "${DEPENDENCIES}")))`,
  ];
  const texts = new Map([
    [`${VENV}/pyvenv.cfg`, `home = ${join(interpreter.path, '..')}\n${PRIVATE_SITE}`],
    [`${VENV}/${venvSite}/acle.pth`, 'import _acle_paths\n'],
    [`${VENV}/${venvSite}/_acle_paths.py`, `${paths.join('\n')}\n`],
  ]);
  if (starter !== undefined) texts.set(START, starter);
  const script = starter === undefined ? `${PACKAGE}/${relativePath(code.root, entry)}` : START;
  return {
    interpreter,
    dependencies: await dependenciesOf(start, code),
    wiring: starter === undefined ? [] : [starter],
    texts,
    links: new Map(['python', 'python3'].map((name) => [`${VENV}/bin/${name}`, interpreter.path])),
    compiler,
    bin: `${VENV}/bin`,
    env: { PYTHONDONTWRITEBYTECODE: '1' },
    argv: (copy) => [
      join(copy, VENV, 'bin', 'python'),
      '-B',
      ...flags,
      join(copy, script),
      ...args,
    ],
  };
}

async function dependenciesOf(start: PythonStart, code: Code): Promise<Dependency[]> {
  const installed = installedIn(start.environment.sites);
  const owner = start.owner === undefined ? undefined : installed.get(start.owner);
  const declared = owner ? closureOf([owner], installed) : [];
  const others = start.dedicated
    ? [...installed.values()]
    : await providersOf(await importsOf(start, code), installed);
  const direct = [...(owner ? [owner] : []), ...others.filter((it) => !declared.includes(it))];
  const dependencies: Dependency[] = [];
  await inSlices(closureOf(direct, installed), (distribution) => {
    const { name, version, metadataFiles } = distribution;
    // The owner's code enters through the manifest or not at all.
    const modules = distribution === owner ? [] : distribution.files;
    const files = [...modules.filter(({ source }) => isFile(source)), ...metadataFiles];
    dependencies.push({ name, version, place: '', files });
  });
  return dependencies;
}

async function importsOf(
  { entry }: PythonStart,
  { root, files }: Code,
): Promise<ReadonlySet<string>> {
  const filesOf = (top: string): string[] => files.filter((path) => topOf(path) === top);
  const first = relativePath(root, entry);
  const imports = await traceModules(root, [first, ...filesOf(topOf(first))], filesOf);
  return (imports.computed ? await traceModules(root, [first, ...files], filesOf) : imports)
    .foreign;
}

/** Nothing records which extras the operator chose, so a direct one's installed extras count. */
function closureOf(
  direct: readonly Distribution[],
  installed: ReadonlyMap<string, Distribution>,
): Distribution[] {
  const reached = new Map<Distribution, Set<string | undefined>>();
  const visit = ({ name, extras }: Requirement): void => {
    const distribution = installed.get(name);
    if (distribution === undefined) return;
    const done = reached.get(distribution) ?? new Set();
    const fresh = [undefined, ...extras].filter((extra) => !done.has(extra));
    if (fresh.length === 0) return;
    reached.set(distribution, new Set([...done, ...fresh]));
    distribution.requirements.filter(({ onlyWith }) => fresh.includes(onlyWith)).forEach(visit);
  };
  for (const { name, requirements } of direct) {
    const extras = requirements.flatMap(({ onlyWith }) => onlyWith ?? []);
    visit({ name, extras: extras.filter((extra) => !FOR_DEVELOPERS.test(extra)) });
  }
  return [...installed.values()].filter((distribution) => reached.has(distribution));
}

type Location = Pick<PythonStart, 'entry' | 'importRoot' | 'owner'>;

/** `python [flags] script`, `python [flags] -m module`, or a console script's interpreter line. */
export async function pythonProgram(
  python: string,
  words: readonly string[],
  options: WorkloadOptions,
): Promise<Program> {
  const { flags, module, rest } = parse(words);
  const environment = await pythonEnvironment(python, options);
  if (module !== undefined) {
    const { cwd, env } = options;
    const local = ['', ...(env['PYTHONPATH']?.split(delimiter) ?? [])].map((at) =>
      resolve(cwd, at),
    );
    const roots = flags.some((flag) => /^-[a-zA-VYZ]*[IP]/.test(flag)) ? [] : local;
    const location = locate(module, true, roots, environment);
    const run = `runpy.run_module("${module}", run_name="__main__", alter_sys=True)`;
    const starter = `import runpy\n${run}\n`;
    return programOf({ environment, ...location, starter, flags, args: rest }, options);
  }
  const [script = '', ...args] = rest;
  const named = isFolder(resolve(options.cwd, script)) ? join(script, '__main__.py') : script;
  const entry = findScript(named, options.cwd);
  const installed = basename(dirname(entry)) === 'bin';
  const start = (installed ? consoleScript(basename(entry), environment) : undefined) ?? {
    entry,
    importRoot: dirname(entry),
  };
  return programOf({ environment, ...start, flags, args }, options);
}

/** Installers write a console script's file, each in its own way, so it is read from metadata. */
export function consoleScript(
  name: string,
  environment: PythonEnvironment,
): (Location & { starter: string }) | undefined {
  const installed = [...installedIn(environment.sites).values()];
  const target = installed.map(({ scripts }) => scripts.get(name)).find(Boolean);
  if (target === undefined) return undefined;
  const [module = '', call = ''] = target.split(':');
  const starter = [
    'import sys',
    `from ${module} import ${topOf(call)}`,
    'if __name__ == "__main__":',
    `    sys.argv[0] = "${name}"`,
    `    sys.exit(${call}())\n`,
  ].join('\n');
  return { ...locate(module, false, [], environment), starter };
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
