import { basename, dirname, join, posix } from 'node:path';
import { isObject, type JsonObject, objectOf } from '../../../../src/core/json/json.js';
import {
  commonFolder,
  filesUnder,
  inSlices,
  isFolder,
  jsonOf,
  realPath,
  relativePath,
  staysWithin,
  stringOf,
} from '../../../../src/core/platform/disk.js';
import { ancestors } from '../../../../src/core/platform/paths.js';
import { DEPENDENCIES, type Dependency, PACKAGE, type Runtime } from '../../sources/program.js';
import { isPrivate } from '../../sources/selection.js';
import { type Imports, packageName } from './imports.js';

type Wanted = Imports['packages'];
type Closure = Required<Pick<Runtime, 'dependencies' | 'dependencyLinks' | 'links' | 'wiring'>>;

/** Nested packages enter only if they are needed, and nothing runs a source map. */
const UNUSED = /^(node_modules|\.git)$|\.[cm]?[jt]s\.map$/;

/** In the code's private copy: the folder of its packages' commands. */
export const COMMANDS = 'node_modules/.bin';

/** `link` is where Node finds the package, and `real` is where it then reads it. */
interface Found {
  readonly name: string;
  readonly link: string;
  readonly real: string;
}

export function declaredPackages(from: string, descriptor: JsonObject): Wanted {
  return ['dependencies', 'optionalDependencies', 'peerDependencies']
    .flatMap((field) => Object.keys(objectOf(descriptor[field])))
    .filter((name) => packageName(`${name}/`) === name)
    .map((name) => ({ name, from }));
}

/**
 * The installed packages that the code can reach, and no others. The copy keeps their places
 * relative to each other, so hoisted, nested, pnpm and workspace layouts resolve as they did.
 */
export async function packageClosure(
  root: string,
  wanted: Wanted,
  withCommands: boolean,
): Promise<Closure> {
  const looked = new Map<string, string | undefined>();
  const find = (name: string, from: string): Found | [] => findPackage(name, from, looked) ?? [];
  const direct = wanted.flatMap(({ name, from }) => find(name, from));
  const folders = new Set(direct.map(({ real }) => real).filter((real) => real !== root));
  const packages = new Map<string, { descriptor: JsonObject; needs: Found[] }>();
  await inSlices(folders, (folder) => {
    const descriptor = jsonOf(join(folder, 'package.json'));
    const needs = declaredPackages(folder, descriptor)
      .flatMap(({ name }) => find(name, folder))
      .filter(({ real }) => real !== root);
    packages.set(folder, { descriptor, needs });
    for (const { real } of needs) folders.add(real);
  });

  const edges = [...packages.values()].flatMap(({ needs }) => needs);
  const holders = [...new Set([...folders, ...edges.map(({ link }) => link)])].map(holderOf);
  const base = commonFolder(holders[0] ?? root, holders);
  const dependencies: Dependency[] = [];
  await inSlices(packages, ([folder, { descriptor }]) => {
    dependencies.push(dependencyAt(folder, descriptor, base));
  });
  const label = (folder: string): string => {
    const { name, version } = packages.get(folder)?.descriptor ?? {};
    return JSON.stringify([name, version]);
  };
  // Code often imports a hoisted package that only one of its dependencies declares.
  const hoisted = [...new Set(edges.map(({ name }) => name))].flatMap((name) => find(name, root));
  const visible = [...hoisted.filter(({ real }) => folders.has(real)), ...direct];
  const hasCommands = (folder: string): boolean =>
    packages.get(folder)?.descriptor['bin'] !== undefined;
  const owners = withCommands ? [root, ...[...folders].filter(hasCommands)] : [];
  return {
    dependencies,
    dependencyLinks: linksBetween(edges, base),
    links: new Map([...linksFromCode(visible, root, base), ...commandLinks(owners, root, base)]),
    wiring: [
      ...direct.map(({ name, real }) => `${name} ${label(real)}`),
      ...[...packages].flatMap(([folder, { needs }]) =>
        needs.map(({ name, real }) => `${label(folder)} ${name} ${label(real)}`),
      ),
    ],
  };
}

/** The files of a package's commands, by name. */
export function commandsOf(folder: string): Map<string, string> {
  const { name, bin } = jsonOf(join(folder, 'package.json'));
  const listed = isObject(bin) ? bin : { [stringOf(name) ?? basename(folder)]: bin };
  return new Map(
    Object.entries(listed)
      .map(([command, file]) => [basename(command), join(folder, stringOf(file) ?? '')] as const)
      .filter(([command, file]) => /^\w/.test(command) && staysWithin(folder, file)),
  );
}

/** Links for the commands of these packages, as npx has them on PATH. The first of a name wins. */
function commandLinks(folders: readonly string[], root: string, base: string): [string, string][] {
  const inCopy = (folder: string, file: string): string =>
    folder === root
      ? `${PACKAGE}/${relativePath(root, file)}`
      : `${DEPENDENCIES}/${relativePath(base, file)}`;
  return folders
    .toReversed()
    .flatMap((folder) =>
      [...commandsOf(folder)].map(([name, file]): [string, string] => [
        `${COMMANDS}/${name}`,
        `../../${inCopy(folder, file)}`,
      ]),
    );
}

/**
 * Node's own search, from a folder upwards.
 * @param looked what earlier searches found at each place
 */
export function findPackage(
  name: string,
  from: string,
  looked = new Map<string, string | undefined>(),
): Found | undefined {
  for (const folder of ancestors(from).filter((it) => basename(it) !== 'node_modules')) {
    const link = join(folder, 'node_modules', name);
    if (!looked.has(link)) looked.set(link, isFolder(link) ? realPath(link) : undefined);
    const real = looked.get(link);
    if (real !== undefined) return { name, link, real };
  }
  return undefined;
}

/** The folder above a package's node_modules, or above the package if it is in none. */
function holderOf(folder: string): string {
  return dirname(ancestors(folder).find((at) => basename(at) === 'node_modules') ?? folder);
}

function dependencyAt(folder: string, descriptor: JsonObject, base: string): Dependency {
  const place = `${relativePath(base, folder)}/`;
  // A workspace or a linked package is someone's checkout, with all that checkouts collect.
  const installed = place.split('/').includes('node_modules');
  const skip = (name: string, path: string): boolean =>
    UNUSED.test(path) || (!installed && (name === 'node_modules' || isPrivate(name)));
  return {
    name: stringOf(descriptor['name']) ?? basename(folder),
    version: stringOf(descriptor['version']) ?? '(no version)',
    place,
    files: filesUnder(folder, skip).map((path) => ({
      path: place + path,
      source: `${folder}/${path}`,
    })),
  };
}

function linksBetween(edges: readonly Found[], base: string): Map<string, string> {
  const linked = edges.filter(({ link, real }) => link !== real);
  return new Map(
    linked.map(({ link, real }) => [relativePath(base, link), relativePath(dirname(link), real)]),
  );
}

function linksFromCode(visible: readonly Found[], root: string, base: string): Map<string, string> {
  return new Map(
    visible.map(({ name, real }) => {
      const link = `node_modules/${name}`;
      const target = real === root ? PACKAGE : `${DEPENDENCIES}/${relativePath(base, real)}`;
      return [link, posix.relative(`/${posix.dirname(link)}`, `/${target}`)];
    }),
  );
}
