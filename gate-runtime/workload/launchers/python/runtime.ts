import { join } from 'node:path';

import { inSlices, isFile, relativePath } from '../../../../src/core/platform/disk.js';
import {
  type Code,
  DEPENDENCIES,
  type Dependency,
  PACKAGE,
  type Runtime,
  type SourceFile,
} from '../../sources/program.js';
import { type Distribution, installedIn, providersOf, type Requirement } from './distributions.js';
import type { PythonEnvironment } from './environment.js';
import { topOf, traceModules } from './sources.js';

const FOR_DEVELOPERS = /^(dev|develop(ment)?|test(s|ing)?|docs?|lint(ing)?|typing|types|build)$/;
const PRIVATE_SITE = 'include-system-site-packages = false\n';
const VENV = 'venv';
/** The copy's own Python is the first on PATH. */
const ON_PATH = '#!/usr/bin/env python3';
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
  /** For a script that a command hosts: its starter, and the argument that names the script. */
  readonly host?: { readonly starter: string; readonly at: number; readonly object: string };
  /** Variables that the launcher would set. */
  readonly env?: Readonly<Record<string, string>>;
  /** Whether the environment was made for this server, so that it needs all that is there. */
  readonly dedicated?: boolean;
  readonly flags: readonly string[];
  readonly args: readonly string[];
}

/**
 * The copy is a virtualenv of its own, whose import path is the signed files and the locked
 * dependencies. So the working folder and the interpreter's other packages are not on it.
 */
export async function pythonRuntime(start: PythonStart, code: Code): Promise<Runtime> {
  const { environment, entry, host, starter = host?.starter, flags, args } = start;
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
  const own = `${PACKAGE}/${relativePath(code.root, entry)}`;
  const { dependencies, needed } = await dependenciesOf(start, code);
  const { commands, extras } = besideModules(needed);
  for (const [path, text] of commands) texts.set(path, text);
  return {
    interpreter,
    dependencies,
    extras,
    wiring: starter === undefined ? [] : [starter],
    texts,
    links: new Map(['python', 'python3'].map((name) => [`${VENV}/bin/${name}`, interpreter.path])),
    compiler,
    bin: `${VENV}/bin`,
    env: { ...start.env, PYTHONDONTWRITEBYTECODE: '1' },
    argv: (copy) => [
      join(copy, VENV, 'bin', 'python'),
      '-B',
      ...flags,
      join(copy, starter === undefined ? own : START),
      ...(host ? args.with(host.at, join(copy, own) + host.object) : args),
    ],
  };
}

/** What else the distributions put in their virtualenv: commands, programs and data. */
function besideModules(needed: readonly Distribution[]): {
  commands: Map<string, string>;
  extras: SourceFile[];
} {
  const commands = new Map(
    needed
      .flatMap(({ scripts }) => [...scripts])
      .filter(([name]) => /^(?!python[\d.]*$)\w/.test(name))
      .map(([name, target]) => [`${VENV}/bin/${name}`, `${ON_PATH}\n${starterOf(name, target)}`]),
  );
  const files = needed
    .flatMap(({ prefixFiles }) => prefixFiles)
    .map(({ path, source }) => ({ path: `${VENV}/${path}`, source }))
    .filter(({ path }) => !commands.has(path));
  return { commands, extras: [...new Map(files.map((file) => [file.path, file])).values()] };
}

async function dependenciesOf(
  start: PythonStart,
  code: Code,
): Promise<{ dependencies: Dependency[]; needed: Distribution[] }> {
  const installed = installedIn(start.environment.sites);
  const owner = start.owner === undefined ? undefined : installed.get(start.owner);
  const declared = owner ? closureOf([owner], installed) : [];
  const others = start.dedicated
    ? [...installed.values()]
    : await providersOf(await importsOf(start, code), installed);
  const direct = [...(owner ? [owner] : []), ...others.filter((it) => !declared.includes(it))];
  const dependencies: Dependency[] = [];
  const needed = closureOf(direct, installed);
  await inSlices(needed, (distribution) => {
    const { name, version, metadataFiles } = distribution;
    // The owner's code enters through the manifest or not at all.
    const modules = distribution === owner ? [] : distribution.files;
    const files = [...modules.filter(({ source }) => isFile(source)), ...metadataFiles];
    dependencies.push({ name, version, place: '', files });
  });
  return { dependencies, needed };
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

/** @param target `module:function` */
export function starterOf(name: string, target: string): string {
  const [module = '', call = ''] = target.split(':');
  return [
    'import sys',
    `from ${module} import ${topOf(call)}`,
    'if __name__ == "__main__":',
    `    sys.argv[0] = "${name}"`,
    `    sys.exit(${call}())\n`,
  ].join('\n');
}
