import { hash } from 'node:crypto';
import { join } from 'node:path';

import { AcleError } from '../../../src/core/errors/errors.js';
import { isFolder, stringOf } from '../../../src/core/platform/disk.js';
import { printable, quote } from '../../../src/core/text/text.js';
import type { Release, WorkloadOptions } from '../sources/program.js';
import { hold, keepNote, publish, readNote, shelf, withDraft } from '../store/cache-folders.js';

/** A release's number, and nothing that an installer could take for a range, URL or flag. */
const EXACT = {
  npm: /^\d+\.\d+\.\d+([-+][\w.+-]+)?$/,
  pypi: /^(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[\w.]+)?$/,
};

/** What `npx` or `uvx` was asked for. */
export interface Order {
  readonly registry: Release['registry'];
  readonly name: string;
  /** As typed: a version, a range, a tag or nothing. */
  readonly wanted: string;
  /** Everything else that shapes the install. */
  readonly options: readonly string[];
  /** Installs into an empty folder, running no package's code, and gives the version it got. */
  install(folder: string, exact: string | undefined): Promise<string>;
}

/** Installs a release into the home, once. A known version that is there needs no network. */
export async function installed(
  order: Order,
  signed: Release | undefined,
  { home, log, offline }: WorkloadOptions,
): Promise<{ folder: string; release: Release }> {
  const { registry, name, wanted, options } = order;
  const keyOf = (version: string): string => JSON.stringify([registry, name, version, options]);
  const folderOf = (version: string): string =>
    join(shelf(home, 'installs'), hash('sha256', keyOf(version), 'hex').slice(0, 32));
  let version = versionFor(order, signed);
  if (offline) version ??= stringOf(readNote(home, keyOf(wanted)));
  if (version === undefined || !isFolder(folderOf(version))) {
    if (offline) throw new AcleError('unreachable', `${quote(name)} is not installed yet.`);
    log.info(printable(`Installing ${name} ${version ?? wanted}`.trim()));
    const exact = version;
    try {
      version = await withDraft(home, async (draft) => {
        const got = await order.install(draft, exact);
        await publish(draft, folderOf(exact ?? got));
        return exact ?? got;
      });
      await keepNote(home, keyOf(wanted), version);
    } catch (error) {
      version = exact ?? stringOf(readNote(home, keyOf(wanted)));
      if (version === undefined || !isFolder(folderOf(version))) throw notInstalled(order, error);
      log.warn(printable(`Couldn't look for a newer ${name}, so ${version} is used.`));
    }
  }
  hold(folderOf(version));
  return { folder: folderOf(version), release: { registry, name, version } };
}

function versionFor({ registry, name, wanted }: Order, signed?: Release): string | undefined {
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
  const advice = 'Ask for that release, or draft a manifest for this one.';
  throw new AcleError('workload_mismatch', `${cause} ${release} ${advice}`);
}

function notInstalled({ registry, name }: Order, error: unknown): unknown {
  if (!(error instanceof AcleError)) return error;
  const advice =
    registry === 'npm'
      ? 'Check the name and the network.'
      : 'Check the name and the network. acle takes only wheels: install a package that must be ' +
        'built into a virtualenv yourself, and name its command.';
  const message = `Couldn't install ${quote(name)}. ${error.message}\n${advice}`;
  return new AcleError('server_failed', message);
}
