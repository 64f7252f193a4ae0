import { hash } from 'node:crypto';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { reasonOf } from '../../../src/core/config/user-file.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import { digestBytes } from '../../../src/core/json/digest.js';
import { inSlices } from '../../../src/core/platform/disk.js';
import type { Home } from '../../../src/core/storage/home.js';
import { printable } from '../../../src/core/text/text.js';
import { type Contents, type Listing, readSource } from '../sources/program.js';
import { hold, prune, publish, setAside, shelf, withDraft } from './cache-folders.js';
import { recall, remember, type Survey, survey } from './measure.js';
import { FORMAT, isIntact, seal, TREE } from './seal.js';
import { moveWritten } from './written.js';

export interface Copy {
  /** Derived from the contents. */
  readonly id: string;
  readonly folder: string;
  /** Of the very bytes that the copy holds. */
  readonly listing: Listing;
}

/** Finds the intact private copy of these contents, or makes it. */
export async function privateCopy(contents: Contents, home: Home, log: Log): Promise<Copy> {
  try {
    const seen = await survey(contents.files);
    const listing = recall(seen, home);
    const known = listing && describe(contents, seen, listing, home);
    const usable = known && (await isIntact(dirname(known.folder)));
    // Before the originals are read again, since this may bring one of them up to date.
    if (known && !usable) moveWritten(dirname(known.folder), log);
    const copy = usable ? known : await makeCopy(contents, seen, home, log);
    hold(dirname(copy.folder));
    if (!usable) await prune(home);
    return copy;
  } catch (error) {
    if (error instanceof AcleError) throw error;
    const cause = `Can't copy the server into ${home.root}: ${printable(reasonOf(error))}.`;
    throw new AcleError('input_unreadable', `${cause} Fix that, or set ACLE_HOME elsewhere.`);
  }
}

function describe(contents: Contents, seen: Survey, listing: Listing, home: Home): Copy {
  const { links = [], texts = [], compiler, origin } = contents;
  const files = seen.files.map(({ path, mode }) => [path, listing.get(path), copiedMode(mode)]);
  const everything =
    JSON.stringify([FORMAT, files, [...links], [...texts], compiler?.id]) + (origin ?? '');
  const id = hash('sha256', everything, 'hex').slice(0, 32);
  return { id, folder: join(shelf(home, 'copies'), id, TREE), listing };
}

async function makeCopy(contents: Contents, seen: Survey, home: Home, log: Log): Promise<Copy> {
  return withDraft(home, async (draft) => {
    const listing = await fill(join(draft, TREE), contents, seen);
    await remember(seen, listing, home);
    const copy = describe(contents, seen, listing, home);
    const place = dirname(copy.folder);
    if (await isIntact(place)) return copy;
    await contents.compiler?.run(join(draft, TREE));
    await seal(draft, contents.origin);
    while (!(await publish(draft, place)) && !(await isIntact(place))) {
      moveWritten(place, log);
      const aside = await setAside(place, home);
      if (aside)
        log.warn(
          `A private copy of the server was altered, so it was made again. It is now ${aside}.`,
        );
    }
    return copy;
  });
}

/** Each file is read once, and those bytes are both hashed and written. */
async function fill(tree: string, contents: Contents, seen: Survey): Promise<Listing> {
  const listing = new Map<string, string>();
  const folders = new Set<string>();
  const placeFor = (path: string): string => {
    const place = `${tree}/${path}`;
    // Folders stay writable by their owner, or `rm -rf` couldn't remove the home.
    if (!folders.has(dirname(place))) mkdirSync(dirname(place), { recursive: true, mode: 0o755 });
    folders.add(dirname(place));
    return place;
  };
  mkdirSync(tree, { mode: 0o755 });
  await inSlices(seen.files, ({ path, source, mode }) => {
    const bytes = readSource(source);
    listing.set(path, digestBytes(bytes));
    writeFileSync(placeFor(path), bytes, { flag: 'wx', mode: copiedMode(mode, bytes) });
  });
  for (const [path, text] of contents.texts ?? []) {
    writeFileSync(placeFor(path), text, { flag: 'wx', mode: copiedMode(0, Buffer.from(text)) });
  }
  // Links come last, and after all their folders, so that nothing is written through one.
  const links = [...(contents.links ?? [])].map(([path, to]) => [to, placeFor(path)] as const);
  for (const [target, place] of links) symlinkSync(target, place, 'dir');
  return listing;
}

/** Archives lose the executable bit, and a launcher can't put it back in a read-only copy. */
function copiedMode(mode: number, bytes?: Buffer): number {
  const isProgram = /^(#!|.ELF)/.test(bytes?.toString('latin1', 0, 4) ?? '');
  return isProgram || mode & 0o111 ? 0o555 : 0o444;
}
