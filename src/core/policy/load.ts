import { basename } from 'node:path';

import type { Manifest } from '../manifest/format.js';
import type { Owner } from './format.js';
import { buildPolicy, BUILT_IN, type Policy } from './policy.js';

export type { Owner, Policy };

/**
 * Reads a policy and checks it against the manifest that it will govern. With no path, gives the
 * built-in policy, which leaves the manifest's terms as they are.
 *
 * @throws `input_unreadable`, or `input_invalid` with the file, line and column
 */
export async function loadPolicy(
  path: string | undefined,
  owner: Owner,
  manifest: Manifest,
): Promise<Policy> {
  if (path === undefined) {
    return buildPolicy({ format: 1, id: BUILT_IN, version: 0 }, owner, manifest, () => 'no file');
  }
  // Most runs have no policy file, and shouldn't wait for the code that checks one.
  const { readPolicy } = await import('./read.js');
  const { value, placeOf } = await readPolicy(path, owner, manifest);
  const lineOf = (pointer: string): string => basename(placeOf(pointer)).replace(/:\d+$/, '');
  return buildPolicy(value, owner, manifest, lineOf);
}
