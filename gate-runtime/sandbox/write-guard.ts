import type { Stats } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { AcleError, asAcleError, messageOf } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { ancestorsOf, follow, isWithinAny } from '../../src/core/platform/paths.js';
import { printable, quote } from '../../src/core/text/text.js';
import { CallEvidence, type Written } from './call-evidence.js';
import { GIT_CONTROLS, GIT_MARKS, gitPointer, runsNothing } from './git-files.js';
import { isVersion, WorkTree } from './git-index.js';
import type { Locks } from './locks.js';
import { entryAt, filesAt, inRealFolder, linkAt } from './paths.js';
import {
  isGitControl,
  isWorthSearching,
  mayRunLater,
  namedBy,
  namedFromOutside,
  runsLater,
} from './runs-later.js';
import { setAside } from './set-aside.js';
import { MAX_WATCHED, TreeWatch } from './tree-watch.js';

/** The rest of a large tree is searched in steps this small, between which calls are served. */
const STEP = { folders: 500, pauseMs: 10 };
/** For changes that inotify doesn't report, such as another machine's on a network drive. */
const RECHECK_MS = 1000;
const MAX_PATHS = 200;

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
  written(): Written;
  /** The server must be ended. */
  onFailure(error: AcleError): void;
}

/** What a call did to the protected files. */
export interface Outcome {
  readonly failure: AcleError | undefined;
  /** Locked files that differ from the version which the call put in git's index. */
  readonly stale: readonly string[];
}

/**
 * Keeps a server from changing what later runs unconfined in its write paths. What exists is made
 * read-only, and again whenever the user replaces it. Nothing can be mounted on what doesn't exist
 * yet, so a file that appears during a call is judged when the call ends. It is set aside only if
 * there is good reason to think that the server wrote it, because the user may be at work too.
 */
export class WriteGuard {
  readonly #tree: TreeWatch;
  readonly #named = new Set<string>();
  /** The links on the way to a named path, and the folders that are missing there. */
  readonly #onTheWay = new Set<string>();
  /** What is protected. A link can't be mounted on, so its text is kept, to put it back. */
  readonly #known = new Map<string, { link: string | undefined; isGone?: boolean }>();
  readonly #changed = new Set<string>();
  readonly #unlocked = new Set<string>();
  /** What appeared during calls, and those of the calls that are still running. */
  readonly #undecided = new Map<string, Set<CallEvidence>>();
  /** What the server made that does no harm. It stays writable, and is judged after every call. */
  readonly #own = new Set<string>();
  /** The git work trees that hold protected paths, by their roots. */
  readonly #workTrees = new Map<string, { tree: WorkTree; paths: string[] }>();
  readonly #calls = new Set<CallEvidence>();
  #failure: AcleError | undefined;
  readonly #locking = new Set<Promise<void>>();
  #timer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(private readonly options: WriteGuardOptions) {
    this.#tree = new TreeWatch({
      wants: (path, name) => mayRunLater(name) || this.#named.has(path) || this.#onTheWay.has(path),
      look: (path, isNew) => this.#look(path, isNew),
      onChange: (path, isWanted) => {
        for (const call of this.#calls) call.sawChange(path);
        if (!isWanted) return;
        if (this.#changed.size === 0) setImmediate(() => this.#catchUp());
        this.#changed.add(path);
      },
    });
  }

  /** Protects the top of the tree, which is all of most. The server starts once this settles. */
  async start(): Promise<void> {
    const { writes, named, configs, locks, log } = this.options;
    for (const path of [...named, ...namedFromOutside(writes, configs)]) this.#name(path);
    for (const path of writes) {
      if (this.#look(path, false)) this.#tree.add(path, false);
      else this.#tree.watch(path);
    }
    this.#tree.search('old', MAX_WATCHED);
    for (const path of writes.filter((it) => this.#known.has(it) || isWithinAny(named, it))) {
      const why = 'acle or another program runs or obeys what it holds';
      log.warn(`The write path ${quote(path, 400)} stays read-only: ${why}.`);
    }
    await locks.lock(this.#takeUnlocked());
    this.#schedule();
  }

  /**
   * Call this before a call is forwarded, with the texts of its arguments. The function that it
   * gives ends the call.
   */
  async during(texts: () => readonly string[]): Promise<() => Promise<Outcome>> {
    const paths = this.#tree.seesAll ? [] : this.#pathsIn(texts());
    await this.#lookAgain(paths, false);
    await this.#settle();
    for (const [path, { isGone }] of this.#known) if (isGone) this.#known.delete(path);
    const staleFiles = this.#watchIndexes();
    const call = new CallEvidence(texts, () => this.options.written());
    this.#calls.add(call);
    return async () => {
      await this.#lookAgain(paths, true);
      call.end();
      this.#calls.delete(call);
      const failure = this.#decide(call);
      await this.#settle();
      return { failure: this.#failure ?? failure, stale: staleFiles() };
    };
  }

  /** Deals with the last changes of a server that has ended. */
  async close(): Promise<void> {
    await this.#lookAgain([], true);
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

  async #lookAgain(named: readonly string[], isNew: boolean): Promise<void> {
    // The event loop reads every earlier change between two turns. The first may come with no read.
    await nextTurn();
    await nextTurn();
    this.#catchUp();
    for (const path of named) this.#lookAlong(path, isNew);
    for (const path of [...this.#own]) this.#look(path, true);
  }

  /** git goes on when it can't replace a locked file. The function that this gives lists those. */
  #watchIndexes(): () => string[] {
    const trees = [...this.#workTrees.values()].map((it) => ({
      ...it,
      before: it.tree.idsUnder(it.paths),
    }));
    return () =>
      trees.flatMap(({ tree, paths, before }) => {
        const after = tree.idsUnder(paths);
        return [...new Set([...before.keys(), ...after.keys()])].filter(
          (file) => before.get(file) !== after.get(file) && !isVersion(file, after.get(file)),
        );
      });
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
    if (entry === undefined) {
      const known = this.#known.get(path);
      if (known) known.isGone = true;
      this.#own.delete(path);
      this.#tree.forget(path);
      return false;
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
    const known = this.#known.get(path);
    const isWaiting = this.#undecided.has(path) || this.#own.has(path);
    // The server can't remove a locked file, so whoever replaced one was the user.
    if (known ? known.link === linkAt(path) : !isNew && !isWaiting) this.#protect(path, entry);
    else if (this.#calls.size > 0) this.#undecided.set(path, new Set(this.#calls));
    else if (!this.#own.has(path) || !this.#isHarmless(path)) this.#adopt(path, entry);
  }

  /** Settles what appeared during a call that has now ended, and gives the failure that it earns. */
  #decide(call: CallEvidence): AcleError | undefined {
    const paths = [...this.#undecided].filter(([, calls]) => calls.delete(call)).map(([it]) => it);
    const harmful = paths.filter((path) => entryAt(path) && !this.#isHarmless(path));
    const named = harmful.filter((path) => call.names(path));
    const isOnlyChange = this.#tree.seesAll && call.changedOnly(harmful);
    const planted = isOnlyChange && named.length === 0 && call.wroteJust(harmful) ? harmful : named;
    const kept = planted.flatMap((path) => this.#setAside(path));
    for (const path of paths) {
      const isOwn = this.#own.has(path) || call.mayHaveWritten(path) || call.names(path);
      if (isOwn && !harmful.includes(path)) this.#own.add(path);
      else this.#own.delete(path);
      if (!planted.includes(path) && this.#undecided.get(path)?.size !== 0) continue;
      this.#undecided.delete(path);
      const entry = entryAt(path);
      if (entry && !this.#own.has(path) && !planted.includes(path)) this.#adopt(path, entry);
    }
    if (kept.length === 0) return undefined;
    const failure = plantedFailure(kept);
    this.options.log.warn(failure.message);
    return failure;
  }

  /** Takes a new file for the user's. */
  #adopt(path: string, entry: Stats): void {
    this.#own.delete(path);
    this.#protect(path, entry);
    if (this.#isHarmless(path)) return;
    const event = `${quote(path, 400)} appeared in a folder that the server writes.`;
    const advice = 'Other programs run or obey it, so check it if you did not put it there.';
    this.options.log.warn(`${event} ${advice}`);
  }

  #protect(path: string, entry: Stats): void {
    const tree = this.#known.has(path) ? undefined : WorkTree.around(path);
    if (tree) {
      const found = this.#workTrees.get(tree.root) ?? { tree, paths: [] };
      this.#workTrees.set(tree.root, { tree: found.tree, paths: [...found.paths, path] });
    }
    this.#known.set(path, { link: linkAt(path) });
    this.#unlocked.add(path);
    if (this.#isWritable(dirname(path)) && !this.#isClosed) this.#tree.watch(dirname(path));
    const isOnlyOnTheWay = this.#onTheWay.has(path) && !mayRunLater(basename(path));
    for (const named of isOnlyOnTheWay ? [] : namedBy(path, entry)) this.#name(named);
  }

  /** An empty folder, a plain repository's own file, or what git checked out. */
  #isHarmless(path: string): boolean {
    const files = filesAt(path);
    if (files.some((file) => !entryAt(file)?.isFile())) return false;
    if (files.length === 0 || this.#isPlainGitFile(path)) return true;
    return WorkTree.around(path)?.hasCheckedOut(files) ?? false;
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

  /** Gives the new name, if the entry was still there. */
  #setAside(path: string): string[] {
    try {
      return [setAside(path, this.#known.get(path)?.link)];
    } catch (error) {
      if (entryAt(path) === undefined) return [];
      const cause = `${quote(path, 400)} appeared during a call, and would run outside the sandbox.`;
      const why = `acle could not rename it (${printable(messageOf(error))}), so check it yourself.`;
      this.#fail(new AcleError('out_of_bounds', `${cause} ${why}`));
      return [];
    }
  }

  #fail(error: AcleError): void {
    this.#failure ??= error;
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
    const mayBePaths = texts.filter((text) => /^[^\n\0]{1,4096}$/.test(text));
    const paths = mayBePaths.slice(0, MAX_PATHS).flatMap((text) => {
      const path = text.replace(/^~(?=\/)/, homedir);
      return this.options.writes.map((folder) => resolve(folder, path));
    });
    const followed = paths.flatMap((path) => [inRealFolder(path), follow(path).real]);
    return [...new Set(followed)];
  }

  #isWritable(path: string): boolean {
    return isWithinAny(this.options.writes, path) && !isWithinAny(this.options.hidden, path);
  }
}

function plantedFailure(kept: readonly string[]): AcleError {
  const [what, them] = kept.length === 1 ? ['a file', 'it'] : ['files', 'them'];
  const cause = `The call wrote ${what} that other programs would run or obey outside the sandbox.`;
  const names = kept.map((path) => quote(path, 400)).join(', ');
  const action = `A server may not do that, so acle renamed ${them} to ${names}.`;
  const advice = 'To keep one, read it and take the ending off its name yourself.';
  return new AcleError('out_of_bounds', `${cause} ${action} ${advice}`);
}
