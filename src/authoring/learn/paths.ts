import { basename, resolve } from 'node:path';

import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';
import { isOptionalSetting } from '../../../gate-runtime/sandbox/system.js';
import { isCrowded } from '../../../gate-runtime/workload/sources/selection.js';
import { isArray, isObject, type Json } from '../../core/json/json.js';
import { pathFault } from '../../core/manifest/paths.js';
import { isFolder, statOf } from '../../core/platform/disk.js';
import { ancestors, isWithin } from '../../core/platform/paths.js';

export interface PathNeed {
  readonly kind: 'reads' | 'writes';
  readonly value: string;
}

/** Programs take a lock or fill a cache when they can, and do without when they can't. */
const OPTIONAL_WRITE = /\.lock$|\/__pycache__(\/|$)/;
/** OpenSSL looks for this wherever it was built to, and has sound defaults. */
const OPTIONAL_READ = /\/openssl\.cnf$/;
const MAX_PATH_LENGTH = 4096;

/** The existing paths that a call's arguments or a command line name. */
export function pathsIn(value: Json | undefined, cwd: string): string[] {
  if (isArray(value) || isObject(value)) {
    return Object.values(value).flatMap((item: Json | undefined) => pathsIn(item, cwd));
  }
  if (typeof value !== 'string' || value === '' || value.length > MAX_PATH_LENGTH) return [];
  const path = resolve(cwd, value.replace(/^(--?[\w-]+=)?(file:\/\/)?/, ''));
  return statOf(path) ? [path] : [];
}

/**
 * The narrowest paths that would have let the denied accesses through. A read inside a folder that
 * was `named` asks for that folder: git, shown only the files it opened, reports the rest deleted.
 */
export function pathNeeds(
  denied: readonly FileAccess[],
  named: readonly string[],
  succeeded: boolean,
): PathNeed[] {
  const isOptional = ({ path, mode }: FileAccess): boolean =>
    mode === 'write'
      ? succeeded && OPTIONAL_WRITE.test(path)
      : isOptionalSetting(path) || OPTIONAL_READ.test(path);
  const needed = denied.filter((it) => named.includes(it.path) || !isOptional(it));
  const needs = needed.flatMap(({ path, mode }): PathNeed[] => {
    const isPassedThrough = needed.some(
      (it) => it.path !== path && isWithin(path, it.path) && (mode === 'read' || it.mode === mode),
    );
    if (mode === 'read') {
      return toRead(path, named, isPassedThrough).map((value) => ({ kind: 'reads', value }));
    }
    // git changes several files in one step. Given one of them, it would do half of that step.
    const present = ancestors(path).filter((it) => statOf(it));
    const value = present.find((it) => basename(it) === '.git') ?? present[0];
    return value === undefined || isPassedThrough ? [] : [{ kind: 'writes', value }];
  });
  return outermost(needs.filter(({ value }) => !isCrowded(value) && isLiteral(value)));
}

function toRead(path: string, named: readonly string[], isPassedThrough: boolean): string[] {
  const holders = named.filter((it) => isWithin(it, path) && !isCrowded(it));
  const [nearest] = holders.sort((a, b) => b.length - a.length);
  if (nearest !== undefined) return [nearest];
  // Resolving a path stops at the first folder that is missing, short of the one that is meant.
  const beyond = isFolder(path) ? named.filter((it) => isWithin(path, it)) : [];
  return beyond.length > 0 || isPassedThrough ? beyond : [path];
}

/** The server chose the name, so it must not read as a variable. */
export function isLiteral(path: string): boolean {
  return !path.includes('${') && pathFault(path) === undefined;
}

function outermost(needs: readonly PathNeed[]): PathNeed[] {
  const covers = (outer: PathNeed, inner: PathNeed): boolean =>
    isWithin(outer.value, inner.value) && (outer.kind === 'writes' || inner.kind === 'reads');
  return needs.reduce<PathNeed[]>(
    (kept, need) =>
      kept.some((it) => covers(it, need))
        ? kept
        : [...kept.filter((it) => !covers(need, it)), need],
    [],
  );
}
