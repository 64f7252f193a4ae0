import { hash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';

import { AcleError } from '../../../../src/core/errors/errors.js';
import { isFile, isFolder, textOf } from '../../../../src/core/platform/disk.js';
import { ancestors } from '../../../../src/core/platform/paths.js';
import { quote } from '../../../../src/core/text/text.js';
import type { Program, WorkloadOptions } from '../../sources/program.js';
import { hold, shelf, withDraft } from '../../store/cache-folders.js';
import { findScript, unsupported } from '../executable.js';
import { publishInstall } from '../install.js';
import { notInstalled } from '../install.js';
import { anyFlag, either } from '../options.js';
import { type PythonEnvironment, pythonEnvironment } from './environment.js';
import { consoleScript, programOf, startOf } from './program.js';
import type { PythonStart } from './runtime.js';
import { Uv } from './uv.js';
import {
  MODULE,
  PROJECT,
  PYTHON,
  requirementsWith,
  SELECTION,
  settle,
  type UvLine,
  WITH,
  WITH_FILE,
} from './uv-flags.js';
import { findProject, inlineMetadata } from './uv-project.js';
import { type Basis, PROJECT_FILES, sync } from './uv-sync.js';

/** An install's virtualenvs. An earlier one hides a later one, as uv's own layers do. */
const LAYERS = ['with', 'built', 'venv'] as const;
const SCRIPT = /\.pyw?$/;

/** `uv run [FLAGS] …`. The environment is made in acle's home, and the project's own is left alone. */
export async function uvRunProgram(
  typed: string,
  line: UvLine,
  around: WorkloadOptions,
): Promise<Program> {
  const { cwd, flags } = settle(line.flags, around.cwd);
  const workload = { ...around, cwd };
  const uv = new Uv(typed, flags, workload);
  const file = resolve(cwd, line.target);
  const isScript = SCRIPT.test(file) || flags.has(anyFlag('script', 's'));
  const script = isScript && inlineMetadata(findScript(line.target, cwd)) ? file : undefined;
  const isUnmanaged = script ?? flags.has(anyFlag('no-project no-sync'));
  const project = isUnmanaged ? undefined : findProject(flags.values(PROJECT).at(-1) ?? cwd);
  const { environment, dedicated } = await environmentFor(uv, { project, script }).catch(
    (error: unknown) => {
      throw notInstalled(basename(project?.folder ?? line.target), error);
    },
  );
  const start = startIn(environment, line, isScript, workload);
  return { ...programOf({ ...start, dedicated, env: await uv.variables() }, workload), cwd };
}

function startIn(
  environment: PythonEnvironment,
  { flags, target, args }: UvLine,
  isScript: boolean,
  workload: WorkloadOptions,
): PythonStart {
  if (flags.has(MODULE)) return startOf(environment, ['-m', target, ...args], workload);
  if (/^python[\d.]*$/.test(target)) return startOf(environment, args, workload);
  const command = isScript ? undefined : consoleScript(target, environment);
  if (command === undefined) {
    if (isScript || isFolder(resolve(workload.cwd, target))) {
      return startOf(environment, [target, ...args], workload);
    }
    const advice = 'Name a script, or a command of the project or of one of its packages.';
    throw unsupported(`${quote(target)}, which is no command of this environment`, advice);
  }
  // A command such as `fastmcp run server.py:app` only hosts the server, which is that file.
  const at = args[0] === 'run' ? args.findIndex((word) => /\.py(:[\w.]+)?$/.test(word)) : -1;
  if (at === -1) return { environment, ...command, flags: [], args };
  const [name = '', object = ''] = (args[at] ?? '').split(/(?<=\.py)(?=:[\w.]+$)/);
  const entry = findScript(name, workload.cwd);
  const host = { starter: command.starter, at, object };
  return { environment, entry, importRoot: dirname(entry), host, flags: [], args };
}

/** It is `dedicated` unless the command runs on a Python that has the user's other packages. */
async function environmentFor(
  uv: Uv,
  basis: Basis,
): Promise<{ environment: PythonEnvironment; dedicated: boolean }> {
  const { flags, workload } = uv;
  const found = (basis.project ?? basis.script) ? undefined : await findPython(uv);
  const base = found === undefined ? undefined : await pythonEnvironment(found, workload);
  if (base && !flags.has(either(WITH, WITH_FILE))) return { environment: base, dedicated: false };
  const folder = await installFor(uv, basis, base?.interpreter.path);
  const pythons = LAYERS.map((layer) => join(folder, layer, 'bin/python')).filter(isFile);
  const [top, ...rest] = await Promise.all(pythons.map((it) => pythonEnvironment(it, workload)));
  if (top === undefined) {
    throw new AcleError('server_failed', `The Python of ${folder} is gone. Delete that folder.`);
  }
  const below = base && isFile(resolve(found ?? '', '../../pyvenv.cfg')) ? [base] : [];
  const sites = [top, ...rest, ...below].flatMap((it) => it.sites);
  return { environment: { ...top, sites }, dedicated: true };
}

/** uv would ask a virtualenv's Python about itself, and so run its packages' `.pth` files. */
async function findPython(uv: Uv): Promise<string> {
  const { flags, workload } = uv;
  const from = flags.values(PROJECT).at(-1) ?? workload.cwd;
  const near = [workload.env['VIRTUAL_ENV'], ...ancestors(from).map((it) => join(it, '.venv'))];
  const venv = near.flatMap((it) => (it ? join(it, 'bin/python') : [])).find(isFile);
  if (venv !== undefined && !flags.has(either(PYTHON, anyFlag('isolated')))) return venv;
  return uv.run(['python', 'find', '--system', '--no-project', ...flags.values(PYTHON).slice(-1)]);
}

async function installFor(uv: Uv, basis: Basis, python: string | undefined): Promise<string> {
  const { flags, workload } = uv;
  const { project, script } = basis;
  const folderNow = (): string => {
    const folders = project ? [project.folder, project.root] : [];
    const files = folders.flatMap((folder) => PROJECT_FILES.map((name) => join(folder, name)));
    const key = [
      ...[basis, python, script && inlineMetadata(script), requirementsWith(flags)],
      ...[uv.resolving, flags.words(either(SELECTION, PYTHON))],
      ...[...files, `${script}.lock`, ...flags.values(WITH_FILE)].map(textOf),
    ];
    const name = hash('sha256', JSON.stringify(key), 'hex').slice(0, 32);
    return join(shelf(workload.home, 'installs'), name);
  };
  if (!isFolder(folderNow())) {
    if (workload.offline) throw new AcleError('unreachable', 'Its packages are not installed yet.');
    workload.log.info('Installing the packages for uv run');
    await withDraft(workload.home, async (draft) => {
      await fill(draft, uv, basis, python);
      // Named only now, since uv may have written the project's lock file.
      await publishInstall(draft, folderNow(), workload);
    });
  }
  hold(folderNow());
  return folderNow();
}

async function fill(draft: string, uv: Uv, basis: Basis, given: string | undefined): Promise<void> {
  const { flags, workload } = uv;
  const pins = given === undefined ? await sync(draft, uv, basis) : '';
  const base =
    given ?? (await pythonEnvironment(join(draft, 'venv/bin/python'), workload)).interpreter.path;
  const files = flags.values(WITH_FILE);
  const what = [...files.map((file) => `--requirements=${file}`), ...requirementsWith(flags)];
  if (what.length === 0) return;
  const preferred = join(draft, 'preferred.txt');
  writeFileSync(preferred, pins);
  const make = (more: string[]): Promise<void> =>
    uv.makeEnvironment(join(draft, 'with'), [`--python=${base}`], [...more, ...what]);
  // Like uv, it keeps to the project's versions unless `--with` needs others.
  await uv.withWheels(
    (links) => make([...links, `--constraints=${preferred}`]).catch(() => make(links)),
    {
      args: ['pip', 'install', '--system', '--target=packages', ...uv.resolving, ...what],
      shown: files,
    },
  );
}
