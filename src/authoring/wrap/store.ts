import { hash } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';

import { homeKey } from '../../core/identity/keys.js';
import type { Manifest } from '../../core/manifest/format.js';
import { formatManifest, parseManifest } from '../../core/manifest/parse.js';
import { signManifestFile } from '../../core/manifest/sign.js';
import type { Home } from '../../core/storage/home.js';
import { createFile, replaceFile } from '../../core/storage/write-file.js';
import type { Entry } from './configs.js';
import type { Mode } from './options.js';

/** Two configurations may give one name to different servers. */
export function idOf({ config, at, name }: Entry): string {
  const place = hash('sha256', JSON.stringify([config.path, at]), 'hex').slice(0, 8);
  return `${
    name
      .replace(/[^A-Za-z0-9]+/g, '-')
      .replace(/^-|-$/g, '')
      .slice(0, 40) || 'server'
  }-${place}`;
}

export function manifestPathOf(id: string, home: Home): string {
  return join(home.root, 'wrap', 'manifests', `${id}.json`);
}

/**
 * Each mode has its own file. A gate reads its policy again when that changes, but not its
 * manifest, so editing one file would make a running gate enforce a list that it doesn't have.
 */
export function policyPathOf(mode: Mode, home: Home): string {
  return join(home.root, 'wrap', `${mode}.yaml`);
}

export async function savePolicy(mode: Mode, home: Home): Promise<void> {
  await home.folder('wrap');
  const policy = `format: 1\nid: wrap\nversion: 1\nguards:\n  egress: ${mode}\n`;
  await createFile(policyPathOf(mode, home), policy, 0o600);
}

export async function saveManifest(path: string, manifest: Manifest, home: Home): Promise<void> {
  const text = formatManifest(manifest);
  await parseManifest(Buffer.from(text), path);
  const key = await homeKey(home, 'manifest');
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await replaceFile(path, text, 0o600);
  await signManifestFile(path, key);
}
