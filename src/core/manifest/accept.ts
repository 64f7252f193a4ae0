import { AcleError } from '../errors/errors.js';
import type { Home } from '../storage/home.js';
import { withLock } from '../storage/lock.js';
import { quote } from '../text/text.js';
import type { Intact } from './authenticate.js';
import type { Manifest } from './format.js';
import { revokedError } from './load.js';
import { parseManifest } from './parse.js';
import {
  accepted,
  acceptedCopies,
  type Copy,
  describeRelease,
  earlier,
  revocations,
  signedCopy,
} from './reference.js';
import { compareVersions } from './version.js';

/**
 * What becomes of a version below the newest accepted one. `allow` makes it the newest, and gives up
 * those above it. `beside` accepts it as well as them.
 */
export type Rollback = 'refuse' | 'allow' | 'beside';

/**
 * Refuses a revoked manifest and a rollback.
 *
 * @returns the newest accepted manifest of its name
 */
export async function checkAcceptable(
  { manifest, digest }: Intact,
  home: Home,
  rollback: Rollback,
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

/** Lets gates and Hosts of this home load this manifest. Lower versions stay accepted. */
export async function acceptManifest(
  intact: Intact,
  registry: string | undefined,
  home: Home,
  rollback: Rollback,
): Promise<void> {
  const copy = copyOf(intact, registry);
  await withLock(await home.folder('manifests'), async () => {
    // Again, since a review can take minutes.
    await checkAcceptable(intact, home, rollback);
    const others = (await acceptedCopies(home, copy.name)).filter(
      (it) => it.version !== copy.version,
    );
    const above = others.filter(({ version }) => compareVersions(version, copy.version) > 0);
    if (rollback === 'beside' && above.length > 0) {
      await earlier.put(home, describeRelease(copy), copy);
      return;
    }
    // In this order, a crash loses no version that should stay.
    const [newest] = others;
    if (newest && above.length === 0) await earlier.put(home, describeRelease(newest), newest);
    for (const it of [...above, copy]) await earlier.remove(home, describeRelease(it));
    await accepted.put(home, copy.name, copy);
  });
}

/** Leaves only the newest version of a name accepted. */
export async function dropEarlier(name: string, home: Home): Promise<void> {
  for (const copy of await acceptedCopies(home, name))
    await earlier.remove(home, describeRelease(copy));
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
