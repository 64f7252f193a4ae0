import { join } from 'node:path';
import { parseArgs } from 'node:util';

import { isArray, type JsonObject } from '../../core/json/json.js';
import { splitRelease } from '../../core/manifest/reference.js';
import { PACKAGE_ROOT } from '../../core/platform/package.js';
import { isWithin } from '../../core/platform/paths.js';
import { type Dialect, inUsualWords } from './dialects.js';
import type { EntryEditor } from './editor.js';
import { isKnownVariable } from './known-servers.js';

/**
 * How a wrapped entry reaches its server. The entry itself holds all of this, so it can be undone
 * after a client has rewritten the file, or when acle's home is gone.
 */
export interface Route {
  readonly home: string;
  readonly project?: string;
  /** The variables whose values hold placeholders. */
  readonly expand: readonly string[];
  /** A remote entry's `type`, and the headers that it now has as variables. */
  readonly type?: string;
  /** What its client calls the `url`, if something else. */
  readonly urlKey?: string;
  readonly headers: readonly string[];

  readonly manifest: string;
  readonly policy: string;
  readonly vars: readonly string[];
  readonly env: readonly string[];
  readonly resolve: readonly string[];
  readonly unconfined: boolean;
  /** `--lazy`, `--no-lazy`, or neither. */
  readonly lazy?: boolean;
}

const [one, many] = [{ type: 'string' }, { type: 'string', multiple: true }] as const;
const OPTIONS = {
  ...{ home: one, project: one, expand: many, type: one, 'url-key': one, 'header-from': many },
  ...{ manifest: one, policy: one, var: many, env: many, resolve: many, url: one },
  unconfined: { type: 'boolean' },
  lazy: { type: 'boolean' },
  'no-lazy': { type: 'boolean' },
} as const;

/** Node and acle by their full paths, since a desktop application's PATH may have neither. */
function wordsOf(route: Route): string[] {
  const each = (flag: string, values: readonly string[] | string | undefined): string[] =>
    [values ?? []].flat().flatMap((value) => [`--${flag}`, value]);
  return [
    ...[join(PACKAGE_ROOT, 'bin', 'run.js'), 'wrapped', ...each('home', route.home)],
    ...[...each('project', route.project), ...each('expand', route.expand)],
    ...[
      ...each('type', route.type),
      ...each('url-key', route.urlKey),
      ...each('header-from', route.headers),
    ],
    ...['connect', ...each('manifest', route.manifest), ...each('policy', route.policy)],
    ...[...each('var', route.vars), ...each('env', route.env), ...each('resolve', route.resolve)],
    ...(route.unconfined ? ['--unconfined'] : []),
    ...(route.lazy === undefined ? [] : [route.lazy ? '--lazy' : '--no-lazy']),
  ];
}

export interface Wrapped {
  readonly route: Route;
  readonly url: string | undefined;
  /** acle's part of `args`, and the server's. */
  readonly ours: readonly string[];
  readonly theirs: readonly string[];
  /** Whether someone has added flags, which a rewrite would lose. */
  readonly isEdited: boolean;
}

export function readWrapped({ args }: JsonObject): Wrapped | undefined {
  if (!isArray(args) || args[1] !== 'wrapped' || !args.includes('connect')) return undefined;
  const words = args.map(String);
  const end = words.includes('--') ? words.indexOf('--') : words.length;
  const [ours, theirs] = [words.slice(0, end), words.slice(end + 1)];
  const { values } = parseArgs({ args: ours, options: OPTIONS, strict: false });
  const all = (flag: keyof typeof OPTIONS): string[] => [values[flag] ?? []].flat().map(String);
  const first = (flag: keyof typeof OPTIONS): string | undefined => all(flag)[0];
  const [home, manifest, url] = [first('home'), first('manifest'), first('url')];
  if (home === undefined || manifest === undefined || (url ?? theirs[0]) === undefined) {
    return undefined;
  }
  const policy = first('policy') ?? '';
  const route: Route = {
    ...{ home, project: first('project'), expand: all('expand') },
    ...{ type: first('type'), urlKey: first('url-key'), headers: all('header-from') },
    ...{ manifest, policy, vars: all('var'), env: all('env'), resolve: all('resolve') },
    unconfined: values.unconfined === true,
    lazy: values['no-lazy'] ? false : values.lazy ? true : undefined,
  };
  const isEdited =
    Object.keys(values).some((flag) => !(flag in OPTIONS)) || !route.env.every(isKnownVariable);
  return { route, url, ours, theirs, isEdited };
}

/** Whether `acle add` wrote the entry. It names a release, and none of wrap's policies. */
export function isAdded({ manifest, policy, home }: Route): boolean {
  return splitRelease(manifest) !== undefined && (policy === '' || !isWithin(home, policy));
}

/** Splits NAME=VALUE. */
export function pairOf(text: string): [string, string] {
  const at = text.indexOf('=');
  return [text.slice(0, at), text.slice(at + 1)];
}

/** The entry as it would be without acle. */
export function unwrapped(fields: JsonObject): JsonObject {
  const wrapped = readWrapped(fields);
  if (wrapped === undefined) return fields;
  const { route, url, theirs } = wrapped;
  if (url === undefined) return { ...fields, command: theirs[0], args: theirs.slice(1) };
  const stdio = { command: undefined, args: undefined, env: undefined };
  return {
    ...fields,
    ...stdio,
    type: route.type,
    urlKey: route.urlKey,
    url,
    headers: fields['env'],
  };
}

/** Routes an entry through acle. One that already is gets the new route. */
export function wrapEntry(editor: EntryEditor, dialect: Dialect, route: Route): void {
  unwrapEntry(editor, dialect);
  const { command, url, type, headers } = inUsualWords(editor.entry, dialect);
  if (typeof command === 'string') {
    replaceStart(editor, dialect, 1, [process.execPath, ...wordsOf(route), '--', command]);
  } else if (typeof url === 'string') {
    editor.rename(route.urlKey ?? 'url', dialect.command);
    replaceStart(editor, dialect, 1, [process.execPath, ...wordsOf(route), '--url', url]);
    if (type !== undefined) editor.set('type', dialect.stdio);
    if (headers === undefined) return;
    if (editor.entry[dialect.env] !== undefined) editor.remove(dialect.env);
    // As variables, headers stay out of the process list, and the client still fills them in.
    editor.rename(dialect.headers, dialect.env);
  }
}

export function unwrapEntry(editor: EntryEditor, dialect: Dialect): void {
  const fields = inUsualWords(editor.entry, dialect);
  const wrapped = readWrapped(fields);
  if (wrapped === undefined) return;
  const { route, url, ours, theirs } = wrapped;
  if (url === undefined) {
    replaceStart(editor, dialect, ours.length + 3, theirs.slice(0, 1));
    return;
  }
  const { urlKey = 'url' } = route;
  if (dialect.args !== undefined) editor.remove(dialect.args);
  editor.set(dialect.command, url);
  editor.rename(dialect.command, urlKey);
  if (route.type !== undefined) editor.set('type', route.type, urlKey);
  // Claude Code writes a type into every entry that it saves.
  else if (fields['type'] === 'stdio') editor.set('type', 'http');
  if (fields['env'] === undefined) return;
  if (editor.entry[dialect.headers] !== undefined) editor.remove(dialect.headers);
  editor.rename(dialect.env, dialect.headers);
}

/** Replaces the first `count` words of an entry's command line. The others stay as written. */
function replaceStart(
  editor: EntryEditor,
  { command, args }: Dialect,
  count: number,
  words: readonly string[],
): void {
  if (args === undefined) {
    editor.replaceFirst(command, count, words);
    return;
  }
  const [program = '', ...rest] = words;
  const old = editor.entry[args];
  const left = rest.length + (isArray(old) ? old.length : 0) - (count - 1);
  // Goose refuses an entry with no list of arguments.
  if (left === 0 && command !== 'cmd') editor.remove(args);
  else if (old === undefined) editor.set(args, rest, command);
  else editor.replaceFirst(args, count - 1, rest);
  editor.set(command, program);
}
