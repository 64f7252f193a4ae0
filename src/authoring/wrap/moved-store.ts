import { homedir } from 'node:os';
import { basename, dirname, join } from 'node:path';

import { wrappedPaths } from '../../../gate-runtime/sandbox/wrapped-configs.js';
import { searchPath } from '../../../gate-runtime/workload/launchers/executable.js';
import { objectOf } from '../../core/json/json.js';
import { isFile, isFolder, namesIn, realPath, textOf } from '../../core/platform/disk.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import type { Entry } from './configs.js';
import { EntryEditor } from './editor.js';
import { KNOWN_SERVERS, type KnownServer } from './known-servers.js';
import { pairOf, readWrapped, type Route } from './route.js';
import { type Server, skip } from './server.js';
import { idOf } from './store.js';

/** The file that acle gives a known server in place of one beside its read-only code. */
export interface MovedStore {
  readonly variable: string;
  readonly file: string;
  readonly holds: string;
  /** What the server saved before it was wrapped, which is to be copied there. */
  readonly earlier?: string;
}

type StoreRow = NonNullable<KnownServer['store']> & Pick<KnownServer, 'word' | 'variable'>;

const ROWS = KNOWN_SERVERS.flatMap(({ store, ...row }): StoreRow[] =>
  store ? [{ ...row, ...store }] : [],
);

export async function movedStoreFor(
  server: Server,
  entry: Entry,
  route: Route | undefined,
  home: Home,
): Promise<MovedStore | undefined> {
  for (const row of ROWS) {
    const { variable, holds } = row;
    const word = server.command.find(({ value }) => row.word.test(value));
    if (word === undefined || server.env.has(variable)) continue;
    const inUse = storeOf(route);
    if (inUse !== undefined) return inUse;
    const script = searchPath(word.value, { cwd: server.folder, env: process.env }) ?? word.value;
    const cache = join(homedir(), '.npm', '_npx');
    const real = realPath(script);
    const folders = real
      ? [dirname(real)]
      : namesIn(cache).map((it) => join(cache, it, row.folder));
    const old = folders.flatMap((it) => row.names.map((name) => join(it, name)).find(isFile) ?? []);
    const file = await fileInHome(row, entry, home);
    const stores = [...old, ...[file].filter(isFile)];
    if (new Set(stores.map(textOf)).size <= 1) {
      return { variable, holds, file, earlier: isFile(file) ? undefined : old[0] };
    }
    const cause = `It has kept its ${holds} in ${stores.map((it) => quote(it, 400)).join(' and ')}.`;
    throw skip(
      `${cause} Move the one to keep, name it in the entry's env as ${variable}, and rerun.`,
    );
  }
  return undefined;
}

/** The store in which a wrapped entry has saved something, unless the entry itself names a file. */
export function savedStoreOf({ fields }: Entry): MovedStore | undefined {
  const store = storeOf(readWrapped(fields)?.route);
  if (store === undefined || objectOf(fields['env'])[store.variable] !== undefined)
    return undefined;
  return isFile(store.file) ? store : undefined;
}

/** Points an unwrapped entry at its store. Otherwise the server would start with an empty one. */
export function withStore(
  text: string,
  { config, at, dialect }: Entry,
  { variable, file }: MovedStore,
): string {
  const editor = new EntryEditor(text, config.path, at);
  const anchor = Object.keys(objectOf(editor.entry[dialect.env])).at(-1);
  if (anchor === undefined) {
    editor.set(dialect.env, { [variable]: file }, dialect.command);
    return editor.text;
  }
  const env = new EntryEditor(text, config.path, [...at, dialect.env]);
  env.set(variable, file, anchor);
  return env.text;
}

function storeOf(route: Route | undefined): MovedStore | undefined {
  for (const [variable, file] of (route?.env ?? []).map(pairOf)) {
    const row = ROWS.find((it) => it.variable === variable);
    if (row) return { variable, file, holds: row.holds };
  }
  return undefined;
}

/** A renamed project whose file was restored from git gets the store that it left behind. */
async function fileInHome(
  { names, holds, variable }: StoreRow,
  entry: Entry,
  home: Home,
): Promise<string> {
  const fileFor = (path: string): string =>
    join(`${home.root}-data`, idOf({ ...entry, config: { path } }), names[0]);
  const own = fileFor(entry.config.path);
  if (isFile(own) || !isFolder(join(home.root, 'wrap'))) return own;
  const configs = await wrappedPaths(home);
  const isInUse = (file: string): boolean =>
    configs.some((path) => textOf(path).includes(basename(dirname(file))));
  const gone = configs.filter((path) => !isFile(path));
  const [left = own, ...others] = gone.map(fileFor).filter((it) => isFile(it) && !isInUse(it));
  if (others.length === 0) return left;
  const cause = `Projects that have since moved kept ${holds} in ${[left, ...others].map((it) => quote(it, 400)).join(', ')}.`;
  throw skip(`${cause} Name one, or a new file, in the entry's env as ${variable}, and rerun.`);
}
