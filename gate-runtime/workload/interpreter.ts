import { dirname, join } from 'node:path';

import { silentLog } from '../../src/core/errors/log.js';
import { isFolder, namesIn } from '../../src/core/platform/disk.js';
import { isWithin } from '../../src/core/platform/paths.js';
import type { Home } from '../../src/core/storage/home.js';
import { digestListing } from './sources/contents.js';
import type { Interpreter } from './sources/program.js';
import { privateCopy } from './store/copy.js';
import { measure } from './store/measure.js';
import type { Mount } from './workload.js';

const SYSTEM = ['/usr', '/bin', '/sbin', '/lib'];
/** Package managers whose programs load libraries from all over one read-only tree. */
const STORES = ['/nix/store', '/gnu/store', '/home/linuxbrew/.linuxbrew'];

export async function digestInterpreter(
  { path, library }: Interpreter,
  home: Home,
): Promise<string> {
  const files = [{ path: 'executable', source: path }];
  if (library !== undefined) files.push({ path: 'library', source: library });
  return digestListing(await measure(files, home));
}

/** What an interpreter from nvm, pyenv, uv or conda needs besides the system's own folders. */
export async function interpreterMounts(interpreter: Interpreter, home: Home): Promise<Mount[]> {
  if (SYSTEM.some((folder) => isWithin(folder, interpreter.path))) return [];
  const shown = installation(interpreter.path);
  const mounts = shown.map((path) => ({ source: path, target: path }));
  for (const target of interpreter.hidden ?? []) {
    if (!isFolder(target) || !shown.some((folder) => isWithin(folder, target))) continue;
    const empty = await privateCopy({ files: [] }, home, silentLog);
    mounts.push({ source: empty.folder, target });
  }
  return mounts;
}

function installation(executable: string): string[] {
  const store = STORES.find((folder) => isWithin(folder, executable));
  if (store !== undefined) return [store];
  const prefix = dirname(dirname(executable));
  const holdsRuntime = (folder: string): boolean =>
    namesIn(folder).some((name) => /^(lib(node|python|ruby).*\.so|python3\.\d+)/.test(name));
  const libraries = ['lib', 'lib64'].map((name) => join(prefix, name)).filter(holdsRuntime);
  const fromConda = isFolder(join(prefix, 'conda-meta')) ? ['ssl', 'share/zoneinfo'] : [];
  const data = fromConda.map((name) => join(prefix, name)).filter(isFolder);
  return [executable, ...(prefix === '/' ? [] : libraries), ...data];
}
