import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Home } from '../../src/core/base/home.js';
import { homeKey } from '../../src/core/identity/keys.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { loadManifest } from '../../src/core/manifest/load.js';
import { formatManifest } from '../../src/core/manifest/parse.js';
import { signManifestFile } from '../../src/core/manifest/sign.js';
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
