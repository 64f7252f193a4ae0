import { homedir } from 'node:os';
import { basename, dirname, join } from 'node:path';

import {
  isFile,
  isFolder,
  namesIn,
  realPath,
  textOf,
} from '../../../gate-runtime/workload/disk.js';
import { searchPath } from '../../../gate-runtime/workload/launchers/executable.js';
import { objectOf } from '../../core/json/json.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { wrappedPaths } from './backups.js';
import type { Entry } from './configs.js';
import { EntryEditor } from './editor.js';
import { MEMORY_VARIABLE, pairOf, readWrapped, type Route } from './route.js';
import { type Server, skip } from './server.js';
import { idOf } from './store.js';

/**
 * Unless it is told otherwise, the official memory server saves beside its own code, which is
 * read-only under acle. This is the file that it gets instead, if this entry is such a server.
 */
export async function memoryFileFor(
  server: Server,
  entry: Entry,
  route: Route | undefined,
  home: Home,
): Promise<string | undefined> {
  const word = server.command.find(({ value }) =>
    /[/-]server-memory\b|^mcp-server-memory/.test(value),
  );
  if (word === undefined || server.env.has(MEMORY_VARIABLE)) return undefined;
  const inUse = route && memoryFileOf(route);
  if (inUse !== undefined) return inUse;
  const script = searchPath(word.value, { cwd: server.folder, env: process.env }) ?? word.value;
  const cache = join(homedir(), '.npm', '_npx');
  const inCache = 'node_modules/@modelcontextprotocol/server-memory/dist';
  const real = realPath(script);
  const folders = real ? [dirname(real)] : namesIn(cache).map((it) => join(cache, it, inCache));
  const old = folders
    .flatMap((it) => [join(it, 'memory.jsonl'), join(it, 'memory.json')])
    .find(isFile);
  if (old === undefined) return fileInHome(entry, home);
  const cause = `It keeps its memories beside its code, in ${quote(old, 400)}.`;
  throw skip(
    `${cause} Move that file, name it in the entry's env as ${MEMORY_VARIABLE}, and rerun.`,
  );
}

/** The graph that a wrapped entry has saved, unless the entry itself names a file. */
export function savedGraphOf({ fields }: Entry): string | undefined {
  const route = readWrapped(fields)?.route;
  const file = route && memoryFileOf(route);
  const isNamed = objectOf(fields['env'])[MEMORY_VARIABLE] !== undefined;
  return file !== undefined && !isNamed && isFile(file) ? file : undefined;
}

/** Points an unwrapped entry at its graph. Otherwise the server would start with an empty one. */
export function withGraph(text: string, { config, at }: Entry, file: string): string {
  const editor = new EntryEditor(text, config.path, at);
  const anchor = Object.keys(objectOf(editor.entry['env'])).at(-1);
  if (anchor === undefined) {
    editor.set('env', { [MEMORY_VARIABLE]: file }, 'command');
    return editor.text;
  }
  const env = new EntryEditor(text, config.path, [...at, 'env']);
  env.set(MEMORY_VARIABLE, file, anchor);
  return env.text;
}

function memoryFileOf({ env }: Route): string | undefined {
  return new Map(env.map(pairOf)).get(MEMORY_VARIABLE);
}

/** A renamed project whose file was restored from git gets the graph that it left behind. */
async function fileInHome(entry: Entry, home: Home): Promise<string> {
  const fileFor = (path: string): string =>
    join(`${home.root}-data`, idOf({ ...entry, config: { path } }), 'memory.jsonl');
  const own = fileFor(entry.config.path);
  if (isFile(own) || !isFolder(join(home.root, 'wrap'))) return own;
  const configs = await wrappedPaths(home);
  const isInUse = (file: string): boolean =>
    configs.some((path) => textOf(path).includes(basename(dirname(file))));
  const gone = configs.filter((path) => !isFile(path));
  const [left = own, ...others] = gone.map(fileFor).filter((it) => isFile(it) && !isInUse(it));
  if (others.length === 0) return left;
  const cause = `Projects that have since moved kept memories in ${[left, ...others].map((it) => quote(it, 400)).join(', ')}.`;
  throw skip(
    `${cause} Name one, or a new file, in the entry's env as ${MEMORY_VARIABLE}, and rerun.`,
  );
}
