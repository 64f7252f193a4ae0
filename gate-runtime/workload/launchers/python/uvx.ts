import { renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';

import { AcleError, messageOf } from '../../../../src/core/errors/errors.js';
import { isFile, namesIn, textOf } from '../../../../src/core/platform/disk.js';
import { printableLines, quote } from '../../../../src/core/text/text.js';
import type { Program, Signed, WorkloadOptions } from '../../sources/program.js';
import { some } from '../../sources/selection.js';
import { findExecutable, headOf, runTool, unsupported } from '../executable.js';
import { installed, type Order } from '../install.js';
import { nativeProgram } from '../native.js';
import { anyFlag, either } from '../options.js';
import { installedIn, normalName } from './distributions.js';
import { pythonEnvironment } from './environment.js';
import { consoleScript, programOf, startOf } from './program.js';
import { needsBuild, RUN_NOTHING, Uv } from './uv.js';
import {
  CONSTRAINTS,
  DEFAULT_INDEX,
  FROM,
  INSTEAD,
  PYTHON,
  requirementsWith,
  settle,
  type UvLine,
  VERSIONS,
  WITH,
  WITH_FILE,
} from './uv-flags.js';

const REQUIREMENT = /^(\w[\w.-]*)(\[[\w.,\s-]*\])?\s*(@[\w.!+]+|[<>=!~][\w.*,<>=!~+\s]*)?$/;
const FILES = either(WITH_FILE, CONSTRAINTS);

interface Requested {
  readonly name: string;
  readonly extras: string;
  readonly wanted: string;
}

/** `uvx [FLAGS] COMMAND[==VERSION] …`, with `uvx` as it was typed. */
export async function uvxProgram(
  uvx: string,
  line: UvLine,
  signed: Signed | undefined,
  around: WorkloadOptions,
): Promise<Program> {
  const { cwd, flags } = settle(line.flags, around.cwd);
  const workload = { ...around, cwd };
  const uv = new Uv(uvx, flags, workload);
  const spec = flags.values(FROM)[0] ?? line.target;
  const requested = parseRequirement(spec);
  const { name, extras, wanted } = requested;
  requirementsWith(flags).forEach(parseRequirement);
  const order: Order = {
    registry: 'pypi',
    name,
    wanted,
    options: [
      ...[extras, ...[WITH, PYTHON, DEFAULT_INDEX].map((flag) => flags.values(flag).join(' '))],
      ...[...flags.words(VERSIONS), ...flags.values(FILES).map(textOf)],
    ],
    source: uv.indexSettings(),
    install: async (folder, exact) => {
      const isPlain = spec === name && !flags.has(anyFlag('isolated'));
      const version = exact ?? (isPlain ? await installedTool(uv, name) : undefined);
      const pinned = { ...requested, wanted: version ?? wanted };
      await (uv.isInstalled ? installWithUv : installWithPip)(uv, folder, pinned);
      return versionIn(join(folder, 'venv'), name) ?? '';
    },
    programIn: async (folder) => {
      const program = await programIn(
        join(folder, 'venv'),
        name,
        line,
        await uv.variables(),
        workload,
      );
      return { ...program, cwd };
    },
  };
  return installed(order, signed, workload);
}

async function programIn(
  venv: string,
  name: string,
  { target, args }: UvLine,
  env: Record<string, string>,
  workload: WorkloadOptions,
): Promise<Program> {
  const environment = await pythonEnvironment(join(venv, 'bin/python'), workload);
  const command = /^[\w.-]*/.exec(target)?.[0] ?? '';
  const script =
    consoleScript(command, environment) ?? consoleScript(normalName(command), environment);
  const start = /^python[\d.]*$/.test(command)
    ? startOf(environment, args, workload)
    : script && { environment, ...script, flags: [], args };
  if (start) return programOf({ ...start, dedicated: true, env }, workload);
  const binary = join(venv, 'bin', command);
  if (isFile(binary) && !headOf(binary).startsWith('#!')) return nativeProgram(binary, args, env);
  const known = [...(installedIn(environment.sites).get(name)?.scripts.keys() ?? [])];
  const advice =
    known.length === 0 ? INSTEAD : `It has ${some(known)}: use "uvx --from ${name} COMMAND".`;
  throw new AcleError('server_failed', `${name} has no command ${quote(command)}. ${advice}`);
}

function parseRequirement(spec: string): Requested {
  const [, name, extras = '', version = ''] = REQUIREMENT.exec(spec.trim()) ?? [];
  if (name === undefined || /\.(whl|zip|gz)$/.test(name)) {
    throw unsupported(`${quote(spec)}, which is not a package in an index`, INSTEAD);
  }
  const wanted = version.replace(/^@latest$|^@|^==\s*(?=[\w.!+]+$)/, '');
  return { name: normalName(name), extras, wanted };
}

function spell({ name, extras, wanted }: Requested): string {
  return name + extras + (/^\w/.test(wanted) ? `==${wanted}` : wanted);
}

function versionIn(venv: string, name: string): string | undefined {
  const sites = namesIn(join(venv, 'lib')).map((it) => join(venv, 'lib', it, 'site-packages'));
  return installedIn(sites).get(name)?.version;
}

/** uvx runs the version that `uv tool install` has installed, unless it is asked for another. */
async function installedTool(uv: Uv, name: string): Promise<string | undefined> {
  return uv.isInstalled ? versionIn(join(await uv.run(['tool', 'dir']), name), name) : undefined;
}

/** `uv tool install` reads the settings that uvx reads, and picks the same Python. */
async function installWithUv(uv: Uv, folder: string, requested: Requested): Promise<void> {
  const { flags, resolving, workload } = uv;
  const [venv, tools] = [join(folder, 'venv'), join(folder, 'tools')];
  const chosen = [...resolving, ...flags.words(either(WITH, FILES, PYTHON))];
  const builds = {
    args: ['tool', 'install', ...chosen, spell(requested)],
    shown: flags.values(FILES),
  };
  const install = async (links: string[]): Promise<void> => {
    const places = { UV_TOOL_DIR: tools, UV_TOOL_BIN_DIR: join(tools, '.bin') };
    try {
      // Without --quiet, which would hide that the package has no command.
      const words = [...RUN_NOTHING.slice(0, -1), ...chosen, ...links, spell(requested)];
      await uv.run(['tool', 'install', ...words], places);
      rmSync(venv, { recursive: true, force: true });
      renameSync(join(tools, requested.name), venv);
    } catch (error) {
      if (!/Failed to install entrypoints|No executables/.test(messageOf(error))) throw error;
      const files = flags.values(WITH_FILE).map((file) => `--requirements=${file}`);
      const what = [...links, ...files, ...flags.words(CONSTRAINTS), ...requirementsWith(flags)];
      await uv.makeEnvironment(venv, flags.words(PYTHON), [...what, spell(requested)]);
    } finally {
      rmSync(tools, { recursive: true, force: true });
    }
  };
  await uv.withWheels(install, builds);
  const got = versionIn(venv, requested.name);
  if (/^\w/.test(requested.wanted) || !(await hasNewerSource(uv, folder, requested, got))) return;
  await uv.build(install, builds).catch((error: unknown) => {
    if (!(error instanceof AcleError) || error.code !== 'server_failed') throw error;
    const outcome = `A newer ${requested.name} has no wheel, so ${got} is used.`;
    workload.log.warn(printableLines(`${outcome} ${error.message}`));
  });
}

/** With building forbidden, uv passes over a release that has no wheel. uvx would take it. */
async function hasNewerSource(
  uv: Uv,
  folder: string,
  { name, wanted }: Requested,
  got: string | undefined,
): Promise<boolean> {
  const newer = `${name}${[wanted, `>${got}`].filter(Boolean).join(',')}`;
  const trial = ['--dry-run', '--no-deps', '--system', `--target=${join(folder, 'none')}`];
  const words = [...trial, ...uv.flags.words(PYTHON), ...RUN_NOTHING, ...uv.resolving, newer];
  return uv.run(['pip', 'install', ...words]).then(() => false, needsBuild);
}

/** Where there is no uv, pip makes the same virtualenv of wheels from one index. */
async function installWithPip(uv: Uv, folder: string, requested: Requested): Promise<void> {
  const { flags, workload } = uv;
  const settings = uv.indexSettings().map((it) => it.split(/=(.*)/s));
  const isDefault = ([name = '']: string[]): boolean =>
    DEFAULT_INDEX.test(name) || /^UV_(DEFAULT_INDEX|INDEX_URL)$/.test(name);
  if (!settings.every(isDefault) || flags.has(either(VERSIONS, FILES))) {
    throw new AcleError(
      'usage',
      "Only uv can follow this command's flags and settings. Install uv.",
    );
  }
  const index = settings.slice(0, 1).map(([, url]) => `--index-url=${url}`);
  const offline = flags.has(anyFlag('offline')) ? ['--no-index'] : [];
  const specs = [spell(requested), ...requirementsWith(flags)];
  const [version = '3'] = flags.values(PYTHON);
  const python = await findExecutable(/^\d/.test(version) ? `python${version}` : version, workload);
  // Not from the working folder, which may hold a module named pip.
  const [venv, place] = [join(folder, 'venv'), { cwd: folder, env: workload.env }];
  await runTool(python, ['-I', '-m', 'venv', '--without-pip', venv], place);
  const pip = ['-m', 'pip', '--python', venv, 'install', '--no-compile', '--retries=1', '--quiet'];
  await runTool(python, [...pip, '--only-binary', ':all:', ...index, ...offline, ...specs], place);
}
