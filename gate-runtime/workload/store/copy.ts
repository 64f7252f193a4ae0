import { hash } from 'node:crypto';
import { lstatSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';

import { digestBytes, randomId } from '../../../src/core/base/digest.js';
import { AcleError } from '../../../src/core/base/errors.js';
import type { Home } from '../../../src/core/base/home.js';
import { isArray } from '../../../src/core/base/json.js';
import type { Log } from '../../../src/core/base/log.js';
import { printable } from '../../../src/core/base/text.js';
import { reasonOf } from '../../../src/core/base/user-file.js';
import { inSlices, isFolder, jsonOf } from '../disk.js';
import { type Contents, type Listing, readSource } from './contents.js';
import { recall, remember, stampOf, type Survey, survey } from './measure.js';
import { hold, prune, publish, shelf, withDraft } from './shelves.js';

/** Part of every copy's name, so versions of acle that differ on the format share no copy. */
const FORMAT = 1;
const SEAL = 'seal.json';
/** The folder of a copy that holds its contents. */
export const TREE = 'files';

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
  const { links = [], texts = [], compiler } = contents;
  const files = seen.files.map(({ path, mode }) => [path, listing.get(path), copiedMode(mode)]);
  const everything = JSON.stringify([FORMAT, files, [...links], [...texts], compiler?.id]);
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
    await seal(draft);
    while (!(await publish(draft, place)) && !(await isIntact(place))) {
      await setAside(place, home, log);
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
    writeFileSync(placeFor(path), bytes, { flag: 'wx', mode: copiedMode(mode) });
  });
  for (const [path, text] of contents.texts ?? []) {
    writeFileSync(placeFor(path), text, { flag: 'wx', mode: 0o444 });
  }
  // Links come last, and after all their folders, so that nothing is written through one.
  const links = [...(contents.links ?? [])].map(([path, to]) => [to, placeFor(path)] as const);
  for (const [target, place] of links) symlinkSync(target, place, 'dir');
  return listing;
}

function copiedMode(mode: number): number {
  return mode & 0o111 ? 0o555 : 0o444;
}

/** Records how every entry looks. A folder's times change when anything is added to it. */
async function seal(place: string): Promise<void> {
  const entries = [TREE];
  const folders = [TREE];
  await inSlices(folders, (folder) => {
    for (const entry of readdirSync(join(place, folder), { withFileTypes: true })) {
      entries.push(`${folder}/${entry.name}`);
      if (entry.isDirectory()) folders.push(`${folder}/${entry.name}`);
    }
  });
  const fingerprint = await fingerprintOf(place, entries);
  writeFileSync(join(place, SEAL), JSON.stringify({ format: FORMAT, fingerprint, entries }));
}

async function isIntact(place: string): Promise<boolean> {
  const { entries, fingerprint } = jsonOf(join(place, SEAL));
  if (!isArray(entries)) return false;
  const paths = entries.filter((entry) => typeof entry === 'string');
  return (await fingerprintOf(place, paths).catch(() => 'unreadable')) === fingerprint;
}

async function fingerprintOf(place: string, entries: readonly string[]): Promise<string> {
  let text = '';
  await inSlices(entries, (entry) => {
    text += `${stampOf(lstatSync(`${place}/${entry}`))}\n`;
  });
  return hash('sha256', text, 'hex');
}

/** Kept for a while, since an unconfined server may have saved its data beside its code. */
async function setAside(place: string, home: Home, log: Log): Promise<void> {
  const aside = join(shelf(home, 'altered'), randomId());
  try {
    await rename(place, aside);
  } catch (error) {
    if (isFolder(place)) throw error;
    return;
  }
  log.warn(`A private copy of the server was altered, so it was made again. It is now ${aside}.`);
}
