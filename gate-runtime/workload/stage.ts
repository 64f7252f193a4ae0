import { delimiter, dirname, join } from 'node:path';

import { digestJson } from '../../src/core/json/digest.js';
import { canonicalJson } from '../../src/core/json/json.js';
import { relativePath } from '../../src/core/platform/disk.js';
import { isWithin } from '../../src/core/platform/paths.js';
import { checkCode, measureCode } from './code.js';
import { digestInterpreter, interpreterMounts } from './interpreter.js';
import type { Pin, Pins } from './lock.js';
import { digestListing, type Listing } from './sources/contents.js';
import { dataBeside } from './sources/data.js';
import type { Code, Dependency, Program, Runtime, WorkloadOptions } from './sources/program.js';
import { DEPENDENCIES, PACKAGE } from './sources/program.js';
import { looksLikeCode } from './sources/selection.js';
import { type Copy, privateCopy } from './store/copy.js';
import { TREE } from './store/seal.js';
import { shareData } from './store/written.js';
import type { Invocation, Workload } from './workload.js';

/** Where copies appear in the sandbox: away from the originals, so no declared path is covered. */
const INSIDE = '/acle';
const SYSTEM_PATH = '/usr/local/bin:/usr/bin:/bin';

export interface Staged extends Pick<Workload, 'confined' | 'unconfined'> {
  readonly pins: Pins;
}

/** Checks the code against its digest, and measures it and all it needs into private copies. */
export async function stage(
  program: Program,
  code: Code,
  digest: string,
  options: WorkloadOptions,
): Promise<Staged> {
  const { home, log, env } = options;
  // First, so that a hostile list of files gets nothing copied.
  await checkCode(code, await measureCode(code, home), digest, home);
  const runtime = await program.runtime(code);
  const { interpreter, dependencies, dependencyLinks: links, compiler } = runtime;
  // Two Python distributions may both list a file.
  const all = dependencies.flatMap((dependency) => dependency.files);
  const files = [...new Map(all.map((file) => [file.path, file])).values()];
  const [interpreterDigest, shared] = await Promise.all([
    interpreter && digestInterpreter(interpreter, home),
    privateCopy({ files, links, compiler }, home, log),
  ]);
  const own = await copyCode(code, runtime, shared, options);
  // Again, on the bytes that were copied: the originals may have changed in between.
  await checkCode(code, listingUnder(PACKAGE, own.listing), digest, home);

  const inside = ({ id }: Copy): string => `${INSIDE}/${id}/${TREE}`;
  const mounts = [
    ...(interpreter ? await interpreterMounts(interpreter, home) : []),
    ...[shared, own].map((copy) => ({ source: copy.folder, target: inside(copy) })),
  ];
  return {
    pins: pinsOf(runtime, interpreterDigest, shared.listing),
    confined: { ...invocation(runtime, inside(own), SYSTEM_PATH, options), mounts },
    unconfined: invocation(runtime, own.folder, env['PATH'] ?? SYSTEM_PATH, options),
  };
}

async function copyCode(
  code: Code,
  runtime: Runtime,
  shared: Copy,
  { home, log, unconfined, declaredPaths = [] }: WorkloadOptions,
): Promise<Copy> {
  const files = code.files.map((path) => ({
    path: `${PACKAGE}/${path}`,
    source: join(code.root, path),
  }));
  const data = unconfined ? dataBeside(code) : [];
  const links = new Map([
    [DEPENDENCIES, `../../${shared.id}/${TREE}`],
    ...(runtime.links ?? []),
    ...linksToData(
      code,
      declaredPaths.filter((path) => !data.some((it) => isWithin(it, path))),
    ),
  ]);
  const { texts, compiler } = runtime;
  const origin = unconfined ? code.root : undefined;
  const copy = await privateCopy({ files, links, texts, compiler, origin }, home, log);
  // Looked for again, since replacing an altered copy moves its data out first.
  if (unconfined) shareData(dirname(copy.folder), code.root, dataBeside(code), log);
  return copy;
}

/** Lets a server find declared data beside its code, but never in the place of code. */
function linksToData({ root, files }: Code, declared: readonly string[]): [string, string][] {
  const inside = [...new Set(declared)].filter((path) => path !== root && isWithin(root, path));
  const overlaps = (path: string, file: string): boolean =>
    isWithin(path, file) || isWithin(file, path);
  return inside
    .filter((path) => !inside.some((other) => other !== path && isWithin(other, path)))
    .filter((path) => !files.some((file) => overlaps(path, join(root, file))))
    .filter((path) => !/(^|\/)(node_modules|__pycache__)(\/|$)/.test(relativePath(root, path)))
    .filter((path) => !looksLikeCode(path))
    .sort()
    .map((path) => [`${PACKAGE}/${relativePath(root, path)}`, path]);
}

function listingUnder(folder: string, listing: Listing): Listing {
  return new Map([...listing].map(([path, digest]) => [path.slice(folder.length + 1), digest]));
}

function pinsOf(runtime: Runtime, digest: string | undefined, listing: Listing): Pins {
  const pinOf = ({ name, version, place, files }: Dependency): Pin => ({
    name,
    version,
    digest: digestListing(
      files.map(({ path }) => [path.slice(place.length), listing.get(path) ?? '']),
    ),
  });
  const distinct = new Map(runtime.dependencies.map(pinOf).map((pin) => [keyOf(pin), pin]));
  const { name = '', version = '' } = runtime.interpreter ?? {};
  return {
    ...(digest !== undefined && { interpreter: { name, version, digest } }),
    dependencies: [...distinct].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, pin]) => pin),
    wiring: digestJson([...new Set(runtime.wiring)].sort()),
  };
}

function keyOf({ name, version, digest }: Pin): string {
  return canonicalJson([name, version, digest]);
}

function invocation(
  runtime: Runtime,
  copy: string,
  searchPath: string,
  { cwd }: WorkloadOptions,
): Invocation {
  const { bin, interpreter } = runtime;
  const first = bin === undefined ? interpreter && dirname(interpreter.path) : join(copy, bin);
  const PATH = first === undefined ? searchPath : first + delimiter + searchPath;
  return { argv: runtime.argv(copy), cwd, env: { PATH, ...runtime.env } };
}
