import { createReadStream } from 'node:fs';
import { rm, rmdir, stat } from 'node:fs/promises';
import { dirname } from 'node:path';

import { replaceFile } from '../../src/core/storage/write-file.js';
import { type ChainFiles, linesOf, listChains, startOf } from './files.js';
import { parseEntry } from './format.js';
import { openChains } from './recovery.js';

/** What is to go of one chain. */
export interface Cut {
  readonly chain: string;
  /** Files that go whole, oldest first. */
  readonly files: readonly string[];
  /** The checkpoint with which the chain will begin. Absent if all of it goes. */
  readonly first?: { readonly seq: number; readonly path: string; readonly offset: number };
  readonly entries: number;
  readonly bytes: number;
}

/** One for each chain that began before `before`. A chain is cut only at a checkpoint. */
export async function planCuts(folder: string, before: number): Promise<Cut[]> {
  const chains = await listChains(folder);
  const open = await openChains(folder);
  const cuts: Cut[] = [];
  for (const chain of chains) {
    if (Date.parse(startOf(chain.id)) < before)
      cuts.push(await planCut(chain, before, open.has(chain.id)));
  }
  return cuts;
}

async function planCut(
  { id, segments }: ChainFiles,
  before: number,
  isOpen: boolean,
): Promise<Cut> {
  let cut: Cut | undefined;
  let [entries, bytes] = [0, 0];
  for (const [index, path] of segments.entries()) {
    // A gate writes to its newest file by position, and may be opening a newer one just now.
    const isInUse = isOpen && (await isLastWithEntries(segments, index));
    let offset = 0;
    for await (const line of linesOf([path])) {
      const entry = line.whole ? parseEntry(line.bytes) : undefined;
      if (entry && (cut === undefined || entry.event === 'checkpoint')) {
        const first = { seq: entry.seq, path, offset };
        cut = { chain: id, files: segments.slice(0, index), first, entries, bytes };
      }
      if (cut && (isInUse || (entry && Date.parse(entry.time) >= before))) return cut;
      offset += line.bytes.length + 1;
      bytes += line.bytes.length + 1;
      entries += 1;
    }
  }
  if (!isOpen) return { chain: id, files: segments, entries, bytes };
  return (
    cut ?? { chain: id, files: [], first: { seq: 0, path: '', offset: 0 }, entries: 0, bytes: 0 }
  );
}

async function isLastWithEntries(segments: readonly string[], index: number): Promise<boolean> {
  const next = segments[index + 1];
  return next === undefined || (await stat(next)).size === 0;
}

/** Oldest first, so that the log verifies wherever this is interrupted. */
export async function applyCut({ files, first }: Cut): Promise<void> {
  for (const path of files) {
    for (const ending of ['.torn', '.found', '']) await rm(path + ending, { force: true });
  }
  if (first && first.offset > 0) {
    await replaceFile(first.path, createReadStream(first.path, { start: first.offset }));
  }
  // A day's folder goes with its last chain.
  if (files[0] && !first) await rmdir(dirname(files[0])).catch(() => undefined);
}
