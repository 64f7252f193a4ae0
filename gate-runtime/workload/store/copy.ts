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
import { measure, type Measured } from './measure.js';
import { FORMAT, isIntact, seal, TREE } from './seal.js';
import { copiedMode, shareFiles, writeShared } from './shared-files.js';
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
    const measured = await measure(contents.files, home);
    const known = describe(contents, measured, home);
    const usable = await isIntact(dirname(known.folder));
    // Before the originals are read again, since this may bring one of them up to date.
    if (!usable) moveWritten(dirname(known.folder), log);
    const copy = usable ? known : await makeCopy(contents, measured.modes, home, log);
    hold(dirname(copy.folder));
    if (usable) return copy;
    await prune(home);
    // Linking moved the change times of an install's files. This spares the next launch reading them.
    await measure(contents.files, home);
    return copy;
  } catch (error) {
    if (error instanceof AcleError) throw error;
    const cause = `Can't copy the server into ${home.root}: ${printable(reasonOf(error))}.`;
    throw new AcleError('input_unreadable', `${cause} Fix that, or set ACLE_HOME elsewhere.`);
  }
}

function describe(contents: Contents, { listing, modes }: Measured, home: Home): Copy {
  const { links = [], texts = [], compiler, origin, isShared } = contents;
  const files = contents.files.map(({ path }, at) => [
    path,
    listing.get(path),
    copiedMode(modes[at] ?? 0),
  ]);
  const everything =
    JSON.stringify([FORMAT, files, [...links], [...texts], compiler?.id]) +
    (isShared ? 'shared' : (origin ?? ''));
  const id = hash('sha256', everything, 'hex').slice(0, 32);
  return { id, folder: join(shelf(home, 'copies'), id, TREE), listing };
}

async function makeCopy(
  contents: Contents,
  modes: Measured['modes'],
  home: Home,
  log: Log,
): Promise<Copy> {
  const shared = contents.isShared ? shelf(home, 'shared') : undefined;
  return withDraft(home, async (draft) => {
    const listing = await fill(join(draft, TREE), contents, modes, shared);
    const copy = describe(contents, { listing, modes }, home);
    const place = dirname(copy.folder);
    if (await isIntact(place)) return copy;
    await contents.compiler?.run(join(draft, TREE));
    if (shared && contents.compiler) await shareFiles(draft, shared);
    await seal(draft, contents.origin, contents.isShared);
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
async function fill(
  tree: string,
  contents: Contents,
  modes: Measured['modes'],
  shared: string | undefined,
): Promise<Listing> {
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
  await inSlices(contents.files.entries(), ([at, { path, source }]) => {
    const bytes = readSource(source);
    const mode = copiedMode(modes[at] ?? 0, bytes);
    listing.set(path, digestBytes(bytes));
    if (shared) writeShared(placeFor(path), bytes, mode, shared);
    else writeFileSync(placeFor(path), bytes, { flag: 'wx', mode });
  });
  for (const [path, text] of contents.texts ?? []) {
    writeFileSync(placeFor(path), text, { flag: 'wx', mode: copiedMode(0, Buffer.from(text)) });
  }
  // Links come last, and after all their folders, so that nothing is written through one.
  const links = [...(contents.links ?? [])].map(([path, to]) => [to, placeFor(path)] as const);
  for (const [target, place] of links) symlinkSync(target, place, 'dir');
  return listing;
}
