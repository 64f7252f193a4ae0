import { dirname, join } from 'node:path';

import { AcleError } from '../../../../src/core/errors/errors.js';
import { isFile } from '../../../../src/core/platform/disk.js';
import { quote } from '../../../../src/core/text/text.js';
import type { Program, Release, WorkloadOptions } from '../../sources/program.js';
import { some } from '../../sources/selection.js';
import { findExecutable, headOf, runTool, searchPath, unsupported } from '../executable.js';
import { installed, type Order } from '../install.js';
import { nativeProgram } from '../native.js';
import { type Grammar, type Options, readOptions } from '../options.js';
import { installedIn, normalName } from './distributions.js';
import { pythonEnvironment } from './environment.js';
import { consoleScript, programOf } from './program.js';

const GRAMMAR: Grammar = {
  launcher: 'uvx',
  ignored: /^(-[qn]+|--(quiet|isolated|no-progress|no-cache|refresh|offline))$/,
  valued: {
    ...{ '--from': 'from', '--with': 'with', '-w': 'with', '--python': 'python', '-p': 'python' },
    ...{ '--index-url': 'index', '-i': 'index', '--default-index': 'index' },
  },
  instead: 'Install the package into a virtualenv, and name its command after "--".',
};
const REQUIREMENT = /^(\w[\w.-]*)(\[[\w.,\s-]*\])?\s*(@[\w.!+]+|[<>=!~][\w.*,<>=!~+\s]*)?$/;

/** Building a source distribution would run its code. */
const ONLY_WHEELS = ['--only-binary', ':all:'];

interface Requested {
  readonly name: string;
  readonly extras: string;
  readonly wanted: string;
}

/** `uvx [--from SPEC] [--with SPEC]… COMMAND[==VERSION] …`, with `uvx` as it was typed. */
export async function uvxProgram(
  uvx: string,
  words: readonly string[],
  signed: Release | undefined,
  workload: WorkloadOptions,
): Promise<Program> {
  const options = readOptions(words, GRAMMAR);
  const { values, target, args } = options;
  const requested = parseRequirement(values('from')[0] ?? target);
  const { name, extras, wanted } = requested;
  const order: Order = {
    ...{ registry: 'pypi', name, wanted },
    options: [extras, ...['with', 'python', 'index'].map((key) => values(key).join(' '))],
    install: async (folder, exact) => {
      const pinned = { ...requested, wanted: exact ?? wanted };
      await install(uvx, join(folder, 'venv'), pinned, options, workload);
      const { sites } = await pythonEnvironment(join(folder, 'venv/bin/python'), workload);
      return installedIn(sites).get(name)?.version ?? '';
    },
  };
  const { folder, release } = await installed(order, signed, workload);
  const environment = await pythonEnvironment(join(folder, 'venv/bin/python'), workload);
  const command = /^[\w.-]*/.exec(target)?.[0] ?? '';
  const script =
    consoleScript(command, environment) ?? consoleScript(normalName(command), environment);
  if (script !== undefined) {
    const start = { environment, ...script, dedicated: true, flags: [], args };
    return { ...programOf(start, workload), release };
  }
  const binary = join(folder, 'venv/bin', command);
  if (!command.startsWith('python') && isFile(binary) && !headOf(binary).startsWith('#!')) {
    return { ...nativeProgram(binary, args), release };
  }
  const known = [...(installedIn(environment.sites).get(name)?.scripts.keys() ?? [])];
  const advice =
    known.length === 0
      ? GRAMMAR.instead
      : `It has ${some(known)}: use "uvx --from ${name} COMMAND".`;
  throw new AcleError('server_failed', `${name} has no command ${quote(command)}. ${advice}`);
}

function parseRequirement(spec: string): Requested {
  const [, name, extras = '', version = ''] = REQUIREMENT.exec(spec.trim()) ?? [];
  if (name === undefined || /\.(whl|zip|gz)$/.test(name)) {
    throw unsupported(`${quote(spec)}, which is not a package in an index`, GRAMMAR.instead);
  }
  const wanted = version.replace(/^@latest$|^@|^==\s*(?=[\w.!+]+$)/, '');
  return { name: normalName(name), extras, wanted };
}

function spell({ name, extras, wanted }: Requested): string {
  return name + extras + (/^\w/.test(wanted) ? `==${wanted}` : wanted);
}

/** With uv if there is one, and otherwise with pip: the result is the same virtualenv. */
async function install(
  uvx: string,
  venv: string,
  requested: Requested,
  { values }: Options,
  workload: WorkloadOptions,
): Promise<void> {
  // Commas part several requirements, except inside extras and version ranges.
  const others = values('with').flatMap((list) => list.split(/,(?![^[]*\])(?=\s*[A-Za-z])/));
  const index = values('index').map((url) => `--index-url=${url}`);
  const specs = [requested, ...others.map(parseRequirement)].map(spell);
  const what = [...ONLY_WHEELS, ...index, '--quiet', ...specs];
  const [version] = values('python');
  // Not from the working folder, whose project files would configure the installer.
  const place = { cwd: dirname(venv), env: workload.env };
  const beside = dirname(uvx) === '.' ? 'uv' : join(dirname(uvx), 'uv');
  if (searchPath(beside, workload) !== undefined) {
    const uv = await findExecutable(beside, workload);
    const python = version === undefined ? [] : [`--python=${version}`];
    await runTool(uv, ['venv', '--quiet', '--no-project', ...python, venv], place);
    await runTool(uv, ['pip', 'install', '--python', venv, '--link-mode=copy', ...what], place);
    return;
  }
  const named = version === undefined || /^\d/.test(version) ? `python${version ?? '3'}` : version;
  const python = await findExecutable(named, workload);
  await runTool(python, ['-I', '-m', 'venv', '--without-pip', venv], place);
  const pip = ['-m', 'pip', '--python', venv, 'install', '--no-compile', '--retries=1'];
  await runTool(python, [...pip, ...what], place);
}
