import { basename } from 'node:path';

import type { SigningKey } from '../identity/keys.js';
import { digestBytes } from '../json/digest.js';
import { type Attest, attestWithKey } from '../signing/attest.js';
import { bundlePathOf, MANIFEST_PREDICATE, openBundle } from '../signing/bundle.js';
import type { Signer } from '../signing/signer.js';
import { replaceFile } from '../storage/write-file.js';
import { parseManifest } from './parse.js';
import { readManifestFile } from './reference.js';

/** Writes the bundle beside the manifest. The manifest itself is left as it is. */
export async function signManifestFile(
  path: string,
  key: SigningKey | Attest,
): Promise<{ bundlePath: string; digest: string; signer: Signer }> {
  const bytes = await readManifestFile(path);
  await parseManifest(bytes, path);
  const attest = typeof key === 'function' ? key : attestWithKey(key);
  const bundle = await attest({ name: basename(path), bytes, predicateType: MANIFEST_PREDICATE });
  const { signer } = await openBundle(bundle, path, []);
  const bundlePath = bundlePathOf(path);
  await replaceFile(bundlePath, bundle);
  return { bundlePath, digest: digestBytes(bytes), signer };
}
