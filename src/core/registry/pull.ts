import { decodeText } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { digestBytes } from '../json/digest.js';
import { copyOf } from '../manifest/accept.js';
import { checkIntegrity, homeSigners, type Intact } from '../manifest/authenticate.js';
import type { Manifest } from '../manifest/format.js';
import { parseManifest } from '../manifest/parse.js';
import {
  accepted,
  describeRelease,
  findAccepted,
  findCopy,
  parseRelease,
  pulled,
  readManifestFile,
  readSigned,
  type Release,
} from '../manifest/reference.js';
import { bundlePathOf, type Signed } from '../signing/bundle.js';
import { isNameFor } from '../signing/signer.js';
import type { Home } from '../storage/home.js';
import { RegistryClient } from './client.js';
import { type Entry, type Pointer, requirePointer } from './entry.js';
import { exchange, followable, shown } from './http.js';

export const MAX_BUNDLE_BYTES = 256 * 1024;

/** Fetches a manifest, checks that it is whole and is the one listed, and keeps a copy. */
export async function pullManifest(
  registry: RegistryClient,
  release: Release,
  home: Home,
): Promise<{ intact: Intact; entry: Entry }> {
  const entry = await registry.get(release);
  const pointer = requirePointer(entry);
  const source = describeRelease(entry.server);
  const signed = await download(followable(pointer.url, registry.url), pointer, source);
  const intact = await checkIntegrity(signed, await homeSigners(home));
  const refuse = (cause: string): AcleError =>
    new AcleError('signature_invalid', `${source} ${cause}. Tell the registry's operator.`);
  if (describeRelease(intact.manifest) !== source) {
    throw refuse(`is listed with the manifest of ${describeRelease(intact.manifest)}`);
  }
  if (!isNameFor(pointer.signer, intact.signature.signer)) {
    throw refuse('is not signed by the signer that the registry lists');
  }
  await pulled.put(home, source, copyOf(intact, registry.url.href));
  return { intact, entry };
}

/** The manifest at a URL, if it has this digest, and the bundle beside it. */
export async function download(
  url: URL,
  { digest, size }: Pick<Pointer, 'digest' | 'size'>,
  source: string,
): Promise<Signed> {
  const bytes = await fetchFile(url, size).catch((error: unknown) => {
    if (error instanceof AcleError && error.code === 'limit_exceeded') return undefined;
    throw error;
  });
  if (!bytes || digestBytes(bytes) !== digest) {
    const cause = `${shown(url)} serves other bytes than the manifest ${digest}.`;
    throw new AcleError('signature_invalid', `${cause} Its author must upload the signed file.`);
  }
  const bundleUrl = Object.assign(new URL(url), { pathname: bundlePathOf(url.pathname) });
  const bundle = decodeText(await fetchFile(bundleUrl, MAX_BUNDLE_BYTES), shown(bundleUrl));
  return { bytes, bundle, source };
}

async function fetchFile(url: URL, maxBytes: number): Promise<Buffer> {
  const { status, bytes } = await exchange(url, { maxBytes });
  if (status === 200) return bytes;
  const advice = 'The manifest and its .sigstore.json must both be there, and public.';
  throw new AcleError('unreachable', `${shown(url)} answered HTTP ${status}. ${advice}`);
}

/**
 * Reads a file, or NAME@VERSION. That is pulled from the registry if one is given; if not, the
 * home's copy is used, and failing that the registry that the name was last accepted from, or
 * ACLE_REGISTRY. A bare NAME is the registry's latest version, or the newest accepted one.
 */
export async function resolveSigned(
  reference: string,
  registry: string | undefined,
  home: Home,
): Promise<Signed> {
  const release = parseRelease(reference);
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
    await findAccepted(manifest, home),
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
  const bytes = parseRelease(reference)
    ? (await resolveSigned(reference, registry, await home())).bytes
    : await readManifestFile(reference);
  return { manifest: await parseManifest(bytes, reference), bytes };
}
