import { readdirSync, readFileSync, realpathSync, type Stats, statSync } from 'node:fs';
import { relative, sep } from 'node:path';
import { setImmediate } from 'node:timers/promises';

import { orUndefined } from '../errors/errors.js';
import { type Json, type JsonObject, objectOf } from '../json/json.js';
import { ancestors, isWithin } from './paths.js';

const SLICE_MS = 5;

/**
 * Visits items, letting the event loop turn every few milliseconds. For thousands of small files,
 * synchronous calls in slices are several times faster than a promise for each.
 */
export async function inSlices<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
  let due = performance.now() + SLICE_MS;
  for (const item of items) {
    visit(item);
    if (performance.now() < due) continue;
    await setImmediate();
    due = performance.now() + SLICE_MS;
  }
}

/** The deepest folder that holds the first one and all the paths. */
export function commonFolder(first: string, paths: readonly string[]): string {
  return ancestors(first).find((folder) => paths.every((path) => isWithin(folder, path))) ?? first;
}

export function relativePath(from: string, to: string): string {
  return relative(from, to).replaceAll(sep, '/');
}

export function statOf(path: string): Stats | undefined {
  return orUndefined(() => statSync(path, { throwIfNoEntry: false }));
}

export function isFile(path: string): boolean {
  return statOf(path)?.isFile() ?? false;
}

export function isFolder(path: string): boolean {
  return statOf(path)?.isDirectory() ?? false;
}

export function realPath(path: string): string | undefined {
  return orUndefined(() => realpathSync.native(path));
}

export function namesIn(folder: string): string[] {
  return orUndefined(() => readdirSync(folder).sort()) ?? [];
}

/** A regular file's text, or nothing. */
export function textOf(path: string): string {
  return (isFile(path) ? orUndefined(() => readFileSync(path, 'utf8')) : undefined) ?? '';
}

/** The object in a JSON file, or an empty one. */
export function jsonOf(path: string): JsonObject {
  return objectOf(orUndefined(() => JSON.parse(textOf(path).replace(/^\uFEFF/, '')) as Json));
}

export function stringOf(value: Json | undefined): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

/**
 * The regular files under a folder, as relative paths. A link counts only if it leads to a file
 * in the same folder, so a package can't bring in what lies outside it.
 */
export function filesUnder(root: string, skip: (name: string, path: string) => boolean): string[] {
  const found: string[] = [];
  const visit = (prefix: string): void => {
    const entries =
      orUndefined(() => readdirSync(`${root}/${prefix}`, { withFileTypes: true })) ?? [];
    for (const entry of entries) {
      const path = prefix + entry.name;
      if (skip(entry.name, path)) continue;
      if (entry.isDirectory()) visit(`${path}/`);
      else if (entry.isFile() || staysWithin(root, `${root}/${path}`)) found.push(path);
    }
  };
  visit('');
  return found.sort();
}

/** Whether a path leads to a regular file in the folder, once links are followed. */
export function staysWithin(root: string, path: string): boolean {
  const real = realPath(path);
  return real !== undefined && isWithin(root, real) && isFile(real);
}
