import { existsSync } from 'node:fs';

import type { Intact } from '../manifest/authenticate.js';
import type { Manifest } from '../manifest/format.js';
import { parseManifest } from '../manifest/parse.js';
import {
  describeRelease,
  findCopy,
  parseRelease,
  readManifestFile,
  readSigned,
  type Release,
  splitRelease,
} from '../manifest/reference.js';
import { accepted, pulled } from '../manifest/store.js';
import type { Signed } from '../signing/bundle.js';
import type { Home } from '../storage/home.js';
import { RegistryClient } from './client.js';
import { pullManifest } from './pull.js';

/**
 * Reads a file, or NAME@VERSION. That is pulled from the registry if one is given; if not, the
 * home's copy is used, and failing that the registry that the name was last accepted from, or
 * ACLE_REGISTRY. With a registry, a bare NAME is its latest version.
 */
export async function resolveSigned(
  reference: string,
  registry: string | undefined,
  home: Home,
): Promise<Signed> {
  const release = releaseOf(reference, registry);
  if (!release) return readSigned(reference, home);
  const source =
    registry ??
    ((await findCopy(release, home))
      ? undefined
      : ((await accepted.get(home, release.name))?.registry ?? process.env['ACLE_REGISTRY']));
  if (!source) return readSigned(reference, home);
  return (await pullManifest(new RegistryClient(source), release, home)).intact;
}

/** The registry that these very bytes came from, if the home knows of one. */
export async function originOf(
  { manifest, digest }: Intact,
  home: Home,
): Promise<string | undefined> {
  const copies = [
    await accepted.get(home, manifest.name),
    await pulled.get(home, describeRelease(manifest)),
  ];
  return copies.find((copy) => copy?.digest === digest && copy.registry !== undefined)?.registry;
}

/** Reads a manifest to look at it. No signature is needed, and none is checked. */
export async function resolveUnsigned(
  reference: string,
  registry: string | undefined,
  home: () => Promise<Home>,
): Promise<{ manifest: Manifest; bytes: Uint8Array }> {
  const bytes = releaseOf(reference, registry)
    ? (await resolveSigned(reference, registry, await home())).bytes
    : await readManifestFile(reference);
  return { manifest: await parseManifest(bytes, reference), bytes };
}

function releaseOf(reference: string, registry: string | undefined): Release | undefined {
  const isName = registry !== undefined && !reference.endsWith('.json') && !existsSync(reference);
  return parseRelease(reference) ?? (isName ? splitRelease(`${reference}@latest`) : undefined);
}
