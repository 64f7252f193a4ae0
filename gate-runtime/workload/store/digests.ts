import { subtle } from 'node:crypto';
import type { Stats } from 'node:fs';
import { readFile } from 'node:fs/promises';

import { digestBytes } from '../../../src/core/json/digest.js';
import { isArray, type Json } from '../../../src/core/json/json.js';
import { inSlices, jsonOf, stringOf } from '../../../src/core/platform/disk.js';
import { replaceFile } from '../../../src/core/storage/write-file.js';
import { readSource, stampOf, unmeasurable } from '../sources/program.js';

const FORMAT = 2;
/** Larger files are hashed off the main thread. */
const LARGE_BYTES = 4 << 20;

/** Those under way, so that servers starting together hash their interpreter once. */
const largeDigests = new Map<string, Promise<string>>();

/** What `stat` said of a file. */
export interface Sighting {
  readonly source: string;
  readonly size: number;
  /** While it stays the same, so do the bytes. Empty if a write could still get the same times. */
  readonly stamp: string;
}

/** @param now a time before `stats` were taken */
export function sighting(source: string, stats: Stats, now: number): Sighting {
  const clockTickMs = stats.ctimeMs % 1000 === 0 ? 2000 : 20;
  const isSettled = now - stats.ctimeMs > clockTickMs;
  return { source, size: stats.size, stamp: isSettled ? stampOf(stats) : '' };
}

/**
 * The digest of each file. Only those are read that look different from the last time.
 * @param note the file that remembers this list. It only saves work, so it may be lost or damaged
 */
export async function digestsOf(files: readonly Sighting[], note: string): Promise<string[]> {
  const last = jsonOf(note);
  const listOf = (it: Json | undefined): readonly Json[] =>
    last['format'] === FORMAT && isArray(it) ? it : [];
  const [stamps, known] = [listOf(last['stamps']), listOf(last['digests'])];
  const digests = files.map(({ stamp }, at) =>
    stamp !== '' && stamp === stamps[at] ? (stringOf(known[at]) ?? '') : '',
  );
  if (!digests.includes('')) return digests;
  const unknown = [...files.entries()].filter(([at]) => digests[at] === '');
  for (const [at, file] of unknown) {
    if (file.size >= LARGE_BYTES) digests[at] = await digestLargeFile(file);
  }
  await inSlices(unknown, ([at, { source }]) => {
    if (digests[at] === '') digests[at] = digestBytes(readSource(source));
  });
  const text = JSON.stringify({ format: FORMAT, stamps: files.map((it) => it.stamp), digests });
  await replaceFile(note, text, 0o600).catch(() => undefined);
  return digests;
}

async function digestLargeFile({ source, stamp }: Sighting): Promise<string> {
  const read = async (): Promise<string> => {
    const digest = await subtle.digest('SHA-256', await readFile(source));
    return `sha256:${Buffer.from(digest).toString('hex')}`;
  };
  const key = `${stamp} ${source}`;
  const digest = largeDigests.get(key) ?? read();
  if (stamp !== '') largeDigests.set(key, digest);
  try {
    return await digest;
  } catch (error) {
    throw unmeasurable(source, error);
  } finally {
    largeDigests.delete(key);
  }
}
