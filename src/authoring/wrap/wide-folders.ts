import { homedir, userInfo } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { isCrowded } from '../../../gate-runtime/workload/sources/selection.js';
import { orUndefined } from '../../core/errors/errors.js';
import { isFile, isFolder, namesIn } from '../../core/platform/disk.js';
import { follow, isWithin } from '../../core/platform/paths.js';
import type { Home } from '../../core/storage/home.js';
import { isLiteral } from '../learn/paths.js';

export const SYSTEM = /^\/(usr|bin|sbin|lib\w*|etc)(\/|$)/;
const SHARED = /^\/(var(\/(lib|log|tmp|cache))?|opt|srv|mnt|media|run(\/user\/\d+)?)$/;
/** In the home: where many programs keep their files side by side, and where keys are kept. */
const SHARED_IN_HOME = [
  ...['.config', '.cache', '.local', '.local/share', '.local/state', 'Library'],
  ...['Library/Application Support', 'Library/Logs', '.ssh', '.gnupg', '.aws', '.kube', '.docker'],
];
const SHARED_BY_VARIABLE = ['XDG_CONFIG_HOME', 'XDG_CACHE_HOME', 'XDG_DATA_HOME', 'XDG_STATE_HOME'];

/** Whether a path is `/`, the user's home or a folder above the home, once links are followed. */
export function isWide(path: string): boolean {
  const { real } = follow(path);
  return isRoot(real) || homes().some((it) => isWithin(real, it));
}

export function isRoot(path: string): boolean {
  const { real } = follow(path);
  return real === dirname(real);
}

/** Whether a folder holds too much else to be granted for the sake of one file in it. */
export function isShared(folder: string): boolean {
  const { real } = follow(folder);
  const chosen = SHARED_BY_VARIABLE.flatMap((name) => process.env[name] ?? []).filter(Boolean);
  return isAlwaysShared(real) || chosen.some((it) => follow(it).real === real);
}

/** Whether a folder is never one server's business: `/`, the home, `~/.config`, `/etc` and the like. */
export function holdsManyPrograms(folder: string): boolean {
  const { real } = follow(folder);
  const isOneProgramsOwn = /\/(\.(ssh|gnupg|aws|kube|docker)|Desktop|Documents|Downloads)$/.test(
    real,
  );
  if (SYSTEM.test(real)) return dirname(real) === '/' || isCrowded(real);
  return isWide(real) || (!isOneProgramsOwn && isShared(real));
}

/** The same as {@link isShared}, leaving out acle's own variables. At a launch those may be the entry's. */
export function isAlwaysShared(folder: string): boolean {
  const { real } = follow(folder);
  const shared = homes().flatMap((it) => SHARED_IN_HOME.map((name) => join(it, name)));
  const isListed = shared.some((it) => follow(it).real === real);
  return isListed || isWide(real) || isCrowded(real) || SYSTEM.test(real) || SHARED.test(real);
}

/**
 * What a server gets for a path that its entry names. That is the path itself, but nothing for `/`,
 * and for the home only what is in it and not hidden.
 */
export function safeParts(path: string, home: Home): string[] {
  if (!isWide(path)) return [path];
  if (isRoot(path)) return [];
  const { real } = follow(path);
  const inside = homes().filter((it) => isWithin(real, it));
  // The server uses the entry's spelling, which may go through a link.
  return inside
    .flatMap((it) => visibleIn(it, home))
    .map((child) => join(path, child.slice(real.length)));
}

/** A link may lead from a plain name to a dot-path, or from a dot-path into a plain folder. */
function visibleIn(folder: string, { root }: Home): string[] {
  const children = namesIn(folder).map((name) => join(folder, name));
  const isHidden = (path: string): boolean => basename(path).startsWith('.');
  const hidden = [...children.filter(isHidden), root, `${root}-data`].map((it) => follow(it).real);
  const overlapsHidden = (real: string): boolean =>
    hidden.some((it) => !isWide(it) && (isWithin(it, real) || isWithin(real, it)));
  return children.filter((child) => {
    const { real, links } = follow(child);
    const isPlain = (isFolder(child) || isFile(child)) && isLiteral(child) && links.length <= 1;
    return isPlain && !isHidden(child) && !isWide(real) && !overlapsHidden(real);
  });
}

/** An entry may set HOME, and the account's own home is then still the one that holds the keys. */
function homes(): string[] {
  // A container's user may have no account.
  const found = [homedir(), orUndefined(() => userInfo().homedir) ?? ''];
  return [...new Set(found.filter(Boolean).map((it) => follow(it).real))];
}
