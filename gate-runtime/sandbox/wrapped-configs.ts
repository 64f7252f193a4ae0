import { Type } from '@sinclair/typebox';

import { closed, Digest } from '../../src/core/json/shape.js';
import type { Home } from '../../src/core/storage/home.js';
import { Records } from '../../src/core/storage/records.js';

/**
 * For each configuration that `acle wrap` changed: its backup, and the digest of what acle last
 * wrote in its place. The sandbox protects these files whatever they are called.
 */
export const wrappedConfigs = new Records(
  ['wrap', 'configs'],
  closed({ path: Type.String(), backup: Type.String(), written: Digest }),
);

export async function wrappedPaths(home: Home): Promise<string[]> {
  return (await wrappedConfigs.list(home)).map(({ path }) => path);
}
