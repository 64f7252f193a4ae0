import { dirname, join } from 'node:path';
import type { Log } from '../../../../src/core/errors/log.js';
import { isArray, isObject, type JsonObject } from '../../../../src/core/json/json.js';
import {
  commonFolder,
  isFile,
  jsonOf,
  relativePath,
  staysWithin,
  stringOf,
} from '../../../../src/core/platform/disk.js';
import { ancestors, isWithin } from '../../../../src/core/platform/paths.js';
import type { About, Draft } from '../../sources/program.js';
import {
  isCrowded,
  looksLikeData,
  NODE_SOURCE,
  selectCode,
  some,
  sourcesBeside,
} from '../../sources/selection.js';
import { traceImports } from './imports.js';

/** Any other file that a loose script opens may be its settings or its state. */
const STATIC = /\.(wasm|node|html|css|md|graphql|proto|sql|sh|py)$|[/\\]package\.json$/;

/** The folder of the package.json that decides how Node reads a file. */
export function scopeOf(file: string): string | undefined {
  return ancestors(dirname(file)).find((folder) => isFile(join(folder, 'package.json')));
}

export async function draftNodeFiles(
  entry: string,
  preloads: readonly string[],
  leaveOut: readonly string[],
  log: Log,
): Promise<Draft> {
  const files = selectCode(await nodeFiles(entry, preloads, leaveOut, log), entry, leaveOut, log);
  const top = commonFolder(dirname(entry), files);
  const root = packageOf(entry);
  const described = root !== undefined && files.includes(join(root, 'package.json'));
  return {
    files: files.map((file) => relativePath(top, file)),
    about: described ? aboutOf(descriptorOf(root)) : {},
  };
}

/** What the script's package ships or, if it doesn't ship the script, the script's own sources. */
export async function nodeFiles(
  entry: string,
  preloads: readonly string[],
  leaveOut: readonly string[],
  log: Log,
): Promise<string[]> {
  const root = packageOf(entry);
  const shipped = root === undefined ? [] : await shippedFiles(root, entry, leaveOut, log);
  if (!shipped.includes(entry))
    return looseFiles([entry, ...preloads], sourcesBeside(entry, NODE_SOURCE), leaveOut, log);
  const preloaded = preloads.length > 0 ? await looseFiles(preloads, [], leaveOut, log) : [];
  return [...shipped, ...preloaded];
}

/** A package.json with no name, such as one in `dist`, only sets the module type. */
function packageOf(entry: string): string | undefined {
  return ancestors(dirname(entry)).find((folder) => descriptorOf(folder)['name']);
}

function descriptorOf(folder: string): JsonObject {
  return jsonOf(join(folder, 'package.json'));
}

function aboutOf({ mcpName, name, version, description }: JsonObject): About {
  return {
    name: stringOf(mcpName) ?? stringOf(name),
    version: stringOf(version),
    description: stringOf(description),
  };
}

async function shippedFiles(
  root: string,
  entry: string,
  leaveOut: readonly string[],
  log: Log,
): Promise<string[]> {
  const descriptor = descriptorOf(root);
  const chosen = isArray(descriptor['files']);
  // With no `files` list npm ships the whole folder, which here would be someone's data.
  if (!chosen && (isCrowded(root) || leaveOut.some((path) => isWithin(path, root)))) return [];
  const paths = await packlist(root, descriptor);
  if (!paths.includes(relativePath(root, entry))) return [];
  const written = (path: string): boolean =>
    chosen
      ? /\.(log|jsonl)$/.test(path) && dirname(join(root, path)) === dirname(entry)
      : looksLikeData(path);
  const data = paths.filter(written);
  if (data.length > 0) warnOfData(data, log);
  return paths
    .filter((path) => !written(path) && (chosen || !/(^|\/)\.[^/]*\//.test(path)))
    .map((path) => join(root, path))
    .filter((file) => file === entry || staysWithin(root, file));
}

async function packlist(path: string, descriptor: JsonObject): Promise<string[]> {
  const { default: list } = await import('npm-packlist');
  const { bin, files, main, browser } = descriptor;
  const tidy = (value: unknown): string | undefined =>
    typeof value === 'string' ? value.replace(/^\.\//, '') : undefined;
  const bins = (isObject(bin) ? Object.values(bin) : [bin]).flatMap((file) => tidy(file) ?? []);
  // Of Arborist's tree, the walker reads only this. Bundled packages count as dependencies.
  const tree = {
    path,
    isProjectRoot: true,
    package: {
      bin: Object.fromEntries(bins.entries()),
      files: isArray(files) ? files.filter((file) => typeof file === 'string') : undefined,
      main: stringOf(main),
      browser: stringOf(browser),
    },
  };
  const paths = await list(tree as unknown as Parameters<typeof list>[0]);
  return paths.map((file) => file.replace(/^\.\//, ''));
}

async function looseFiles(
  starts: readonly string[],
  beside: readonly string[],
  leaveOut: readonly string[],
  log: Log,
): Promise<string[]> {
  const [entry = ''] = starts;
  const outsidePackages = (file: string): boolean =>
    !relativePath(dirname(entry), file).split('/').includes('node_modules');
  const traced = await traceImports(starts, outsidePackages);
  const { files, assets } = traced.computed
    ? await traceImports([...starts, ...beside], outsidePackages)
    : traced;
  const data = [...assets].filter((file) => !STATIC.test(file) && !leaveOut.includes(file));
  if (data.length > 0) warnOfData(data, log);
  const sources = [...files, ...[...assets].filter((file) => STATIC.test(file)), ...beside];
  const top = commonFolder(dirname(entry), sources);
  const scopes = sources.flatMap((file) => scopeOf(file) ?? []);
  return [...sources, ...[...new Set(scopes)].map((at) => join(at, 'package.json'))].filter(
    (file) => staysWithin(top, file),
  );
}

function warnOfData(files: readonly string[], log: Log): void {
  const advice = 'If the server needs one, declare it with --read or --write.';
  log.warn(`Left out of the code, as they look like data: ${some(files)}. ${advice}`);
}
