import { rmSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';

import { AcleError } from '../../../../src/core/errors/errors.js';
import { textOf } from '../../../../src/core/platform/disk.js';
import { anyFlag, either } from '../options.js';
import { normalName } from './distributions.js';
import { pythonEnvironment } from './environment.js';
import { indexLines, needsBuild, RUN_NOTHING, type Uv } from './uv.js';
import { PYTHON, SELECTION } from './uv-flags.js';
import { inlineMetadata, nameOfProject, type Project, writeEditable } from './uv-project.js';

const LOCKING = anyFlag('locked frozen');
/** All that uv reads of a project to know what it depends on. */
export const PROJECT_FILES = ['pyproject.toml', 'uv.lock', 'uv.toml', '.python-version'];

/** What decides an environment's packages: a project, a script's own block, or neither. */
export interface Basis {
  readonly project?: Project | undefined;
  readonly script?: string | undefined;
}

/** Installs what a project or a script depends on, and gives those versions as constraints. */
export async function sync(draft: string, uv: Uv, { project, script }: Basis): Promise<string> {
  const { flags, workload } = uv;
  const [venv, root] = [join(draft, 'venv'), project?.root ?? dirname(script ?? '')];
  const subject = project ? [`--project=${project.folder}`] : [`--script=${script}`];
  const chosen = [...subject, ...uv.resolving, ...flags.words(either(SELECTION, PYTHON))];
  const places = { UV_PROJECT_ENVIRONMENT: venv, VIRTUAL_ENV: venv };
  const texts = project ? ['pyproject.toml', 'uv.toml'].map((it) => textOf(join(root, it))) : [];
  const settings = [...texts, (script && inlineMetadata(script)?.replace(/^# ?/gm, '')) ?? '']
    .flatMap((text) =>
      text.split(/^(?=\[)/m).filter((table) => /^(\[+(tool\.uv|index)|[^[])/.test(table)),
    )
    .flatMap(indexLines);
  const pins = project ? await lockedVersions(uv, chosen, places) : [];
  const local = pins
    .flatMap((it) => /^(?:-e )?(\.\S*|\/\S+)/.exec(it)?.[1] ?? [])
    .map((it) => resolve(root, it));
  const without = (names: string[]): string[] => names.map((it) => `--no-install-package=${it}`);
  const folders = local.filter((folder) => nameOfProject(folder) !== '');
  const words = [
    'sync',
    ...chosen,
    ...(project ? ['--frozen', ...without(folders.map(nameOfProject))] : []),
  ];
  const install = async (links: string[], wheels: string[]): Promise<void> => {
    rmSync(venv, { recursive: true, force: true });
    if (!project) {
      await uv.run([...words, '--active', ...RUN_NOTHING, ...links], places);
      return;
    }
    // A lock file names each archive, so a wheel that was built from one goes into a layer.
    const built = wheels.filter((wheel) => pins.some((pin) => isBuiltFor(pin, wheel)));
    await uv.run([...words, ...RUN_NOTHING, ...without(built.map(nameOf))], places);
    if (built.length === 0) return;
    const { path } = (await pythonEnvironment(join(venv, 'bin/python'), workload)).interpreter;
    await uv.makeEnvironment(join(draft, 'built'), [`--python=${path}`], ['--no-deps', ...built]);
  };
  const descriptions = [root, ...(project ? [project.folder] : []), ...folders].flatMap((folder) =>
    PROJECT_FILES.map((name) => join(folder, name)),
  );
  await uv.withWheels(install, { args: words, settings, shown: script ? [script] : descriptions });
  const { sites } = await pythonEnvironment(join(venv, 'bin/python'), workload);
  for (const folder of folders) writeEditable(folder, sites[0] ?? '');
  return pins.filter((it) => /^[\w.-]+==/.test(it)).join('\n');
}

/** Brings the project's lock file up to date, as `uv run` does, and gives what it selects. */
async function lockedVersions(
  uv: Uv,
  chosen: readonly string[],
  places: Record<string, string>,
): Promise<string[]> {
  const words = ['export', '--no-hashes', '--no-build', ...chosen, ...uv.flags.words(LOCKING)];
  const exported = await uv.run(words, places).catch((error: unknown) => {
    if (!needsBuild(error)) throw error;
    const cause =
      "The project's lock file is missing or out of date, and writing it takes a build.";
    throw new AcleError('usage', `${cause} Run "uv lock" in the project, then this again.`);
  });
  return exported.split('\n');
}

function nameOf(wheel: string): string {
  return normalName(basename(wheel).split('-')[0] ?? '');
}

/** Whether a wheel is the one for a locked `NAME==VERSION`, or `NAME @ URL`. */
function isBuiltFor(pin: string, wheel: string): boolean {
  const [, name, version] = /^([\w.-]+)(?:==(\S+)| @ )/.exec(pin) ?? [];
  const isFromUrl = version === undefined && !wheel.includes('/pypi/');
  return name === nameOf(wheel) && (isFromUrl || version === basename(wheel).split('-')[1]);
}
