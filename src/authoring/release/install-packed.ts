import { writeFile } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';

import { runTool, searchPath } from '../../../gate-runtime/workload/launchers/executable.js';
import { readUserFile } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { objectOf } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { launchArguments } from '../../core/manifest/launch.js';
import { isFile, jsonOf } from '../../core/platform/disk.js';
import { isWheel, requirePacked } from '../../core/registry/archive.js';
import { requireWorkload } from '../../core/registry/provenance.js';

interface Packed {
  readonly file: string;
  readonly manifest: Manifest;
  /** How the author starts the server in the checkout. It may be empty. */
  readonly command: readonly string[];
  readonly vars: ReadonlyMap<string, string>;
}

/**
 * Installs an npm tarball or a wheel into an empty folder with only its declared dependencies, as a
 * stranger would get it. No install script runs.
 * @returns the command that starts the installed server
 */
export async function installPacked(
  { file, manifest, command, vars }: Packed,
  folder: string,
): Promise<string[]> {
  const [archive, workload] = [await readUserFile(file, 'tarball'), requireWorkload(manifest)];
  await requirePacked(archive, workload, file);
  if (!isWheel(archive) && !workload.files.includes('package.json')) {
    throw new AcleError(
      'usage',
      `${file} is neither an npm tarball nor a wheel. Give one of those.`,
    );
  }
  const { root, bin } = await (isWheel(archive) ? installWheel : installTarball)(
    resolve(file),
    folder,
  );
  const [program = '', ...words] = command;
  if (root !== undefined) {
    const signedAs = (word: string): string | undefined =>
      workload.files
        .filter((it) => resolve(word).endsWith(`/${it}`))
        .sort((a, b) => b.length - a.length)[0];
    const at = command.findIndex((word) => isFile(word) && signedAs(word) !== undefined);
    if (at !== -1) return command.with(at, join(root, signedAs(command[at] ?? '') ?? ''));
  } else if (/^python[\d.]*$/.test(basename(program)) && words.includes('-m')) {
    // -I keeps the checkout off the import path.
    return [join(bin, 'python'), '-I', ...words];
  }
  const { launch } = manifest;
  const at = command.findLastIndex((word) => basename(word) === launch?.command);
  if (launch)
    return [
      join(bin, launch.command),
      ...(at === -1 ? launchArguments(manifest, vars) : command.slice(at + 1)),
    ];
  if (!/^(node|python[\d.]*)$/.test(basename(program)) && isFile(join(bin, basename(program)))) {
    return [join(bin, basename(program)), ...words];
  }
  const advice = 'End with "-- node FILE" or "-- python -m MODULE", or give the package a command.';
  throw new AcleError('usage', `acle can't tell how to start what ${file} holds. ${advice}`);
}

async function installTarball(file: string, cwd: string): Promise<{ root?: string; bin: string }> {
  await writeFile(join(cwd, 'package.json'), '{}');
  const quiet = ['--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error'];
  await runTool('npm', ['install', ...quiet, file], { cwd, env: process.env });
  const [name = ''] = Object.keys(objectOf(jsonOf(join(cwd, 'package.json'))['dependencies']));
  return { root: join(cwd, 'node_modules', name), bin: join(cwd, 'node_modules', '.bin') };
}

async function installWheel(file: string, cwd: string): Promise<{ root?: string; bin: string }> {
  const [venv, place] = [join(cwd, 'venv'), { cwd, env: process.env }];
  const install = ['install', '--quiet', '--only-binary', ':all:', file];
  if (searchPath('uv', place) === undefined) {
    await runTool('python3', ['-I', '-m', 'venv', '--without-pip', venv], place);
    await runTool('python3', ['-m', 'pip', '--python', venv, ...install], place);
  } else {
    await runTool('uv', ['venv', '--quiet', venv], place);
    await runTool('uv', ['pip', ...install, '--python', venv], place);
  }
  return { bin: join(venv, 'bin') };
}
