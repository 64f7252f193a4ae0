import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';

import { searchPath } from '../../../gate-runtime/workload/launchers/executable.js';
import { storesBeside } from '../../../gate-runtime/workload/sources/data.js';
import { type Code, digestListing } from '../../../gate-runtime/workload/sources/program.js';
import { looksLikeCode, looksLikeData } from '../../../gate-runtime/workload/sources/selection.js';
import { locateCode, measureCode } from '../../../gate-runtime/workload/stage.js';
import type { Need } from '../../core/errors/need.js';
import type { DeclaredWorkload, Manifest } from '../../core/manifest/format.js';
import {
  isFile,
  jsonOf,
  namesIn,
  realPath,
  relativePath,
  textOf,
} from '../../core/platform/disk.js';
import { isWithin, isWithinAny } from '../../core/platform/paths.js';
import type { Home } from '../../core/storage/home.js';
import { quote, shellWord } from '../../core/text/text.js';
import { KNOWN_SERVERS } from './known-servers.js';
import { skip, type Started } from './server.js';
import { isShared } from './wide-folders.js';

const LOADS_SETTINGS = /dotenv|["'`/]\.env["'`]/i;

/**
 * A confined server runs from a copy of its code, where it would answer as if its data had never
 * been. Only the code says that these files are its own, so a person has to grant them.
 * @throws `usage`, with the command that does so
 */
export function requireDataGranted(
  server: Started,
  code: Code | undefined,
  granted: readonly string[],
  name = 'NAME',
): void {
  if (code === undefined || namesItsStore(server)) return;
  const real = granted.map((path) => realPath(path) ?? path);
  const unseen = storesBeside(code).filter((path) => !real.some((it) => isWithin(it, path)));
  if (unseen[0] === undefined) return;
  // SQLite makes its journal beside the database.
  const needed = unseen.map((path) =>
    /\.(db|sqlite3?)$/i.test(path) && !isShared(dirname(path)) ? dirname(path) : path,
  );
  const flags = [...new Set(needed)].map((path) => `--write ${shellWord(path)}`).join(' ');
  const cause = `It keeps data beside its code, in ${quote(unseen[0], 400)}, and would not see that.`;
  throw skip(`${cause} To grant it, run: acle wrap --server ${shellWord(name)} ${flags}`);
}

/**
 * A copy of the code never holds a `.env`. A server that looks for one there is refused nothing
 * that a trace would show, and goes on without its settings.
 */
export function settingsBeside(code: Code | undefined, granted: readonly string[]): Need[] {
  if (code === undefined) return [];
  const own = code.files
    .filter((file) => looksLikeCode(file) && !/(^|\/)(node_modules|site-packages)\//.test(file))
    .map((file) => join(code.root, file));
  const real = granted.map((path) => realPath(path) ?? path);
  const unseen = [...new Set([code.root, ...own.map(dirname)])]
    .map((folder) => join(folder, '.env'))
    .filter((path) => isFile(path) && !isWithinAny(real, realPath(path) ?? path));
  const isLoaded = unseen.length > 0 && own.some((file) => LOADS_SETTINGS.test(textOf(file)));
  return isLoaded ? unseen.map((value) => ({ flag: '--read', value })) : [];
}

/**
 * Whether a file that the server may write is still pinned as its code, and so read-only. The
 * server must then be drafted again.
 * @throws `usage` if that would also sign changed code
 */
export async function pinsGrantedData(
  server: Started,
  { workload }: Manifest,
  { writes, home }: { readonly writes: readonly string[]; readonly home: Home },
): Promise<boolean> {
  const code = codeOf(server, workload);
  if (code === undefined) return false;
  const files = code.files.map((file) => join(code.root, file));
  const stores = storesBeside(code);
  const data = writes
    .map((path) => files.filter((file) => isWithin(realPath(path) ?? path, file)))
    .flatMap((inside) =>
      inside.some(looksLikeCode) ? inside.filter((it) => stores.includes(it)) : inside,
    );
  if (data[0] === undefined) return false;
  if (digestListing(await measureCode(code, home)) === workload?.digest) return true;
  const cause = `${quote(data[0], 400)} is pinned as part of its code, which has changed.`;
  throw skip(`${cause} To accept the code as it is now, add --refresh.`);
}

/** acle installs a package anew, so nothing that it saved in npx's own cache can be granted. */
export function refuseDataInNpxCache(server: Started, workload: DeclaredWorkload): void {
  const { package: release, files } = workload;
  if (release?.registry !== 'npm' || namesItsStore(server)) return;
  const cache = join(homedir(), '.npm', '_npx');
  const [found] = namesIn(cache).flatMap((id) => {
    const root = join(cache, id, 'node_modules', release.name);
    // Another version may ship other files, which are not its data.
    const isSame = jsonOf(join(root, 'package.json'))['version'] === release.version;
    return storesBeside({ root, files })
      .filter((path) => !files.includes(relativePath(root, path)))
      .filter((path) => isSame || looksLikeData(path));
  });
  if (found === undefined) return;
  const cause = `It keeps data beside its code, in ${quote(found, 400)}, and would not see that.`;
  throw skip(`${cause} Move it, name the new place in the server's entry, and run this again.`);
}

/** The pinned code, if one of the command's words names its script. Finding it runs nothing. */
export function codeOf(
  { command, folder }: Started,
  workload?: DeclaredWorkload,
): Code | undefined {
  if (workload === undefined || workload.package) return undefined;
  for (const [index, { value }] of command.entries()) {
    const found = index === 0 ? searchPath(value, { cwd: folder, env: process.env }) : undefined;
    const entry = realPath(found ?? resolve(folder, value));
    const isListed = workload.files.some((file) => entry?.endsWith(`/${file}`));
    if (entry !== undefined && isListed && isFile(entry)) return locateCode(entry, workload.files);
  }
  return undefined;
}

/** A known server is told where its store is, by its entry or else by acle. */
function namesItsStore({ command, env }: Started): boolean {
  return KNOWN_SERVERS.some(
    ({ store, variable, word }) =>
      store && (env.has(variable) || command.some(({ value }) => word.test(value))),
  );
}
