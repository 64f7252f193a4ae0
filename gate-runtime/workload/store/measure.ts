import { statSync } from 'node:fs';

import { inSlices } from '../../../src/core/platform/disk.js';
import type { Home } from '../../../src/core/storage/home.js';
import { type Listing, type SourceFile, unmeasurable } from '../sources/program.js';
import { notePath } from './cache-folders.js';
import { digestsOf, type Sighting, sighting } from './digests.js';

export interface Measured {
  readonly listing: Listing;
  /** In the order of the files. */
  readonly modes: readonly number[];
}

/** Hashes files where they are, without copying them. */
export async function measure(files: readonly SourceFile[], home: Home): Promise<Measured> {
  const seen: Sighting[] = [];
  const modes: number[] = [];
  const now = Date.now();
  await inSlices(files, ({ source }) => {
    try {
      const stats = statSync(source);
      seen.push(sighting(source, stats, now));
      modes.push(stats.mode);
    } catch (error) {
      throw unmeasurable(source, error);
    }
  });
  const digests = await digestsOf(seen, notePath(home, files.map((it) => it.source).join('\0')));
  return { listing: new Map(files.map(({ path }, at) => [path, digests[at] ?? ''])), modes };
}
