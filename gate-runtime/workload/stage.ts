import { delimiter, dirname, join } from 'node:path';
import { AcleError } from '../../src/core/errors/errors.js';
import { silentLog } from '../../src/core/errors/log.js';
import { digestJson } from '../../src/core/json/digest.js';
import { canonicalJson, isObject, type JsonObject, own } from '../../src/core/json/json.js';
import type { DeclaredWorkload } from '../../src/core/manifest/format.js';
import { DESCRIPTOR, digestRelease } from '../../src/core/manifest/packed-form.js';
import {
  inSlices,
  isFile,
  isFolder,
  namesIn,
  relativePath,
  staysWithin,
} from '../../src/core/platform/disk.js';
import { ancestors, isWithin, isWithinAny } from '../../src/core/platform/paths.js';
import type { Home } from '../../src/core/storage/home.js';
import { printable, quote } from '../../src/core/text/text.js';
import type { Pin, Pins } from './lock.js';
import { dataBeside } from './sources/data.js';
import {
  type Code,
  DEPENDENCIES,
  type Dependency,
  digestListing,
  type Interpreter,
  type Listing,
  PACKAGE,
  type Program,
  readSource,
  type Runtime,
  type SourceFile,
  type WorkloadOptions,
} from './sources/program.js';
import { looksLikeCode, some } from './sources/selection.js';
import { keepNote, readNote } from './store/cache-folders.js';
import { type Copy, privateCopy } from './store/copy.js';
import { measure } from './store/measure.js';
import { TREE } from './store/seal.js';
import { shareData } from './store/written.js';
import type { Invocation, Mount, Workload } from './workload.js';

/** Where copies appear in the sandbox: away from the originals, so no declared path is covered. */
const INSIDE = '/acle';
const SYSTEM_PATH = '/usr/local/bin:/usr/bin:/bin';

type SignedCode = Pick<DeclaredWorkload, 'digest' | 'packageJson'>;

export interface Staged extends Pick<Workload, 'confined' | 'unconfined'> {
  readonly pins: Pins;
}

/** Checks the code against its digest, and measures it and all it needs into private copies. */
export async function stage(
  program: Program,
  code: Code,
  signed: SignedCode,
  options: WorkloadOptions,
): Promise<Staged> {
  const { home, log, env } = options;
  // First, so that a hostile list of files gets nothing copied.
  await checkCode(code, await measureCode(code, home), signed, home);
  const runtime = await program.runtime(code);
  const { interpreter, dependencies, dependencyLinks: links, compiler } = runtime;
  // Two Python distributions may both list a file.
  const all = dependencies.flatMap((dependency) => dependency.files);
  const files = [...new Map(all.map((file) => [file.path, file])).values()];
  const [interpreterDigest, shared] = await Promise.all([
    interpreter && digestInterpreter(interpreter, home),
    privateCopy({ files, links, compiler, isShared: !options.unconfined }, home, log),
  ]);
  const extras = [...(runtime.extras ?? []), ...builtBeside(code, program.built ?? [])];
  const own = await copyCode(code, { ...runtime, extras }, shared, options);
  const copied = (paths: readonly string[], folder = ''): Listing =>
    new Map(paths.map((path) => [path, own.listing.get(folder + path) ?? '']));
  // Again, on the bytes that were copied: the originals may have changed in between.
  await checkCode(code, copied(code.files, `${PACKAGE}/`), signed, home);
  const cwd = program.cwd ?? options.cwd;

  const inside = ({ id }: Copy): string => `${INSIDE}/${id}/${TREE}`;
  const mounts = [
    ...(interpreter ? await interpreterMounts(interpreter, home) : []),
    ...[shared, own].map((copy) => ({ source: copy.folder, target: inside(copy) })),
  ];
  return {
    pins: {
      ...pinsOf(runtime, interpreterDigest, shared.listing),
      ...(extras.length > 0 && { extras: digestListing(copied(extras.map(({ path }) => path))) }),
    },
    confined: { ...invocation(runtime, inside(own), SYSTEM_PATH, cwd), mounts },
    unconfined: invocation(runtime, own.folder, env['PATH'] ?? SYSTEM_PATH, cwd),
  };
}

/** What an install script built differs between machines, so it is no part of what is signed. */
function builtBeside({ root, files }: Code, built: readonly string[]): SourceFile[] {
  const signed = new Set(files);
  return built
    .filter((source) => staysWithin(root, source) && !signed.has(relativePath(root, source)))
    .map((source) => ({ path: `${PACKAGE}/${relativePath(root, source)}`, source }));
}

async function copyCode(
  code: Code,
  runtime: Runtime,
  shared: Copy,
  { home, log, unconfined, declaredPaths = [] }: WorkloadOptions,
): Promise<Copy> {
  const files = code.files
    .map((path) => ({ path: `${PACKAGE}/${path}`, source: join(code.root, path) }))
    .concat(runtime.extras ?? []);
  const data = unconfined ? dataBeside(code) : [];
  const unshared = declaredPaths.filter((path) => !isWithinAny(data, path));
  const links = new Map([
    [DEPENDENCIES, `../../${shared.id}/${TREE}`],
    ...(runtime.links ?? []),
    ...linksToData(code, unshared),
  ]);
  const { texts, compiler } = runtime;
  const origin = unconfined ? code.root : undefined;
  const copy = await privateCopy(
    { files, links, texts, compiler, origin, isShared: !unconfined },
    home,
    log,
  );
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

function invocation(runtime: Runtime, copy: string, searchPath: string, cwd: string): Invocation {
  const { bin, interpreter } = runtime;
  const own = [bin && join(copy, bin), interpreter && dirname(interpreter.path)];
  const PATH = [...own.filter(Boolean), searchPath].join(delimiter);
  return { argv: runtime.argv(copy), cwd, env: { ...runtime.env, PATH } };
}

const NEXT_STEP =
  'Restore the signed code or, if the change is yours, draft and sign the manifest again.';

/** Finds the folder that a manifest's files are relative to: the one that has the entry listed. */
export function locateCode(entry: string, listed: readonly string[]): Code {
  const bad = listed.find((path) => !isPlainPath(path));
  if (bad !== undefined) {
    const cause = `workload.files holds ${quote(bad)}, which is not a plain path in the package.`;
    throw new AcleError('manifest_invalid', `${cause} Draft the manifest again.`);
  }
  const files = [...new Set(listed)].sort();
  const roots = ancestors(dirname(entry)).filter((at) => files.includes(relativePath(at, entry)));
  const complete = (root: string): boolean => files.every((path) => isFile(join(root, path)));
  const root = (roots.length > 1 ? roots.findLast(complete) : undefined) ?? roots.at(-1);
  if (root !== undefined) return { root, files };
  const cause = `The command runs ${printable(entry)}, which is not among the manifest's files.`;
  throw new AcleError('workload_mismatch', `${cause} Use the command that it was drafted for.`);
}

function isPlainPath(path: string): boolean {
  return !/[\\\0]/.test(path) && path.split('/').every((part) => !/^\.{0,2}$/.test(part));
}

/** Hashes the listed files. Nothing outside the package is read, whatever a link says. */
export async function measureCode({ root, files }: Code, home: Home): Promise<Listing> {
  const absent: string[] = [];
  await inSlices(files, (path) => {
    if (!staysWithin(root, join(root, path))) absent.push(path);
  });
  if (absent.length > 0) {
    const cause = `Missing from ${printable(root)}, or not a file inside it: ${some(absent)}.`;
    throw new AcleError('workload_mismatch', `${cause} ${NEXT_STEP}`, { files: absent });
  }
  const sources = files.map((path) => ({ path, source: join(root, path) }));
  return (await measure(sources, home)).listing;
}

/** Whether the code around a program's entry is the code that a manifest signs. */
export async function isSignedCode(
  entry: string,
  workload: DeclaredWorkload,
  home: Home,
): Promise<boolean> {
  try {
    const code = locateCode(entry, workload.files);
    return digestOf(code, await measureCode(code, home), workload) === workload.digest;
  } catch (error) {
    if (error instanceof AcleError && error.code === 'workload_mismatch') return false;
    throw error;
  }
}

function digestOf({ root }: Code, listing: Listing, signed: SignedCode): string {
  return digestRelease(listing, signed, () => readSource(join(root, DESCRIPTOR)));
}

/** A manifest has one digest for all its files, so naming one takes a note of a good launch. */
async function checkCode(
  code: Code,
  listing: Listing,
  declared: SignedCode,
  home: Home,
): Promise<void> {
  const [{ root }, signed] = [code, declared.digest];
  const digest = digestOf(code, listing, declared);
  const good = readNote(home, signed);
  if (digest === signed) {
    if (good === undefined) await keepNote(home, signed, Object.fromEntries(listing));
    return;
  }
  const files = isObject(good) ? differences(good, listing) : [];
  const what = files.length > 0 ? `${some(files)} changed` : `its digest is ${digest}`;
  const cause = `The code in ${printable(root)} is not what the manifest signs: ${what}.`;
  throw new AcleError('workload_mismatch', `${cause} ${NEXT_STEP}`, { files });
}

function differences(good: JsonObject, listing: Listing): string[] {
  const paths = new Set([...Object.keys(good), ...listing.keys()]);
  return [...paths].filter((path) => own(good, path) !== listing.get(path)).sort();
}

const SYSTEM = ['/usr', '/bin', '/sbin', '/lib'];
/** Package managers whose programs load libraries from all over one read-only tree. */
const STORES = ['/nix/store', '/gnu/store', '/home/linuxbrew/.linuxbrew'];

async function digestInterpreter({ path, library }: Interpreter, home: Home): Promise<string> {
  const files = [{ path: 'executable', source: path }];
  if (library !== undefined) files.push({ path: 'library', source: library });
  return digestListing((await measure(files, home)).listing);
}

/** What an interpreter from nvm, pyenv, uv or conda needs besides the system's own folders. */
async function interpreterMounts(interpreter: Interpreter, home: Home): Promise<Mount[]> {
  if (SYSTEM.some((folder) => isWithin(folder, interpreter.path))) return [];
  const shown = interpreter.folder ? [interpreter.folder] : installation(interpreter.path);
  const mounts = shown.map((path) => ({ source: path, target: path }));
  for (const target of interpreter.hidden ?? []) {
    if (!isFolder(target) || !shown.some((folder) => isWithin(folder, target))) continue;
    const empty = await privateCopy({ files: [], isShared: false }, home, silentLog);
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
