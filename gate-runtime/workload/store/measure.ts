import { hash, subtle } from 'node:crypto';
import { statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';

import { digestBytes } from '../../../src/core/json/digest.js';
import { isArray } from '../../../src/core/json/json.js';
import { inSlices } from '../../../src/core/platform/disk.js';
import type { Home } from '../../../src/core/storage/home.js';
import {
  type Listing,
  readSource,
  type SourceFile,
  stampOf,
  unmeasurable,
} from '../sources/program.js';
import { keepNote, readNote } from './cache-folders.js';

/** Larger files are hashed off the main thread. */
const LARGE_BYTES = 4 << 20;

/** Those under way, so that servers starting together hash their interpreter once. */
const largeDigests = new Map<string, Promise<string>>();

/** What `stat` says of some files. While it stays the same, so do their bytes. */
export interface Survey {
  readonly files: readonly (SourceFile & { readonly size: number; readonly mode: number })[];
  readonly fingerprint: string;
  /** False if a file is so new that another write could still get the same timestamp. */
  readonly settled: boolean;
}

export async function survey(sources: readonly SourceFile[]): Promise<Survey> {
  const files: Survey['files'][number][] = [];
  const now = Date.now();
  let text = '';
  let settled = true;
  await inSlices(sources, ({ path, source }) => {
    try {
      const stats = statSync(source);
      files.push({ path, source, size: stats.size, mode: stats.mode });
      text += `${source}\0${stampOf(stats)}\0`;
      const clockTickMs = stats.ctimeMs % 1000 === 0 ? 2000 : 20;
      settled &&= now - stats.ctimeMs > clockTickMs;
    } catch (error) {
      throw unmeasurable(source, error);
    }
  });
  return { files, fingerprint: hash('sha256', text, 'hex'), settled };
}

/** The digests from the last time that the files looked exactly like this. */
export function recall({ files, fingerprint }: Survey, home: Home): Listing | undefined {
  const digests = readNote(home, fingerprint);
  if (!isArray(digests) || digests.length !== files.length) return undefined;
  const listing = new Map<string, string>();
  for (const [index, { path }] of files.entries()) {
    const digest = digests[index];
    if (typeof digest !== 'string') return undefined;
    listing.set(path, digest);
  }
  return listing;
}

export async function remember(seen: Survey, listing: Listing, home: Home): Promise<void> {
  const digests = seen.files.map(({ path }) => listing.get(path) ?? null);
  if (seen.settled) await keepNote(home, seen.fingerprint, digests);
}

/** Hashes files where they are, without copying them. */
export async function measure(sources: readonly SourceFile[], home: Home): Promise<Listing> {
  const seen = await survey(sources);
  const known = recall(seen, home);
  if (known) return known;
  const listing = new Map<string, string>();
  for (const { path, source } of seen.files.filter(({ size }) => size >= LARGE_BYTES)) {
    const key = `${seen.fingerprint} ${source}`;
    const digest = largeDigests.get(key) ?? digestLargeFile(source);
    if (seen.settled) largeDigests.set(key, digest);
    listing.set(path, await digest.finally(() => largeDigests.delete(key)));
  }
  await inSlices(seen.files, ({ path, source }) => {
    if (!listing.has(path)) listing.set(path, digestBytes(readSource(source)));
  });
  await remember(seen, listing, home);
  return listing;
}

async function digestLargeFile(source: string): Promise<string> {
  try {
    const digest = await subtle.digest('SHA-256', await readFile(source));
    return `sha256:${Buffer.from(digest).toString('hex')}`;
  } catch (error) {
    throw unmeasurable(source, error);
  }
}
