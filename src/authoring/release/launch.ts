import { basename, join } from 'node:path';

import { commandsOf } from '../../../gate-runtime/workload/launchers/node/packages.js';
import type { About, Code } from '../../../gate-runtime/workload/sources/program.js';
import type { Log } from '../../core/errors/log.js';
import { Shape } from '../../core/json/shape.js';
import { type DeclaredWorkload, Launch } from '../../core/manifest/format.js';
import { DESCRIPTOR } from '../../core/manifest/packed-form.js';
import { argumentFault, bindPaths } from '../../core/manifest/paths.js';
import { asHost } from '../../core/manifest/variables.js';
import { isFile, jsonOf, realPath, stringOf } from '../../core/platform/disk.js';
import { ancestors, isWithin } from '../../core/platform/paths.js';
import {
  claimedNames,
  type PythonProject,
  readPythonProject,
} from '../../core/registry/pyproject.js';
import { quote } from '../../core/text/text.js';

const shape = new Shape(Launch);

/** A server as its author started it. */
export interface Started {
  readonly command: readonly string[];
  /** What the launcher made of that command. */
  readonly argv: readonly string[];
  readonly entry: string;
  readonly code: Code;
  readonly declared: DeclaredWorkload;
  readonly about: About;
  readonly cwd: string;
  readonly vars: ReadonlyMap<string, string>;
}

type Packaged = Omit<Launch, 'args'>;

/** How a stranger will start this server, if it is a package's command, and what that package says. */
export async function draftLaunch(
  started: Started,
  log: Log,
): Promise<{ launch?: Launch; about: About }> {
  const project = await pythonProjectOf(started);
  const about = { ...started.about, ...(project && aboutOf(project, started.about)) };
  const args = ownArguments(started);
  const words = started.command.slice(0, started.command.length - args.length);
  const packaged = started.entry.endsWith('.py')
    ? inPython(started, words, project, about)
    : inNpm(started);
  if (packaged === undefined) return { about };
  const launch = {
    ...packaged,
    ...(args.length > 0 && { args: args.map((it) => withVariables(it, started)) }),
  };
  const odd =
    launch.args?.findIndex(
      (it) => argumentFault(it) !== undefined || looksSecret(it, launch.args ?? []),
    ) ?? -1;
  if (shape.matches(launch) && odd === -1) return { launch, about };
  const cause =
    odd === -1
      ? `${quote(`${packaged.package} ${packaged.version}`)} is no exact release`
      : `its argument ${odd + 1} may be a secret or a placeholder`;
  log.warn(`The draft has no "launch", which "acle add" needs, since ${cause}. Write one by hand.`);
  return { about };
}

/** Every launcher passes the server's arguments on at the end of the command line. */
function ownArguments({ command, argv }: Started): string[] {
  const count = command.toReversed().findIndex((word, index) => word !== argv.at(-1 - index));
  return count <= 0 ? [] : command.slice(-count);
}

/** A manifest is published, so it must not hold what its author typed as a credential. */
function looksSecret(argument: string, all: readonly string[]): boolean {
  const label =
    /^--?[\w-]+(?==)|^\w+(?==)/.exec(argument)?.[0] ??
    (argument.startsWith('-') ? '' : all[all.indexOf(argument) - 1]);
  const isLabelled = /(token|secret|passw(or)?d|key|auth|credentials?|header)$/i.test(label ?? '');
  return !argument.includes('${') && (isLabelled || /:\/\/[^/]*:[^/]*@/.test(argument));
}

function inNpm({ code, entry }: Started): Packaged | undefined {
  if (!code.files.includes(DESCRIPTOR)) return undefined;
  const { name, version, private: isPrivate } = jsonOf(join(code.root, DESCRIPTOR));
  const [command] = [...commandsOf(code.root)].find(([, file]) => realPath(file) === entry) ?? [];
  if (isPrivate === true || command === undefined) return undefined;
  return {
    registry: 'npm',
    package: stringOf(name) ?? '',
    version: stringOf(version) ?? '',
    command,
  };
}

function inPython(
  { code, declared }: Started,
  words: readonly string[],
  project: PythonProject | undefined,
  { version = '' }: About,
): Packaged | undefined {
  const typed = /^[\w.-]*/.exec(basename(words.at(-1) ?? ''))?.[0] ?? '';
  if (declared.package) {
    if (words.includes('-m')) return undefined;
    return {
      registry: 'pypi',
      package: declared.package.name,
      version: declared.package.version,
      command: typed,
    };
  }
  if (project === undefined || project.isPrivate) return undefined;
  const isSigned = (target: string): boolean => {
    const path = `/${target.replace(/\s*:.*/, '').replaceAll('.', '/')}`;
    return code.files.some((it) =>
      [`${path}.py`, `${path}/__init__.py`].some((end) => join(code.root, it).endsWith(end)),
    );
  };
  const commands = [...project.scripts].filter(([, target]) => isSigned(target)).map(([it]) => it);
  const command = commands.length === 1 ? commands[0] : commands.find((it) => it === typed);
  return command === undefined
    ? undefined
    : { registry: 'pypi', package: project.name, version, command };
}

/** The project that the code lies in or, for code in a virtualenv, the one that the author is in. */
async function pythonProjectOf({
  entry,
  declared,
  cwd,
  about,
}: Started): Promise<PythonProject | undefined> {
  if (!entry.endsWith('.py') || declared.package) return undefined;
  const isInstalled = /\/(site|dist)-packages\//.test(entry);
  const folder = ancestors(isInstalled ? cwd : entry).find((it) =>
    isFile(join(it, 'pyproject.toml')),
  );
  const project = folder === undefined ? undefined : await readPythonProject(folder);
  const names = [project?.name, ...claimedNames(project?.readme ?? '')];
  return !isInstalled || names.includes(about.name) ? project : undefined;
}

function aboutOf(
  { name, version, description, readme = '' }: PythonProject,
  installed: About,
): About {
  return {
    name: claimedNames(readme)[0] ?? installed.name ?? name,
    version: version ?? installed.version,
    description: description ?? installed.description,
  };
}

/** Writes a variable where an argument is its value, a path below it, or a URL on its host. */
function withVariables(argument: string, { vars, cwd }: Started): string {
  const [, flag = '', value = ''] = /^(--?[\w-]+=)?(.*)$/s.exec(argument) ?? [];
  const path = /^[/.~]/.test(value)
    ? realPath(value.startsWith('/') ? value : join(cwd, value))
    : undefined;
  for (const [name, given] of [...vars].sort(([, a], [, b]) => b.length - a.length)) {
    const variable = `\${${name}}`;
    if (given === '') continue;
    if (value === given) return flag + variable;
    const folder = realPath(bindPaths([variable], vars)[0] ?? '');
    if (path && folder && isWithin(folder, path))
      return flag + variable + path.slice(folder.length);
    const [, scheme = '', host, rest = ''] = /^(\w+:\/\/)([^:/]+)(.*)$/s.exec(value) ?? [];
    if (host !== undefined && host === asHost(given)) return flag + scheme + variable + rest;
  }
  return argument;
}
