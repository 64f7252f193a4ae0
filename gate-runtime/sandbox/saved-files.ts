import * as fs from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, extname, join, relative } from 'node:path';
import { pipeline } from 'node:stream/promises';

import { AcleError, messageOf, orUndefined } from '../../src/core/errors/errors.js';
import { randomId } from '../../src/core/json/digest.js';
import { Mutex } from '../../src/core/platform/mutex.js';
import { ancestorsOf, isWithin } from '../../src/core/platform/paths.js';
import type { Home } from '../../src/core/storage/home.js';
import { printable, quote } from '../../src/core/text/text.js';
import { entryAt, O_PATH, TICK_MS } from './paths.js';

/** Of all copies together, so that no server can fill the disk through them. */
const MAX_KEPT_BYTES = 2 ** 30;
/** What a copy takes on disk at the least. */
const BLOCK_BYTES = 4096;
/** A cache may hold any number of files, so only this many are looked at for one call. */
const MAX_SEARCHED = { unnamed: 4000, named: 50_000 };
const MAX_LISTED = 10;

/** One of the sandbox's folders in memory, held open so that it can be read until the end. */
export interface PrivateFolder {
  readonly at: string;
  readonly descriptor: number;
  readonly device: number;
  readonly usageChangedAt: number;
}

/** The texts of a call's arguments and of its result. */
export interface CallTexts {
  readonly since: number;
  readonly asked: () => readonly string[];
  readonly said: () => readonly string[];
}

/**
 * Copies out what a call saves in the sandbox's private folders, which vanish with the instance. A
 * file counts as saved if a call's arguments or result name it. The others are the server's own
 * scratch files.
 */
export class SavedFiles {
  readonly #mutex = new Mutex();
  /** The copies that no result has named yet. */
  readonly #untold: string[] = [];
  readonly #id = randomId();
  /** When each file was last copied. */
  readonly #copiedAt = new Map<string, number>();

  constructor(
    private readonly folders: readonly PrivateFolder[],
    private readonly home: Home,
  ) {}

  /**
   * Gives a note that says where the new copies are, if there are any.
   * @throws `limit_exceeded` if a file can't be kept
   */
  keep(calls: readonly CallTexts[]): Promise<string | undefined> {
    return this.#mutex.run(() => this.#keep(calls));
  }

  /** Gives such a note on all copies since the last time, those made between calls included. */
  takeNote(): string | undefined {
    return this.#noteOn(this.#untold.splice(0));
  }

  async #keep(calls: readonly CallTexts[]): Promise<string | undefined> {
    const since = Math.min(...calls.map((call) => call.since));
    const texts = {
      asked: calls.flatMap((call) => call.asked()).map(plainPaths),
      said: plainPaths(calls.flatMap((call) => call.said()).join('\n')),
    };
    const used = this.folders.filter(({ usageChangedAt }) => usageChangedAt > 0);
    const saved = used.flatMap((folder) =>
      [...new Set([...savedIn(folder, since, texts), ...this.#copiedAt.keys()])]
        .filter((path) => changedAt(folder, path) > (this.#copiedAt.get(path) ?? 0) - TICK_MS)
        .map((path) => ({ folder, path })),
    );
    if (saved.length === 0) return undefined;
    const store = await this.home.folder('saved');
    let room = MAX_KEPT_BYTES - sizeOf(store);
    const fresh: string[] = [];
    for (const { folder, path } of saved) {
      const copy = join(store, this.#id, path);
      const isKnown =
        this.#copiedAt.has(path) && (calls.length > 1 || changedAt(folder, path) < since);
      const startedAt = Date.now();
      room += entryAt(copy)?.size ?? 0;
      room -= await this.#copy(folder, path, copy, room).catch((error: unknown) => {
        const cause = `The server saved ${quote(path, 400)} in a folder that vanishes when it stops`;
        const advice = `Save it in a folder that the server may write, or clear out ${quote(store, 400)}.`;
        const why = `acle can't keep a copy: ${printable(messageOf(error))}`;
        throw new AcleError('limit_exceeded', `${cause}, and ${why}. ${advice}`);
      });
      this.#copiedAt.set(path, startedAt);
      if (!isKnown) fresh.push(path);
    }
    this.#untold.push(...fresh);
    return this.#noteOn(fresh);
  }

  #noteOn(paths: readonly string[]): string | undefined {
    if (paths.length === 0) return undefined;
    const store = join(this.home.root, 'saved', this.#id);
    const lines = [...new Set(paths)].map(
      (path) => `${quote(path, 400)} is kept at ${quote(join(store, path), 800)}.`,
    );
    const more = lines.splice(MAX_LISTED).length;
    if (more > 0) lines.push(`${more} more are kept under ${quote(store, 400)}.`);
    const why = 'The server saved to a private folder that no other program can see.';
    return [why, ...lines].join(' ');
  }

  /** Returns the room that the copy takes. */
  async #copy(folder: PrivateFolder, path: string, copy: string, room: number): Promise<number> {
    if (!this.folders.includes(folder)) throw new Error('the server has stopped');
    const descriptor = fs.openSync(outsidePath(folder, path), O_PATH);
    const partial = join(this.home.root, 'saved', `.${randomId()}`);
    try {
      // A link of the server's would be followed on the host, to a file that it may not read.
      const entry = fs.fstatSync(descriptor);
      if (!entry.isFile() || entry.dev !== folder.device) throw new Error('it was replaced');
      if (entry.size + BLOCK_BYTES > room) throw new Error('the copies would pass 1 GB');
      const source = fs.createReadStream(`/proc/self/fd/${descriptor}`, { end: entry.size });
      await pipeline(source, fs.createWriteStream(partial, { mode: 0o600 }));
      fs.mkdirSync(dirname(copy), { recursive: true, mode: 0o700 });
      fs.renameSync(partial, copy);
      return entry.size + BLOCK_BYTES;
    } finally {
      fs.closeSync(descriptor);
      fs.rmSync(partial, { force: true });
    }
  }
}

/** The files whose paths the texts spell out, and those that the call wrote and names otherwise. */
function savedIn(folder: PrivateFolder, since: number, { asked, said }: Texts): string[] {
  const lines = [...asked, said].filter((text) => text.includes(folder.at));
  if (lines.length === 0 && folder.usageChangedAt < since) return [];
  const words = lines.flatMap((text) => [text, ...wordsIn(text)]);
  const spelled = words
    .map((word) => join(word))
    .filter((path) => isWithin(folder.at, path) && relative(folder.at, path) !== '')
    .slice(0, MAX_SEARCHED.unnamed);
  const found = [
    ...filesIn(folder, spelled, MAX_SEARCHED.named),
    ...filesIn(folder, [folder.at], MAX_SEARCHED.unnamed),
  ];
  const isWritten = (path: string): boolean => changedAt(folder, path) > since - TICK_MS;
  const texts = { asked, said: lines.includes(said) ? said : '' };
  const written = found.filter(isWritten);
  // A name without a type, such as `index`, is too likely to be an ordinary word.
  const saidWords = new Set(written.length > 0 ? wordsIn(said).filter((it) => extname(it)) : []);
  const isSaid = (path: string): boolean =>
    [path, ...ancestorsOf(path)].some((it) => saidWords.has(relative(dirname(it), path))) ||
    (basename(path).includes(' ') && mentions(said, basename(path)));
  return [...spelled, ...written.filter((it) => isSaid(it) || isNamed(it, folder.at, texts))];
}

function wordsIn(text: string): string[] {
  return text.split(/[\s"'`<>()[\]*,;=]+|[.:!?](?=\s|$)/);
}

function filesIn(folder: PrivateFolder, starts: readonly string[], limit: number): string[] {
  const [paths, files] = [new Set(starts), new Array<string>()];
  for (const path of paths) {
    const entry = entryAt(outsidePath(folder, path));
    if (entry?.dev !== folder.device) continue;
    if (entry.isFile()) files.push(path);
    if (!entry.isDirectory() || paths.size >= limit) continue;
    const names = orUndefined(() => fs.readdirSync(outsidePath(folder, path))) ?? [];
    for (const name of names.slice(0, limit - paths.size)) paths.add(join(path, name));
  }
  return files;
}

/** Minus infinity, unless the path is a regular file of this very folder. */
function changedAt(folder: PrivateFolder, path: string): number {
  const entry = isWithin(folder.at, path) ? entryAt(outsidePath(folder, path)) : undefined;
  return entry?.isFile() && entry.dev === folder.device ? entry.ctimeMs : -Infinity;
}

interface Texts {
  readonly asked: readonly string[];
  readonly said: string;
}

/** By its path, by a folder that holds it, or in an argument by its name, perhaps without its type. */
function isNamed(path: string, top: string, { asked, said }: Texts): boolean {
  const folders = ancestorsOf(path).filter((it) => isWithin(top, it));
  const stem = path.slice(0, path.length - extname(path).length);
  const isArgument = (text: string): boolean => {
    const given = join('/', text).replace(/\/$/, '');
    if (text.startsWith('/')) return [path, stem, ...folders].includes(given);
    return given !== '' && (path.endsWith(given) || stem.endsWith(given));
  };
  const places = [path, ...folders.filter((it) => it !== top)];
  const isIn = (text: string): boolean => places.some((place) => mentions(text, place));
  return asked.some((text) => isIn(text) || (text.length < 4096 && isArgument(text))) || isIn(said);
}

/** Whether a text holds this path, and not just the start of a longer one. */
function mentions(text: string, path: string): boolean {
  for (let at = text.indexOf(path); at !== -1; at = text.indexOf(path, at + 1)) {
    const end = at + path.length;
    if (!/^[./]*[\w-]/.test(text.slice(end, end + 4))) return true;
  }
  return false;
}

/** Spells out the paths that a text gives as `file:` URLs or from `~`. */
function plainPaths(text: string): string {
  return text
    .replace(
      /file:\/\/(\/[^\s"')]*)/g,
      (_, path: string) => orUndefined(() => decodeURIComponent(path)) ?? path,
    )
    .replace(/(?<![\w/])~(?=\/)/g, homedir);
}

function outsidePath({ at, descriptor }: PrivateFolder, path: string): string {
  return `/proc/self/fd/${descriptor}/${path.slice(at.length)}`;
}

function sizeOf(folder: string): number {
  const names = fs.readdirSync(folder, { recursive: true, encoding: 'utf8' });
  const sizes = names.map((name) => entryAt(join(folder, name))?.size ?? 0);
  return sizes.reduce((sum, size) => sum + size + BLOCK_BYTES, 0);
}
