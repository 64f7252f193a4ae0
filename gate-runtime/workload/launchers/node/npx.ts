import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';

import { AcleError } from '../../../../src/core/errors/errors.js';
import { isObject, objectOf, own } from '../../../../src/core/json/json.js';
import {
  isFile,
  jsonOf,
  realPath,
  staysWithin,
  stringOf,
} from '../../../../src/core/platform/disk.js';
import { ancestors } from '../../../../src/core/platform/paths.js';
import { quote } from '../../../../src/core/text/text.js';
import type { Release, WorkloadOptions } from '../../sources/program.js';
import { some } from '../../sources/selection.js';
import { findExecutable, runTool, unsupported } from '../executable.js';
import { installed, type Order } from '../install.js';
import { type Grammar, readOptions } from '../options.js';
import { findPackage } from './packages.js';

const GRAMMAR: Grammar = {
  launcher: 'npx',
  ignored: /^(-[yqs]|--(yes|quiet|silent|prefer-(off|on)line|ignore-scripts|no-update-notifier))$/,
  valued: { '-p': 'package', '--package': 'package', '--registry': 'registry' },
  instead: 'Install the package with npm, and name its command or "node FILE" after "--".',
};
const SPEC = /^((?:@\w[\w.~-]*\/)?\w[\w.~-]*)(?:@([\w.^~<>=*|+ -]*))?$/;

// npm prepares a git dependency by running its scripts, whatever --ignore-scripts says.
const RUN_NOTHING = ['--ignore-scripts', '--git=acle-installs-nothing-from-git'];
const QUICKLY = ['--no-audit', '--no-fund', '--no-update-notifier', '--loglevel=error'];
const FEW_RETRIES = ['--fetch-retries=1', '--fetch-retry-mintimeout=1000'];

/** Turns `npx [-y] PACKAGE[@VERSION] …` into the command of an installed package. */
export async function resolveNpx(
  words: readonly string[],
  signed: Release | undefined,
  workload: WorkloadOptions,
): Promise<{ command: string[]; release?: Release }> {
  const { values, target, args } = readOptions(words, GRAMMAR);
  const [spec = target, ...others] = values('package');
  const { name, wanted } = parseSpec(spec);
  const binName = values('package').length > 0 ? target : undefined;
  const local = signed || wanted || binName ? undefined : inProject(name, workload.cwd);
  if (local !== undefined) return { command: [local, ...args] };

  others.forEach(parseSpec);
  const options = [...values('registry').map((url) => `--registry=${url}`), '--', ...others];
  const order: Order = {
    ...{ registry: 'npm', name, wanted, options },
    install: (folder, exact) => install(order, folder, exact, workload),
  };
  const { folder, release } = await installed(order, signed, workload);
  return { command: [binOf(join(folder, 'node_modules', name), binName), ...args], release };
}

function parseSpec(spec: string): { name: string; wanted: string } {
  const [, name, wanted = ''] = SPEC.exec(spec) ?? [];
  if (name !== undefined && !/\.(tgz|tar(\.gz)?)$|@\./.test(spec)) return { name, wanted };
  throw unsupported(`${quote(spec)}, which is not a package in a registry`, GRAMMAR.instead);
}

/** Like npx, prefers what the project in the working folder has installed. */
function inProject(name: string, cwd: string): string | undefined {
  const bins = ancestors(cwd).map((folder) => join(folder, 'node_modules', '.bin', name));
  const folder = findPackage(name, cwd)?.real;
  return bins.find(isFile) ?? (folder && binOf(folder, undefined));
}

async function install(
  { name, wanted, options }: Order,
  folder: string,
  exact: string | undefined,
  workload: WorkloadOptions,
): Promise<string> {
  writeFileSync(join(folder, 'package.json'), '{}\n');
  const npm = await findExecutable('npm', workload);
  const place = ['--prefix', folder, '--global=false', '--package-lock'];
  const spec = `${name}@${exact ?? (wanted || 'latest')}`;
  const args = ['install', ...place, ...RUN_NOTHING, ...QUICKLY, ...FEW_RETRIES, ...options, spec];
  await runTool(npm, args, { cwd: folder, env: workload.env });
  const scripted = Object.entries(objectOf(jsonOf(join(folder, 'package-lock.json'))['packages']))
    .filter(([path, entry]) => objectOf(entry)['hasInstallScript'] && realPath(join(folder, path)))
    .map(([path]) => path.replace(/.*node_modules\//, ''));
  if (scripted.length > 0) {
    const skipped = `The install scripts of ${some(scripted)} were not run.`;
    workload.log.warn(`${skipped} If the server needs them: ${GRAMMAR.instead}`);
  }
  return stringOf(jsonOf(join(folder, 'node_modules', name, 'package.json'))['version']) ?? '';
}

/** npx's rule: the only command, or the one named like the package. */
function binOf(folder: string, chosen: string | undefined): string {
  const { bin } = jsonOf(join(folder, 'package.json'));
  const bins = isObject(bin) ? bin : { ...(bin !== undefined && { [basename(folder)]: bin }) };
  const files = [...new Set(Object.values(bins))];
  const only = chosen === undefined && files.length === 1 ? files[0] : undefined;
  const file = stringOf(only ?? own(bins, chosen ?? basename(folder)));
  if (file !== undefined && staysWithin(folder, join(folder, file))) return join(folder, file);
  const names = Object.keys(bins);
  const advice =
    names.length === 0
      ? 'Check the name of the package.'
      : `It has ${some(names)}: use "npx -p PACKAGE COMMAND".`;
  const cause = `The package has no command ${quote(chosen ?? basename(folder))}.`;
  throw new AcleError('server_failed', `${cause} ${advice}`);
}
