import * as fs from 'node:fs';
import { homedir } from 'node:os';
import { dirname, extname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';

import { randomId } from '../../src/core/base/digest.js';
import { AcleError, messageOf } from '../../src/core/base/errors.js';
import type { Home } from '../../src/core/base/home.js';
import { printable, quote } from '../../src/core/base/text.js';
import { orUndefined } from './child.js';
import { ancestorsOf, entryAt, isWithin, O_PATH } from './paths.js';

/** Of all copies together, so that no server can fill the disk through them. */
const MAX_KEPT_BYTES = 2 ** 30;
/** What a copy takes on disk at the least. */
const BLOCK_BYTES = 4096;
/** A cache may hold any number of files, so only this many are looked at for one call. */
const MAX_SEARCHED = 2000;
const MAX_LISTED = 10;
/** The kernel stamps files by a clock that lags by up to one tick. */
const TICK_MS = 10;

/** One of the sandbox's folders in memory, held open so that it can be read until the end. */
interface PrivateFolder {
  readonly at: string;
  readonly descriptor: number;
  readonly device: number;
  readonly usageAtLaunch: string;
  usage: string;
  changedAt: number;
}

/**
 * Copies out what a call saves in the sandbox's private folders, which vanish with the instance. A
 * file counts as saved if the call wrote it and its arguments or its result name it. The others
 * are the server's own scratch files.
 */
export class SavedFiles {
  #folders: PrivateFolder[];
  readonly #id = randomId();

  constructor(
    init: number,
    paths: readonly string[],
    private readonly home: Home,
  ) {
    this.#folders = paths.map((at) => {
      const descriptor = fs.openSync(`/proc/${init}/root${at}`, O_PATH);
      const [device, usage] = [fs.fstatSync(descriptor).dev, usageOf(descriptor)];
      return { at, descriptor, device, usage, usageAtLaunch: usage, changedAt: 0 };
    });
  }

  /**
   * Gives a note for the caller that says where the copies are, if there are any.
   * @throws `limit_exceeded` if a file can't be kept
   */
  async keep(
    since: number,
    asked: () => string[],
    said: () => string[],
  ): Promise<string | undefined> {
    const used = this.#folders.filter((folder) => {
      const usage = usageOf(folder.descriptor);
      if (usage !== folder.usage) Object.assign(folder, { usage, changedAt: Date.now() });
      return usage !== folder.usageAtLaunch;
    });
    if (used.length === 0) return undefined;
    const texts = { asked: asked().map(plainPaths), said: said().map(plainPaths).join('\n') };
    const saved = used.flatMap((folder) =>
      savedIn(folder, since, texts).map((path) => ({ folder, path })),
    );
    if (saved.length === 0) return undefined;
    const store = await this.home.folder('saved');
    let room = MAX_KEPT_BYTES - sizeOf(store);
    const lines: string[] = [];
    for (const { folder, path } of saved) {
      const copy = join(store, this.#id, path);
      const earlier = entryAt(copy);
      // It may be the previous call's work, within one tick. Then the caller knows of it already.
      const isKnown = earlier && (entryAt(outsidePath(folder, path))?.ctimeMs ?? 0) < since;
      room += earlier?.size ?? 0;
      room -= await this.#copy(folder, path, copy, room).catch((error: unknown) => {
        const cause = `The server saved ${quote(path, 400)} in a folder that vanishes when it stops`;
        const advice = `Save it in a folder that the server may write, or clear out ${quote(store, 400)}.`;
        const why = `acle can't keep a copy: ${printable(messageOf(error))}`;
        throw new AcleError('limit_exceeded', `${cause}, and ${why}. ${advice}`);
      });
      if (!isKnown) lines.push(`${quote(path, 400)} is kept at ${quote(copy, 800)}.`);
    }
    if (lines.length === 0) return undefined;
    const more = lines.splice(MAX_LISTED).length;
    if (more > 0) lines.push(`${more} more are kept under ${quote(join(store, this.#id), 400)}.`);
    const why = 'acle: The server saved to a private folder that no other program can see.';
    return [why, ...lines].join(' ');
  }

  close(): void {
    for (const { descriptor } of this.#folders) fs.closeSync(descriptor);
    this.#folders = [];
  }

  /** Returns the room that the copy takes. */
  async #copy(folder: PrivateFolder, path: string, copy: string, room: number): Promise<number> {
    if (!this.#folders.includes(folder)) throw new Error('the server has stopped');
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

function savedIn(folder: PrivateFolder, since: number, texts: Texts): string[] {
  const { asked, said } = texts;
  const lines = [...asked, said].filter((text) => text.includes(folder.at));
  if (lines.length === 0 && folder.changedAt < since) return [];
  // What the texts spell out comes first, so that it is found however many other files there are.
  const spelled = lines.flatMap((text) => [text, ...text.split(/[\s"'`<>()[\],;=]+|\.(?=\s|$)/)]);
  const named = spelled.map((it) => join(it)).filter((it) => isWithin(it, folder.at));
  const paths = new Set([...named.slice(0, MAX_SEARCHED), folder.at]);
  const written: string[] = [];
  for (const path of paths) {
    const entry = entryAt(outsidePath(folder, path));
    if (entry?.dev !== folder.device) continue;
    if (entry.isFile() && entry.ctimeMs > since - TICK_MS) written.push(path);
    if (!entry.isDirectory() || paths.size > 2 * MAX_SEARCHED) continue;
    const names = orUndefined(() => fs.readdirSync(outsidePath(folder, path))) ?? [];
    for (const name of names.slice(0, MAX_SEARCHED)) paths.add(join(path, name));
  }
  return written.filter((path) => isNamed(path, folder.at, texts));
}

interface Texts {
  readonly asked: readonly string[];
  readonly said: string;
}

/** By its path, by a folder that holds it, or in an argument by its name, perhaps without its type. */
function isNamed(path: string, top: string, { asked, said }: Texts): boolean {
  const folders = ancestorsOf(path).filter((it) => isWithin(it, top));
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

function usageOf(descriptor: number): string {
  const { bfree, ffree } = fs.statfsSync(`/proc/self/fd/${descriptor}`);
  return `${bfree} ${ffree}`;
}

function sizeOf(folder: string): number {
  const names = fs.readdirSync(folder, { recursive: true, encoding: 'utf8' });
  return names.reduce(
    (sum, name) => sum + BLOCK_BYTES + (entryAt(join(folder, name))?.size ?? 0),
    0,
  );
}
