import { AcleError } from '../errors/errors.js';
import type { Home } from '../storage/home.js';
import { quote } from '../text/text.js';
import type { Intact } from './authenticate.js';
import type { Manifest } from './format.js';
import { revokedError } from './load.js';
import { parseManifest } from './parse.js';
import { accepted, type Copy, describeRelease, revocations, signedCopy } from './reference.js';
import { compareVersions } from './version.js';

/**
 * Refuses a revoked manifest and a rollback.
 *
 * @returns the manifest that accepting this one would replace
 */
export async function checkAcceptable(
  { manifest, digest }: Intact,
  home: Home,
  rollback: 'refuse' | 'allow',
): Promise<Manifest | undefined> {
  const revocation = await revocations.get(home, digest);
  if (revocation) throw revokedError(manifest, revocation.reason);
  const pinned = await accepted.get(home, manifest.name);
  if (!pinned) return undefined;
  if (rollback === 'refuse' && compareVersions(manifest.version, pinned.version) < 0) {
    const cause = `${describeRelease(manifest)} is below the accepted ${quote(pinned.version)}.`;
    const advice = 'If you mean to go back, pass --allow-rollback.';
    throw new AcleError('manifest_rollback', `${cause} ${advice}`);
  }
  const { bytes, source } = signedCopy(pinned);
  return parseManifest(bytes, source);
}

/** Pins this manifest as the only one of its name that gates of this home will load. */
export async function acceptManifest(
  intact: Intact,
  registry: string | undefined,
  home: Home,
  rollback: 'refuse' | 'allow',
): Promise<void> {
  // Again, since a review can take minutes.
  await checkAcceptable(intact, home, rollback);
  await accepted.put(home, intact.manifest.name, copyOf(intact, registry));
}

export function copyOf(
  { manifest, digest, bytes, bundle }: Intact,
  registry: string | undefined,
): Copy {
  const { name, version } = manifest;
  return {
    name,
    version,
    digest,
    registry,
    manifest: Buffer.from(bytes).toString('base64'),
    bundle,
  };
}
