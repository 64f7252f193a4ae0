import { statSync } from 'node:fs';

import { linesOf } from './files.js';
import { MAX_DISORDER_MS, parseEntry } from './format.js';

/** A file system's clock may differ from the gate's. */
const SKEW_MS = 86_400_000;
/** Less than this is read rather than searched. */
const NEAR_BYTES = 64 * 1024;

/** The offset of a line before which a file has no entry from `time` on. Nothing if it has none. */
export async function seek(path: string, time: number): Promise<number | undefined> {
  const file = statSync(path, { throwIfNoEntry: false });
  if (file === undefined || file.mtimeMs < time - SKEW_MS) return undefined;
  let [low, high] = [0, file.size];
  while (high - low > NEAR_BYTES) {
    const middle = Math.floor((low + high) / 2);
    const next = await entryAfter(path, middle);
    if (next && next.offset < high && next.time < time - MAX_DISORDER_MS) low = next.offset;
    else high = middle;
  }
  return low;
}

async function entryAfter(
  path: string,
  from: number,
): Promise<{ offset: number; time: number } | undefined> {
  let offset = from;
  for await (const { bytes, whole } of linesOf([path], from)) {
    // The first is the rest of a line.
    const entry = offset > from && whole ? parseEntry(bytes) : undefined;
    if (entry) return { offset, time: Date.parse(entry.time) };
    offset += bytes.length + Number(whole);
  }
  return undefined;
}
