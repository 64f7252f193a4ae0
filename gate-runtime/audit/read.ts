import { newerError } from '../../src/core/config/format-version.js';
import { textOf } from '../../src/core/json/json.js';
import type { Home } from '../../src/core/storage/home.js';
import { auditFolder, type ChainFiles, linesOf, listChains } from './files.js';
import { type Entry, opensNewer, parseEntry } from './format.js';

export type ChainEntry = Entry & { readonly chain: string };

/**
 * Every entry of a home's audit log, chain by chain, oldest chain first. Nothing is verified, and
 * a line that is no entry is passed over.
 */
export async function* readAudit(home: Home): AsyncGenerator<ChainEntry> {
  for (const chain of await listChains(auditFolder(home))) yield* readChain(chain);
}

export async function* readChain({ id, segments }: ChainFiles): AsyncGenerator<ChainEntry> {
  for await (const { bytes, whole, path, number } of linesOf(segments)) {
    if (number === 1 && opensNewer(bytes)) {
      throw newerError(path, "Upgrade acle, or move that chain's files out of the folder.");
    }
    const entry = whole ? parseEntry(bytes) : undefined;
    if (entry) yield { ...entry, chain: id };
  }
}

/** Each chain's newest checkpoint, to keep somewhere else. */
export async function latestCheckpoints(folder: string): Promise<string[]> {
  const found: string[] = [];
  for (const { id, segments } of await listChains(folder)) {
    let latest: string | undefined;
    // The newest file may have been made a moment ago, and still be empty.
    for await (const entry of readChain({ id, segments: segments.slice(-2) })) {
      if (entry.event === 'checkpoint') latest = textOf(entry, 'jws');
    }
    if (latest !== undefined) found.push(latest);
  }
  return found;
}
