import { createHash } from 'node:crypto';
import { join, relative } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import { ancestorsOf, isWithinAny } from '../../src/core/platform/paths.js';
import { gitPointer } from './git-files.js';
import { bytesAt, entryAt, textAt } from './paths.js';

/** An entry starts with this many bytes of times, sizes and modes. */
const STAT_BYTES = 40;
const EXTENDED_FLAGS = 0x4000;

/**
 * The object id of each path in a git index of version 2, 3 or 4. acle reads the file itself,
 * because git would obey the settings of a repository that a server may have written.
 * @throws if the index is cut short
 */
export function parseIndex(index: Buffer, idBytes: number): Map<string, string> {
  const ids = new Map<string, string>();
  const isCompressed = index.readUInt32BE(4) === 4;
  let [at, name] = [12, Buffer.alloc(0)];
  for (let left = index.readUInt32BE(8); left > 0; left -= 1) {
    const [start, flagsAt] = [at, at + STAT_BYTES + idBytes];
    at = flagsAt + (index.readUInt16BE(flagsAt) & EXTENDED_FLAGS ? 4 : 2);
    // Version 4 says how many bytes to drop from the end of the previous name.
    let dropped = isCompressed ? -1 : name.length;
    for (let byte = isCompressed ? 0x80 : 0; byte & 0x80; at += 1) {
      byte = index.readUInt8(at);
      dropped = (dropped + 1) * 0x80 + (byte & 0x7f);
    }
    const end = index.indexOf(0, at);
    name = Buffer.concat([name.subarray(0, name.length - dropped), index.subarray(at, end)]);
    if (end === -1 || name.length > 4096) throw new RangeError('The name has no end.');
    at = isCompressed ? end + 1 : end + 8 - ((end - start) % 8);
    ids.set(name.toString(), index.toString('hex', flagsAt - idBytes, flagsAt));
  }
  return ids;
}

/** Compares the files of one git work tree with its index. */
export class WorkTree {
  readonly #gitFolder: string;
  readonly #common: string;
  #cached: { stamp: string; ids: ReadonlyMap<string, string> } | undefined;

  private constructor(readonly root: string) {
    this.#gitFolder = gitPointer(join(root, '.git')) ?? join(root, '.git');
    this.#common = gitPointer(join(this.#gitFolder, 'commondir')) ?? this.#gitFolder;
  }

  static around(path: string): WorkTree | undefined {
    const root = ancestorsOf(path).find((folder) => entryAt(join(folder, '.git')));
    if (root === undefined || relative(root, path).split('/')[0] === '.git') return undefined;
    return new WorkTree(root);
  }

  /** The ids of the files at or below these paths. It is the same map until the index changes. */
  idsUnder(paths: readonly string[]): ReadonlyMap<string, string> {
    const file = join(this.#gitFolder, 'index');
    const { ino, ctimeMs } = entryAt(file) ?? {};
    const stamp = `${ino} ${ctimeMs} ${paths.length}`;
    if (this.#cached?.stamp === stamp) return this.#cached.ids;
    const isLong = /objectformat *= *sha256/i.test(textAt(join(this.#common, 'config')) ?? '');
    const all = orUndefined(() => parseIndex(bytesAt(file) ?? Buffer.alloc(0), isLong ? 32 : 20));
    const ids = new Map<string, string>();
    for (const [name, id] of all ?? []) {
      if (isWithinAny(paths, `${this.root}/${name}`)) ids.set(`${this.root}/${name}`, id);
    }
    return (this.#cached = { stamp, ids }).ids;
  }

  /** Whether git wrote these files from its history. `git add` stores a file after it is written. */
  hasCheckedOut(files: readonly string[]): boolean {
    const ids = this.idsUnder(files);
    return files.every((file) => {
      const id = ids.get(file) ?? '';
      const stored = entryAt(join(this.#common, 'objects', id.slice(0, 2), id.slice(2)));
      return isVersion(file, id) && (stored?.mtimeMs ?? 0) < (entryAt(file)?.mtimeMs ?? 0);
    });
  }
}

/** Whether a file holds the git object with this id. With no id, whether the file is missing. */
export function isVersion(file: string, id: string | undefined): boolean {
  const bytes = bytesAt(file);
  if (bytes === undefined || id === undefined) return bytes === id;
  const hash = createHash(id.length === 64 ? 'sha256' : 'sha1');
  return hash.update(`blob ${bytes.length}\0`).update(bytes).digest('hex') === id;
}
