import { basename, dirname, isAbsolute, join, resolve } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { digestJson } from '../../src/core/json/digest.js';
import type { DeclaredWorkload, Manifest } from '../../src/core/manifest/format.js';
import { isFolder, jsonOf, namesIn, realPath, stringOf } from '../../src/core/platform/disk.js';
import { isWithin } from '../../src/core/platform/paths.js';
import { printable, shellWord } from '../../src/core/text/text.js';
import { findProgram } from './command.js';
import { type Change, changesBetween, describeChange, Lock, type Pins } from './lock.js';
import { storesBeside } from './sources/data.js';
import {
  type About,
  type Code,
  digestListing,
  movedOn,
  type WorkloadOptions,
} from './sources/program.js';
import { looksLikeCode } from './sources/selection.js';
import { isSignedCode, locateCode, measureCode, stage, type Staged } from './stage.js';
import { labelInstall } from './store/cache-folders.js';
import { saveWritten } from './store/written.js';
import type { Workload } from './workload.js';

interface DraftedWorkload {
  readonly declared: DeclaredWorkload;
  readonly workload: Workload;
  readonly about: About;
  readonly code: Code;
  readonly entry: string;
  /** The endpoints that a failed install script was refused. */
  readonly refused: readonly string[];
}

/**
 * Measures the server that a command runs, for a new manifest. Nothing is locked yet.
 * @param leaveOut absolute paths that are not code: the manifest, its bundle and write folders
 */
export async function draftWorkload(
  command: readonly string[],
  options: WorkloadOptions,
  leaveOut: readonly string[],
): Promise<DraftedWorkload> {
  const { home, declaredPaths = leaveOut.filter(isFolder) } = options;
  const program = await findProgram(command, options, undefined);
  const ownState = isWithin(home.root, program.entry) ? [] : [home.root];
  const { files, about } = await program.draft([...leaveOut.map(followLinks), ...ownState]);
  const real = declaredPaths.map(followLinks);
  const drafted = locateCode(program.entry, files);
  const isGranted = (path: string): boolean => real.some((it) => isWithin(it, path));
  const stores = isGranted(program.entry) ? storesBeside(drafted).filter(isGranted) : [];
  const code = withoutData(drafted, program.entry, [...real, ...stores]);
  const around = withData(options, code, real);
  const digest = digestListing(await measureCode(code, home));
  const restage = (): Promise<Staged> => stage(program, code, { digest }, around);
  const workload = workloadOf(digest, await restage(), restage, 'Run the command again.');
  labelInstall(program.entry, digest);
  const { release, refused = [] } = program;
  const declared = { files: [...code.files], digest, ...(release && { package: release }) };
  return { declared, workload, about, code, entry: program.entry, refused };
}

/**
 * Measures the server that a command runs, and holds it to the manifest and the operator's lock.
 * @throws `workload_mismatch`, naming what differs
 */
export async function prepareWorkload(
  command: readonly string[],
  manifest: Manifest,
  options: WorkloadOptions,
): Promise<Workload> {
  const { digest, code, restage, lock } = await inspect(command, manifest, options);
  const staged = await restage().catch((error: unknown) => {
    throw withNewerRelease(error, manifest, code);
  });
  const words = ['acle', 'lock', 'accept', '--manifest', options.manifestPath ?? 'MANIFEST'];
  const accept = [...words, '--', ...command].map(shellWord).join(' ');
  const advice = `If you expected that, accept it with:\n  ${accept}`;
  refuseChanges(await lock.compare(staged.pins), advice);
  return workloadOf(digest, staged, restage, `${advice}\nThen start acle again.`);
}

/** Pins the dependencies and interpreter as they are now. Changed code is still refused. */
export async function acceptRuntime(
  command: readonly string[],
  manifest: Manifest,
  options: WorkloadOptions,
  { dryRun }: { readonly dryRun: boolean },
): Promise<{ changes: Change[]; pins: Pins }> {
  const { restage, lock } = await inspect(command, manifest, options);
  const { pins } = await restage();
  const changes = lock.changesTo(pins);
  if (!dryRun) await lock.replace(pins);
  return { changes, pins };
}

async function inspect(
  command: readonly string[],
  manifest: Manifest,
  options: WorkloadOptions,
): Promise<{ digest: string; code: Code; restage: () => Promise<Staged>; lock: Lock }> {
  const { name, version, workload } = manifest;
  if (workload === undefined) {
    const cause = `The manifest of ${printable(name)} describes a remote server and signs no code.`;
    throw new AcleError('workload_mismatch', `${cause} Use --url, or draft one for this command.`);
  }
  const { home, declaredPaths = literalPaths(manifest) } = options;
  const program = await findProgram(command, options, {
    name,
    release: workload.package,
    isAround: (entry) => isSignedCode(entry, workload, home),
  });
  const code = locateCode(program.entry, workload.files);
  const around = withData(options, code, declaredPaths.map(followLinks));
  labelInstall(program.entry, workload.digest);
  return {
    digest: workload.digest,
    code,
    restage: () => stage(program, code, workload, around),
    lock: await Lock.of({ name, version, code: workload.digest, entry: program.entry }, home),
  };
}

/** Says which manifest to accept, if the code is another release of the signed package. */
function withNewerRelease(
  error: unknown,
  { name, version, launch }: Manifest,
  { root }: Code,
): unknown {
  if (!(error instanceof AcleError) || error.code !== 'workload_mismatch') return error;
  const found = /\/node_modules\//.test(root)
    ? stringOf(jsonOf(join(root, 'package.json'))['version'])
    : installedVersion(root, launch?.package);
  if (found === undefined || found === (launch?.version ?? version) || name.startsWith('local'))
    return error;
  return movedOn(error.message.replace(/ Restore the signed.*/, ''), name, found).with(
    error.details,
  );
}

function installedVersion(site: string, name: string | undefined): string | undefined {
  const prefix = `${name?.replaceAll('-', '_')}-`;
  const info = namesIn(site).find(
    (it) => it.toLowerCase().startsWith(prefix) && it.endsWith('.dist-info'),
  );
  return info?.slice(prefix.length, -'.dist-info'.length);
}

function workloadOf(
  digest: string,
  { pins, confined, unconfined }: Staged,
  restage: () => Promise<Staged>,
  advice: string,
): Workload {
  const check = async (): Promise<void> => {
    const now = await restage();
    refuseChanges(changesBetween(pins, now.pins), advice);
    // The same bytes in other places make another copy, and this one was then not checked.
    if (digestJson({ ...now.unconfined }) === digestJson({ ...unconfined })) return;
    const cause = "The server's files were rearranged on disk since they were measured.";
    throw new AcleError('workload_mismatch', `${cause} Start acle again.`);
  };
  const checkAgain = batched(check);
  let measuredAt = performance.now();
  const confirm = (withinMs = 0): Promise<void> => {
    const isFresh = performance.now() - measuredAt < withinMs;
    measuredAt = -Infinity;
    return isFresh ? Promise.resolve() : checkAgain();
  };
  return { digest, runtimeDigest: digestJson(pins), confined, unconfined, confirm };
}

/** Callers share a check, but only one that starts after they asked. */
function batched(check: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve();
  let waiting: Promise<void> | undefined;
  return () => {
    waiting ??= running.then(() => {
      waiting = undefined;
      return check();
    });
    running = waiting.catch(() => undefined);
    return waiting;
  };
}

function refuseChanges(changes: readonly Change[], advice: string): void {
  if (changes.length === 0) return;
  const lines = changes.slice(0, 10).map(describeChange);
  if (changes.length > 10) lines.push(`and ${changes.length - 10} more`);
  const cause = "The server's dependencies or interpreter are not the ones that were pinned:";
  const message = `${[cause, ...lines].join('\n  ')}\n${advice}`;
  throw new AcleError('workload_mismatch', message, { changes });
}

/** A declared path that holds no code is data, which may change without a new signature. */
function withoutData({ root, files }: Code, entry: string, declared: readonly string[]): Code {
  const data = declared
    .filter((path) => !isWithin(path, entry))
    .map((path) => files.filter((file) => isWithin(path, join(root, file))))
    .filter((inside) => !inside.some(looksLikeCode));
  const dropped = new Set(data.flat());
  return { root, files: files.filter((file) => !dropped.has(file)) };
}

/** A declared folder that holds the code has no place in the copy, but the data in it has. */
function withData(options: WorkloadOptions, code: Code, declared: string[]): WorkloadOptions {
  if (options.unconfined) saveWritten(code.root, options.home, options.log);
  const holders = declared.filter((path) =>
    code.files.some((file) => isWithin(path, join(code.root, file))),
  );
  const data = holders.length === 0 || options.unconfined ? [] : storesBeside(code);
  const covered = data.filter((path) => holders.some((it) => isWithin(it, path)));
  const others = declared.filter((path) => !holders.includes(path));
  return { ...options, declaredPaths: [...others, ...covered] };
}

function literalPaths({ server = {}, tools }: Manifest): string[] {
  return [server, ...Object.values(tools)]
    .flatMap(({ reads = [], writes = [] }) => [...reads, ...writes])
    .filter((path) => isAbsolute(path) && !path.includes('${'));
}

/** The real path, also of a file that doesn't exist yet. */
function followLinks(path: string): string {
  const full = resolve(path);
  return realPath(full) ?? join(realPath(dirname(full)) ?? dirname(full), basename(full));
}
