import { hash } from 'node:crypto';
import { join } from 'node:path';

import { AcleError } from '../../../src/core/errors/errors.js';
import { coversEndpoint } from '../../../src/core/manifest/endpoint.js';
import { isFolder, namesIn, stringOf } from '../../../src/core/platform/disk.js';
import { printable, quote } from '../../../src/core/text/text.js';
import {
  movedOn,
  type Program,
  type Release,
  type Signed,
  type WorkloadOptions,
} from '../sources/program.js';
import { hold, keepNote, publish, readNote, shelf, withDraft } from '../store/cache-folders.js';
import { shareFiles, unshareFiles } from '../store/shared-files.js';
import { buildRecordOf } from './build.js';

/** A release's number, and nothing that an installer could take for a range, URL or flag. */
const EXACT = {
  npm: /^\d+\.\d+\.\d+([-+][\w.+-]+)?$/,
  pypi: /^(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[\w.]+)?$/,
};
/** Installs of one release from different indexes share this much of their folders' names. */
const SHARED_DIGITS = 24;

/** What `npx` or `uvx` was asked for. */
export interface Order {
  readonly registry: Release['registry'];
  readonly name: string;
  /** As typed: a version, a range, a tag or nothing. */
  readonly wanted: string;
  /** Everything else that shapes the install. */
  readonly options: readonly string[];
  /** The settings that name an index. Another index may have another package of the same name. */
  readonly source: readonly string[];
  /** Installs into an empty folder, and gives the version it got. */
  install(folder: string, exact: string | undefined): Promise<string>;
  programIn(folder: string): Promise<Program>;
}

/** Installs a release into the home, once. A known version that is there needs no network. */
export async function installed(
  order: Order,
  signed: Signed | undefined,
  workload: WorkloadOptions,
): Promise<Program> {
  const { registry, name } = order;
  const known = versionFor(order, signed);
  const earlier = known && signed && (await fromAnotherIndex(order, known, signed, workload));
  const version = earlier ? known : await obtain(order, known, workload);
  const folder = await rebuilt(
    order,
    version,
    earlier || folderOf(order, version, workload),
    workload,
  );
  hold(folder);
  if (workload.unconfined) await unshareFiles(folder);
  const { files: built, refused } = buildRecordOf(folder);
  return {
    ...(await order.programIn(folder)),
    release: { registry, name, version },
    built,
    refused,
  };
}

/** Moves a finished install into place. Its copies will then take no further room. */
export async function publishInstall(
  draft: string,
  place: string,
  { home, unconfined }: WorkloadOptions,
): Promise<void> {
  if (!unconfined) await shareFiles(draft, shelf(home, 'shared'));
  await publish(draft, place);
}

function keyOf({ registry, name, options }: Order, version: string): string {
  return JSON.stringify([registry, name, version, options]);
}

function sourceOf({ source }: Order): string {
  // A new password is no new index.
  return source.join('\n').replace(/\/\/[^\s/@]+@/g, '//');
}

function folderOf(order: Order, version: string, { home }: WorkloadOptions): string {
  const release = hash('sha256', keyOf(order, version), 'hex');
  const source = sourceOf(order) && hash('sha256', sourceOf(order), 'hex');
  const name = release.slice(0, SHARED_DIGITS) + (source || release).slice(SHARED_DIGITS, 32);
  return join(shelf(home, 'installs'), name);
}

/** A client may have other settings than the shell that drafted. The digest shows it is the same. */
async function fromAnotherIndex(
  order: Order,
  version: string,
  signed: Signed,
  workload: WorkloadOptions,
): Promise<string | undefined> {
  const [own, all] = [folderOf(order, version, workload), shelf(workload.home, 'installs')];
  if (isFolder(own)) return undefined;
  for (const folder of namesIn(all).map((name) => join(all, name))) {
    if (!folder.startsWith(own.slice(0, SHARED_DIGITS - 32))) continue;
    const program = await order.programIn(folder).catch(() => undefined);
    if (program && (await signed.isAround(program.entry))) return folder;
  }
  return undefined;
}

/** Sees to it that the release is in its folder, and gives its version. */
async function obtain(
  order: Order,
  known: string | undefined,
  workload: WorkloadOptions,
): Promise<string> {
  const { home, log, offline } = workload;
  const { name, wanted } = order;
  const note = keyOf(order, wanted) + sourceOf(order);
  const isThere = (version: string | undefined): version is string =>
    version !== undefined && isFolder(folderOf(order, version, workload));
  const last = known ?? stringOf(readNote(home, note));
  if ((known !== undefined || offline) && isThere(last)) return last;
  if (offline) throw new AcleError('unreachable', `${quote(name)} is not installed yet.`);
  log.info(printable(`Installing ${name} ${known ?? wanted}`.trim()));
  try {
    const version = await withDraft(home, async (draft) => {
      const got = await order.install(draft, known);
      await publishInstall(draft, folderOf(order, known ?? got, workload), workload);
      return known ?? got;
    });
    await keepNote(home, note, version);
    return version;
  } catch (error) {
    if (!isThere(last)) throw notInstalled(name, error);
    log.warn(printable(`Couldn't look for a newer ${name}, so ${last} is used.`));
    return last;
  }
}

/** An install whose script was refused an endpoint is made again once that endpoint is declared. */
async function rebuilt(
  order: Order,
  version: string,
  folder: string,
  workload: WorkloadOptions,
): Promise<string> {
  const opened = buildRecordOf(folder).refused.filter((endpoint) =>
    workload.builder.endpoints.some((it) => coversEndpoint(it, endpoint)),
  );
  const fresh = opened.filter((endpoint) => !order.source.includes(endpoint));
  const again = { ...order, source: [...order.source, ...fresh] };
  if (fresh.length === 0) return folder;
  if (workload.offline && !isFolder(folderOf(again, version, workload))) return folder;
  await obtain(again, version, workload);
  return rebuilt(again, version, folderOf(again, version, workload), workload);
}

function versionFor({ registry, name, wanted }: Order, manifest?: Signed): string | undefined {
  const signed = manifest?.release;
  const typed = EXACT[registry].test(wanted) ? wanted : undefined;
  if (signed === undefined) return typed;
  if (!EXACT[signed.registry].test(signed.version)) {
    const cause = `workload.package.version is ${quote(signed.version)}, not an exact version.`;
    throw new AcleError('manifest_invalid', `${cause} Draft the manifest again.`);
  }
  const plain = (version: string): string => version.replace(/(\.0)+$/, '');
  const sameVersion = plain(typed ?? signed.version) === plain(signed.version);
  if (signed.registry === registry && signed.name === name && sameVersion) return signed.version;
  const asked = quote(`${name} ${wanted}`.trim());
  const cause = `The command asks ${registry} for ${asked}, but the manifest signs`;
  const release = `${quote(`${signed.name} ${signed.version}`)} from ${signed.registry}.`;
  const published = manifest?.name?.startsWith('local') ? undefined : manifest?.name;
  if (published && typed && signed.name === name)
    throw movedOn(`${cause} ${release}`, published, typed);
  const advice = 'Ask for that release, or draft a manifest for this one.';
  throw new AcleError('workload_mismatch', `${cause} ${release} ${advice}`);
}

export function notInstalled(name: string, error: unknown): unknown {
  if (!(error instanceof AcleError) || error.code !== 'server_failed') return error;
  const advice = error.details['needs'] ? '' : '\nCheck the name and the network.';
  const message = `Couldn't install ${quote(name)}. ${error.message}${advice}`;
  return new AcleError('server_failed', message, error.details);
}
