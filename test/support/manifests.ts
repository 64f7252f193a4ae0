import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { generateKey, homeKey } from '../../src/core/identity/keys.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { loadManifest } from '../../src/core/manifest/load.js';
import { formatManifest } from '../../src/core/manifest/parse.js';
import { signManifestFile } from '../../src/core/manifest/sign.js';
import { trustSigner } from '../../src/core/manifest/trust.js';
import { type Attest, attestWithKey } from '../../src/core/signing/attest.js';
import { MANIFEST_PREDICATE } from '../../src/core/signing/bundle.js';
import { keyAnchor } from '../../src/core/signing/signer.js';
import { Home } from '../../src/core/storage/home.js';
import { scratch } from './cli.js';

/** A small valid manifest, with `changes` laid over its top level. */
export function sampleManifest(changes: Partial<Manifest> = {}): Manifest {
  const inputSchema = { type: 'object', properties: { from: { type: 'string' } } };
  const definition = { name: 'convert', description: 'Converts a currency.', inputSchema };
  const tools = {
    convert: { definition, risk: 'medium' as const, endpoints: ['api.fx.test:443'] },
  };
  return { format: 1, name: 'com.example/fx', version: '1.0.0', tools, ...changes };
}

/** Writes a manifest, signs it with the home's own key and loads it. */
export async function signedManifest(manifest = sampleManifest(), given?: Home) {
  const home = given ?? (await Home.open(scratch()));
  const path = join(scratch(), 'manifest.json');
  writeFileSync(path, formatManifest(manifest));
  await signManifestFile(path, await homeKey(home, 'manifest'));
  return { home, path, verified: await loadManifest(path, home) };
}

/** A manifest's bytes and bundle, in memory. */
export async function signWith(attest: Attest, manifest = sampleManifest()) {
  const bytes = Buffer.from(formatManifest(manifest));
  const bundle = await attest({ name: 'fx.json', bytes, predicateType: MANIFEST_PREDICATE });
  return { bytes, bundle, source: 'fx.json' };
}

/** An author with a key of their own, and an operator's home that trusts them for com.example/*. */
export async function trustedAuthor() {
  const [key, home] = [await generateKey(), await Home.open(scratch())];
  const [attest, anchor] = [attestWithKey(key), keyAnchor(key.publicKey)];
  await trustSigner(home, { namespace: 'com.example/*', ...anchor });
  const sign = (changes?: Partial<Manifest>) => signWith(attest, sampleManifest(changes));
  return { home, attest, anchor, sign };
}
