import { type FSWatcher, readdirSync, watch } from 'node:fs';
import { join } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import { isWithin } from '../../src/core/platform/paths.js';

/** The user's editors draw on the same limited number of inotify watches. */
export const MAX_WATCHED = 2000;
/** Listing a folder costs about as much as looking at this many of its entries. */
const ENTRIES_PER_FOLDER = 25;

interface TreeOptions {
  /** Whether to look at a file. Every folder is looked at. */
  wants(path: string, name: string): boolean;
  /** `isNew` if it arrived while its folder was watched. Returns whether to search inside it. */
  look(path: string, isNew: boolean): boolean;
  /** `isWanted` is false for a write to an ordinary file. */
  onChange(path: string, isWanted: boolean): void;
}

/** Searches folders a little at a time, the shallowest first, and reports changes in them. */
export class TreeWatch {
  /** Whether some folder was searched and is not watched. */
  #hasGaps = false;
  readonly #watchers = new Map<string, FSWatcher>();
  readonly #waiting = { old: new Set<string>(), new: new Set<string>() };

  constructor(private readonly options: TreeOptions) {}

  get isSearching(): boolean {
    return this.#waiting.old.size + this.#waiting.new.size > 0;
  }

  get seesAll(): boolean {
    return !this.#hasGaps && !this.isSearching;
  }

  add(folder: string, isNew: boolean): void {
    this.#waiting[isNew ? 'new' : 'old'].add(folder);
  }

  /** Searches about `count` of the folders that were there at the start, or of the new ones. */
  search(age: 'old' | 'new', count: number): void {
    const [waiting, isNew] = [this.#waiting[age], age === 'new'];
    let left = count;
    for (const folder of waiting) {
      if (left <= 0) return;
      waiting.delete(folder);
      if (isNew) this.forget(folder);
      if (isNew || this.#watchers.size < MAX_WATCHED) this.watch(folder);
      else this.#hasGaps = true;
      const entries = orUndefined(() => readdirSync(folder, { withFileTypes: true })) ?? [];
      left -= Math.max(1, entries.length / ENTRIES_PER_FOLDER);
      for (const entry of entries) {
        const path = `${folder === '/' ? '' : folder}/${entry.name}`;
        if (!entry.isDirectory() && !this.options.wants(path, entry.name)) continue;
        if (this.options.look(path, isNew)) waiting.add(path);
      }
    }
  }

  /** Folders that matter more than their depth says have as many watches again. */
  watch(folder: string): void {
    if (this.#watchers.has(folder)) return;
    const onEvent = (kind: string, name: string | null): void => {
      if (name === null) return;
      const path = join(folder, name);
      this.options.onChange(path, kind === 'rename' || this.options.wants(path, name));
    };
    const forget = (): void => this.forget(folder);
    const hasRoom = this.#watchers.size < 2 * MAX_WATCHED;
    const watcher = hasRoom && orUndefined(() => watch(folder, { persistent: false }, onEvent));
    if (watcher) this.#watchers.set(folder, watcher.on('error', forget));
    else this.#hasGaps = true;
  }

  /** Stops watching a folder that has gone or been replaced, and those in it. */
  forget(folder: string): void {
    if (!this.#watchers.has(folder)) return;
    for (const [path, watcher] of this.#watchers) {
      if (!isWithin(folder, path)) continue;
      watcher.close();
      this.#watchers.delete(path);
    }
  }

  close(): void {
    for (const watcher of this.#watchers.values()) watcher.close();
    this.#watchers.clear();
  }
}
