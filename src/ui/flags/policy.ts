import { Flags } from '@oclif/core';

import type { Manifest } from '../../core/manifest/format.js';
import { parseManifest } from '../../core/manifest/parse.js';
import { parseRelease, readManifestFile, readSigned } from '../../core/manifest/reference.js';
import { Home } from '../../core/storage/home.js';

export const hostPolicyFlag = Flags.string({ description: "The Host's policy.", helpValue: 'F' });

/** A manifest to try policies against. Nothing runs on it, so it need not be signed yet. */
export async function manifestToTry(reference: string): Promise<Manifest> {
  const bytes = parseRelease(reference)
    ? (await readSigned(reference, await Home.open())).bytes
    : await readManifestFile(reference);
  return parseManifest(bytes, reference);
}
