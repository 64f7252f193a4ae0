import { hash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

import { execa } from 'execa';
import { lock } from 'proper-lockfile';

const CACHE = fileURLToPath(new URL('../../.cache/tools', import.meta.url));

/** A virtualenv with these PyPI requirements. Its console scripts are in `bin`. */
export async function pythonEnv(...requirements: string[]) {
  const root = await installOnce('pypi', requirements, async (folder) => {
    await execa('python3', ['-m', 'venv', folder]);
    if (requirements.length === 0) return;
    await execa(join(folder, 'bin', 'python'), ['-m', 'pip', 'install', '-q', ...requirements]);
  });
  return { root, bin: join(root, 'bin'), python: join(root, 'bin', 'python') };
}

/** uv from PyPI. `bin` is the folder to put on PATH. */
export async function uv() {
  const root = await installOnce('uv', ['uv'], async (folder) => {
    await execa('python3', ['-m', 'pip', 'install', '-q', '--target', folder, 'uv']);
  });
  return { bin: join(root, 'bin'), uv: join(root, 'bin', 'uv'), uvx: join(root, 'bin', 'uvx') };
}

/** npm packages, installed without their scripts. Their commands are in `bin`. */
export async function npmPackages(...specs: string[]) {
  const root = await installOnce('npm', specs, async (folder) => {
    writeFileSync(join(folder, 'package.json'), '{ "private": true }\n');
    const quietly = ['--ignore-scripts', '--no-audit', '--no-fund'];
    await execa('npm', ['install', '--prefix', folder, ...quietly, ...specs], { cwd: folder });
  });
  return { root, modules: join(root, 'node_modules'), bin: join(root, 'node_modules', '.bin') };
}

/** Programs from conda-forge, such as `nodejs=24`. Guard the test with `lacks('micromamba')`. */
export async function condaPrograms(...specs: string[]) {
  const root = await installOnce('conda', specs, async (folder) => {
    const channel = ['--override-channels', '-c', 'conda-forge'];
    await execa('micromamba', [
      'create',
      '-y',
      '-q',
      '-p',
      join(folder, 'env'),
      ...channel,
      ...specs,
    ]);
  });
  return { root: join(root, 'env'), bin: join(root, 'env', 'bin') };
}

/** A Debian package, unpacked and not installed, since installing would start its service. */
export async function debianPrograms(name: string) {
  const root = await installOnce('debian', [name], async (folder) => {
    const download = () => execa('apt-get', ['download', '-qq', name], { cwd: folder });
    // A fresh machine has no list of packages yet.
    await download().catch(() => execa('apt-get', ['update', '-qq']).then(download));
    const [archive = ''] = readdirSync(folder);
    await execa('dpkg', ['-x', archive, '.'], { cwd: folder });
  });
  return { bin: join(root, 'usr', 'bin') };
}

/**
 * Virtualenvs and conda prefixes can't be moved, so each is built in place under a lock, and
 * counts only once it is marked complete.
 */
export async function installOnce(
  kind: string,
  specs: string[],
  install: (folder: string) => Promise<void>,
) {
  const name = `${kind}-${hash('sha256', specs.toSorted().join('\n'), 'hex').slice(0, 12)}`;
  mkdirSync(join(CACHE, name), { recursive: true });
  const folder = realpathSync(join(CACHE, name));
  const marker = join(folder, '.complete');
  if (existsSync(marker)) return folder;
  const retries = { retries: 1800, factor: 1, minTimeout: 500 };
  const release = await lock(folder, { stale: 60_000, retries });
  try {
    if (existsSync(marker)) return folder;
    for (const left of readdirSync(folder)) rmSync(join(folder, left), { recursive: true });
    await install(folder);
    writeFileSync(marker, `${specs.join('\n')}\n`);
    return folder;
  } finally {
    await release();
  }
}
