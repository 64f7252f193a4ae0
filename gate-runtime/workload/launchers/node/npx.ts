import { basename, join, resolve } from 'node:path';

import satisfies from 'semver/functions/satisfies.js';

import { AcleError } from '../../../../src/core/errors/errors.js';
import { isFile, jsonOf, stringOf } from '../../../../src/core/platform/disk.js';
import { ancestors } from '../../../../src/core/platform/paths.js';
import { quote } from '../../../../src/core/text/text.js';
import type { Program, Signed, WorkloadOptions } from '../../sources/program.js';
import { some } from '../../sources/selection.js';
import { unsupported } from '../executable.js';
import { installed, type Order } from '../install.js';
import { anyFlag, either, type Flags, type Grammar, readOptions } from '../options.js';
import { Npm } from './npm.js';
import { commandsOf, findPackage } from './packages.js';

const PACKAGE = anyFlag('package', 'p');
const REGISTRY = anyFlag('registry');
/** These decide what npm finds under a name. */
const SOURCE = anyFlag('@[\\w.~-]+:registry userconfig globalconfig tag before');
const SETTINGS = anyFlag('cache cafile proxy https-proxy noproxy');
const SWITCHES = anyFlag(`offline prefer-o(n|ff)line (no-)?strict-ssl legacy-peer-deps force
  (no-)?ignore-scripts`);
const NO_INSTALL = anyFlag('no no-install');

export const NPX: Grammar = {
  launcher: 'npx',
  switches: either(
    SWITCHES,
    NO_INSTALL,
    anyFlag('yes quiet silent no-(update-notifier|audit|fund|progress|color)', 'yqs'),
  ),
  valued: either(PACKAGE, REGISTRY, SOURCE, SETTINGS, anyFlag('loglevel')),
  instead: 'Install the package with npm, and name its command or "node FILE" after "--".',
};
const SPEC = /^((?:@\w[\w.~-]*\/)?\w[\w.~-]*)(?:@([\w.^~<>=*|+ -]*))?$/;

interface Request {
  readonly name: string;
  readonly wanted: string;
  /** The command, if `--package` names the package. */
  readonly command: string | undefined;
}

/**
 * `npx [FLAGS] PACKAGE[@VERSION] …`, with `npx` as it was typed.
 * @param programAt resolves the file of a package's command
 */
export async function npxProgram(
  npx: string,
  words: readonly string[],
  signed: Signed | undefined,
  workload: WorkloadOptions,
  programAt: (file: string, args: readonly string[], others: string[]) => Promise<Program>,
): Promise<Program> {
  const { flags, target, args } = readOptions(words, NPX);
  const [spec = target, ...others] = flags.values(PACKAGE);
  const request = { ...parseSpec(spec), command: flags.has(PACKAGE) ? target : undefined };
  const otherNames = others.map((it) => parseSpec(it).name);
  const npm = new Npm(npx, flags.words(either(REGISTRY, SOURCE, SETTINGS, SWITCHES)), workload);
  if (!signed?.release && others.length === 0) {
    const present = inProject(request, workload.cwd) ?? (await installedGlobally(request, npm));
    if (present !== undefined) return programAt(present, args, []);
  }
  const { name, wanted, command } = request;
  const order: Order = {
    registry: 'npm',
    name,
    wanted,
    options: [...flags.words(REGISTRY), '--', ...others],
    source: [...npm.registrySettings(), ...flags.words(SOURCE)],
    install: (folder, exact) => {
      refuseInstall(flags, name);
      return npm.install(folder, name, exact ?? wanted, others);
    },
    programIn: (folder) =>
      programAt(commandIn(join(folder, 'node_modules', name), command), args, otherNames),
  };
  return installed(order, signed, workload);
}

function parseSpec(spec: string): { name: string; wanted: string } {
  const [, name, wanted = ''] = SPEC.exec(spec) ?? [];
  if (name !== undefined && !/\.(tgz|tar(\.gz)?)$|@\./.test(spec)) return { name, wanted };
  throw unsupported(`${quote(spec)}, which is not a package in a registry`, NPX.instead);
}

function refuseInstall(flags: Flags, name: string): void {
  if (!flags.has(NO_INSTALL)) return;
  throw new AcleError('usage', `${quote(name)} is not installed, and --no forbids it. Install it.`);
}

/** npx's order: the project's own command, one that it installed, then a package that it has. */
function inProject(request: Request, cwd: string): string | undefined {
  const { name, wanted, command } = request;
  if (wanted === '' && command === undefined) {
    const project = ancestors(cwd).find((folder) => isFile(join(folder, 'package.json')));
    const linked = ancestors(cwd).map((folder) => join(folder, 'node_modules', '.bin', name));
    const found = (project && commandsOf(project).get(name)) ?? linked.find(isFile);
    if (found !== undefined) return found;
  }
  return fitting(findPackage(name, cwd)?.real, request);
}

async function installedGlobally(request: Request, npm: Npm): Promise<string | undefined> {
  const { name, wanted, command } = request;
  if (command !== undefined) return undefined;
  const prefix = await npm.setting('prefix');
  const linked = resolve(prefix, 'bin', name);
  if (wanted === '' && isFile(linked)) return linked;
  return fitting(resolve(prefix, 'lib', 'node_modules', name), request);
}

/** A tag, such as `latest`, fits no installed package. */
function fitting(folder: string | undefined, { wanted, command }: Request): string | undefined {
  if (folder === undefined || !isFile(join(folder, 'package.json'))) return undefined;
  const version = stringOf(jsonOf(join(folder, 'package.json'))['version']) ?? '';
  return wanted === '' || satisfies(version, wanted) ? commandIn(folder, command) : undefined;
}

/** npx's rule: the only command, or the one named like the package. */
function commandIn(folder: string, chosen: string | undefined): string {
  const commands = commandsOf(folder);
  const [only, ...more] = new Set(commands.values());
  const file = !chosen && more.length === 0 ? only : commands.get(chosen ?? basename(folder));
  if (file !== undefined) return file;
  const advice =
    commands.size === 0
      ? 'Check the name of the package.'
      : `It has ${some([...commands.keys()])}: use "npx -p PACKAGE COMMAND".`;
  const cause = `The package has no command ${quote(chosen ?? basename(folder))}.`;
  throw new AcleError('server_failed', `${cause} ${advice}`);
}
