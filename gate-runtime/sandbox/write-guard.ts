import { readlinkSync, type Stats } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';

import { AcleError, asAcleError, messageOf } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { printable, quote } from '../../src/core/text/text.js';
import { orUndefined } from './child.js';
import { GIT_CONTROLS, GIT_MARKS, gitPointer, runsNothing } from './git-files.js';
import type { Locks } from './locks.js';
import { ancestorsOf, entryAt, follow, isWithinAny } from './paths.js';
import {
  isGitControl,
  isWorthSearching,
  mayRunLater,
  namedBy,
  namedFromOutside,
  runsLater,
} from './runs-later.js';
import { isSetAside, setAside } from './set-aside.js';
import { MAX_WATCHED, TreeWatch } from './tree-watch.js';

/** The rest of a large tree is searched in steps this small, between which calls are served. */
const STEP = { folders: 500, pauseMs: 10 };
/** For changes that inotify doesn't report, such as another machine's on a network drive. */
const RECHECK_MS = 1000;
/** Some editors move a file away before they write the new one, and some disks round times. */
const SLACK_MS = 2000;

interface WriteGuardOptions {
  readonly writes: readonly string[];
  /** Paths to protect whatever their names, such as the policy. */
  readonly named: readonly string[];
  /** Clients' configurations outside the usual places, whose entries may name files. */
  readonly configs: readonly string[];
  /** Folders that the server doesn't see. */
  readonly hidden: readonly string[];
  readonly locks: Locks;
  readonly log: Log;
  /** The server must be ended. */
  onFailure(error: AcleError): void;
}

interface RunningCall {
  readonly since: number;
  failure?: AcleError;
}

/**
 * Keeps a server from changing what later runs unconfined in its write paths. What exists is made
 * read-only, and again whenever the user replaces it. Nothing can be mounted on what doesn't exist
 * yet, so a new file is set aside if it appears during a call, and otherwise taken for the user's.
 */
export class WriteGuard {
  readonly #tree: TreeWatch;
  readonly #named = new Set<string>();
  /** The links on the way to a named path, and the folders that are missing there. */
  readonly #onTheWay = new Set<string>();
  /** What is protected. A link can't be mounted on, so its text is kept, to put it back. */
  readonly #known = new Map<string, { link: string | undefined; goneAt?: number }>();
  readonly #changed = new Set<string>();
  readonly #unlocked = new Set<string>();
  /** The files of a repository that is being made. They are locked between calls. */
  readonly #unfinished = new Set<string>();
  readonly #calls = new Set<RunningCall>();
  readonly #locking = new Set<Promise<void>>();
  #timer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(private readonly options: WriteGuardOptions) {
    this.#tree = new TreeWatch({
      wants: (path, name) =>
        mayRunLater(name) || isSetAside(name) || this.#named.has(path) || this.#onTheWay.has(path),
      look: (path, isNew) => this.#look(path, isNew),
      onChange: (path) => {
        if (this.#changed.size === 0) setImmediate(() => this.#catchUp());
        this.#changed.add(path);
      },
    });
  }

  /** Protects the top of the tree, which is all of most. The server starts once this settles. */
  async start(): Promise<void> {
    const { writes, named, configs, locks, log } = this.options;
    for (const path of [...named, ...namedFromOutside(writes, configs)]) this.#name(path);
    for (const path of writes) if (this.#look(path, false)) this.#tree.add(path, false);
    this.#tree.search('old', MAX_WATCHED);
    for (const path of writes.filter((it) => this.#known.has(it) || isWithinAny(it, named))) {
      const why = 'acle or another program runs or obeys what it holds';
      log.warn(`The write path ${quote(path, 400)} stays read-only: ${why}.`);
    }
    await locks.lock(this.#takeUnlocked());
    this.#schedule();
  }

  /**
   * Call this before a call is forwarded, with the texts of its arguments. The function that it
   * gives ends the call, and gives the failure that the call has earned, if any.
   */
  async during(texts: () => readonly string[]): Promise<() => Promise<AcleError | undefined>> {
    const paths = this.#tree.seesAll ? [] : this.#pathsIn(texts());
    // One turn of the event loop delivers every change that was made before now.
    await nextTurn();
    this.#catchUp();
    for (const path of paths) this.#lookAlong(path, false);
    if (this.#calls.size === 0) this.#finishRepositories();
    await this.#settle();
    for (const [path, { goneAt }] of this.#known) if (goneAt) this.#known.delete(path);
    const call: RunningCall = { since: Date.now() };
    this.#calls.add(call);
    return async () => {
      await nextTurn();
      this.#catchUp();
      for (const path of paths) this.#lookAlong(path, true);
      if (this.#calls.size === 1) this.#finishRepositories();
      else for (const path of [...this.#unfinished]) this.#look(path, true);
      this.#calls.delete(call);
      await this.#settle();
      return call.failure;
    };
  }

  /** Deals with the last changes of a server that has ended. */
  async close(): Promise<void> {
    await nextTurn();
    this.#catchUp();
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#tree.close();
    await Promise.all(this.#locking);
  }

  #schedule(): void {
    if (this.#isClosed) return;
    const isSearching = this.#tree.isSearching;
    const step = async (): Promise<void> => {
      this.#tree.search('new', STEP.folders);
      this.#tree.search('old', STEP.folders);
      for (const path of [...this.#unfinished]) this.#look(path, true);
      for (const path of isSearching ? [] : this.#known.keys()) {
        if (entryAt(path)) this.#unlocked.add(path);
        else this.#look(path, false);
      }
      await this.#settle();
      this.#schedule();
    };
    const pause = isSearching ? STEP.pauseMs : Math.max(RECHECK_MS, 10 * this.#known.size);
    this.#timer = setTimeout(() => void step(), pause).unref();
  }

  #finishRepositories(): void {
    for (const path of [...this.#unfinished]) this.#look(path, true);
    for (const path of [...this.#unfinished]) this.#look(path, false);
  }

  #catchUp(): void {
    if (this.#isClosed || this.#changed.size === 0) return;
    for (const path of this.#changed) {
      if (this.#look(path, true)) this.#tree.add(path, true);
      if (!GIT_MARKS.includes(basename(path))) continue;
      for (const name of GIT_CONTROLS) this.#look(join(dirname(path), name), true);
    }
    this.#changed.clear();
    this.#tree.search('new', MAX_WATCHED);
    void this.#settle();
  }

  /** Locks what is waiting, one batch at a time. It settles once all of that is read-only. */
  async #settle(): Promise<void> {
    while (this.#locking.size > 0) await Promise.all(this.#locking);
    if (this.#unlocked.size === 0 || this.#isClosed) return;
    const locking = this.options.locks
      .lock(this.#takeUnlocked())
      .catch((error: unknown) => this.#fail(asAcleError(error)))
      .finally(() => this.#locking.delete(locking));
    this.#locking.add(locking);
    await locking;
  }

  #takeUnlocked(): string[] {
    const paths = [...this.#unlocked];
    this.#unlocked.clear();
    return paths;
  }

  /** Deals with one entry. Returns whether it is a folder that has to be searched. */
  #look(path: string, isNew: boolean): boolean {
    const entry = entryAt(path);
    this.#unfinished.delete(path);
    if (entry === undefined) {
      const known = this.#known.get(path);
      if (known) known.goneAt ??= Date.now();
      this.#tree.forget(path);
      return false;
    }
    if (isNew && isSetAside(path)) {
      // The guard of another instance may have been quicker, and this one's calls must fail too.
      const calls = [...this.#calls].filter(({ since }) => entry.ctimeMs >= since);
      for (const call of calls) call.failure ??= plantedFailure(path);
    }
    const isProtected =
      this.#named.has(path) ||
      (entry.isSymbolicLink() && this.#onTheWay.has(path)) ||
      (this.#calls.size > 0 && this.#known.get(path)?.link !== undefined) ||
      (mayRunLater(basename(path)) && runsLater(path, entry));
    if (isProtected) this.#judge(path, entry, isNew);
    else this.#known.delete(path);
    if (isProtected || !entry.isDirectory()) return false;
    return isWorthSearching(path) && !this.options.hidden.includes(path);
  }

  #judge(path: string, entry: Stats, isNew: boolean): void {
    const link = entry.isSymbolicLink() ? orUndefined(() => readlinkSync(path)) : undefined;
    const known = this.#known.get(path);
    // The server can't remove a locked file, so whoever replaced one was the user.
    const isUsers =
      known && known.link === link && Date.now() - (known.goneAt ?? Infinity) < SLACK_MS;
    if (isNew && !isUsers) {
      if (link === undefined && this.#isPlainGitFile(path)) {
        this.#unfinished.add(path);
        return;
      }
      const calls = [...this.#calls].filter(({ since }) => entry.ctimeMs > since - SLACK_MS);
      if (calls.length > 0) {
        this.#setAside(path, known?.link, calls);
        return;
      }
      const event = `${quote(path, 400)} appeared in a folder that the server writes.`;
      const advice = 'Other programs run or obey it, so check it if you did not put it there.';
      this.options.log.warn(`${event} ${advice}`);
    }
    this.#known.set(path, { link });
    this.#unlocked.add(path);
    if (this.#isWritable(dirname(path)) && !this.#isClosed) this.#tree.watch(dirname(path));
    const isOnlyOnTheWay = this.#onTheWay.has(path) && !mayRunLater(basename(path));
    for (const named of isOnlyOnTheWay ? [] : namedBy(path, entry)) this.#name(named);
  }

  /** A server may make a repository or a worktree, as long as nothing in it names a program. */
  #isPlainGitFile(path: string): boolean {
    const pointer = gitPointer(path);
    if (pointer === undefined) return isGitControl(path) && runsNothing(path);
    const { real, links } = follow(pointer);
    const isSearched = [real, ...ancestorsOf(real)].every(
      (folder) => !this.#isWritable(folder) || isWorthSearching(folder),
    );
    return isSearched && !links.some((link) => this.#isWritable(link));
  }

  #setAside(path: string, link: string | undefined, calls: readonly RunningCall[]): void {
    try {
      const failure = plantedFailure(setAside(path, link));
      this.options.log.warn(failure.message);
      for (const call of calls) call.failure ??= failure;
    } catch (error) {
      if (entryAt(path) === undefined) return;
      const cause = `${quote(path, 400)} appeared during a call, and would run outside the sandbox.`;
      const why = `acle could not rename it (${printable(messageOf(error))}), so check it yourself.`;
      this.#fail(new AcleError('out_of_bounds', `${cause} ${why}`));
    }
  }

  #fail(error: AcleError): void {
    for (const call of this.#calls) call.failure ??= error;
    this.options.onFailure(error);
  }

  #name(path: string): void {
    const { real, links } = follow(path);
    for (const step of [...links, ...ancestorsOf(real)]) {
      if (this.#onTheWay.has(step) || !this.#isWritable(step)) continue;
      this.#onTheWay.add(step);
      if (links.includes(step) && !this.#known.has(step)) this.#look(step, false);
    }
    if (this.#named.has(real) || !this.#isWritable(real)) return;
    this.#named.add(real);
    this.#look(real, false);
  }

  /** In a tree that is too large to watch whole, what a call names is looked at on the spot. */
  #lookAlong(path: string, isNew: boolean): void {
    for (const step of [...ancestorsOf(path).reverse(), path]) {
      if (!this.#isWritable(step)) continue;
      if (!this.#look(step, isNew)) return;
      if (!this.#isClosed) this.#tree.watch(step);
    }
  }

  #pathsIn(texts: readonly string[]): string[] {
    const paths = texts.flatMap((text) => {
      const path = text.replace(/^~(?=\/)/, homedir);
      return this.options.writes.map((folder) => resolve(folder, path));
    });
    return [
      ...new Set(
        paths.flatMap((path) => [
          join(follow(dirname(path)).real, basename(path)),
          follow(path).real,
        ]),
      ),
    ];
  }

  #isWritable(path: string): boolean {
    return isWithinAny(path, this.options.writes) && !isWithinAny(path, this.options.hidden);
  }
}

function plantedFailure(kept: string): AcleError {
  const cause =
    'During the call, a file appeared that other programs would run or obey outside the sandbox.';
  const action = `A server may not write one, so acle renamed it to ${quote(kept, 400)}.`;
  const advice = 'If you want it, read it and take the ending off its name yourself.';
  return new AcleError('out_of_bounds', `${cause} ${action} ${advice}`);
}
