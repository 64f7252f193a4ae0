import { sameJson } from '../json/json.js';
import { acceptManifest } from '../manifest/accept.js';
import { authenticate } from '../manifest/authenticate.js';
import { compareManifests } from '../manifest/changes.js';
import { lintManifest, requireClean } from '../manifest/lint/lint.js';
import { accepted, signedCopy } from '../manifest/reference.js';
import { compareVersions } from '../manifest/version.js';
import { orUndefined } from '../errors/errors.js';
import type { Signed } from '../signing/bundle.js';
import type { Home } from '../storage/home.js';
import { joined } from './joined.js';

/** Accepts what a gate now serves, if `acle join --follow` allows that. `why` says what kept it from it. */
export async function follow(
  found: Signed,
  url: URL,
  home: Home,
): Promise<{ isAccepted?: true; why?: string }> {
  const terms = await joined.get(home, url.href);
  const copy = terms?.follow ? await accepted.get(home, terms.name) : undefined;
  if (copy === undefined) return {};
  const [old, next] = [await authenticate(signedCopy(copy), home), await authenticate(found, home)];
  // Another process of this home was first.
  if (old.digest === next.digest) return { isAccepted: true };
  const refuse = (why: string): { why: string } => ({ why: ` It is not followed, since ${why}.` });
  const { manifest } = next;
  if (manifest.name !== old.manifest.name) return refuse('it is another server');
  if (compareVersions(manifest.version, old.manifest.version) <= 0)
    return refuse('it is not newer');
  if (!sameJson(next.signature.signer, old.signature.signer))
    return refuse('it has another signer');
  if (compareManifests(old.manifest, manifest).some(({ effect }) => effect === 'widened')) {
    return refuse('it may do more');
  }
  const isClean = orUndefined(() => (requireClean(lintManifest(manifest), '', ''), true));
  if (!isClean) return refuse('its lint has errors');
  await acceptManifest(next, copy.registry, home, 'refuse');
  return { isAccepted: true };
}
