import { AcleError } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import type { JsonObject } from '../../core/json/json.js';
import { authenticateAs, homeSigners, isTrusted } from '../../core/manifest/authenticate.js';
import { changesText } from '../../core/manifest/changes.js';
import {
  accepted,
  describeRelease,
  findAccepted,
  type Release,
} from '../../core/manifest/reference.js';
import { inNamespace, type TrustedSigner, trustSigner } from '../../core/manifest/trust.js';
import { RegistryClient } from '../../core/registry/client.js';
import { pullManifest } from '../../core/registry/pull.js';
import { type Review, reviewManifest } from '../../core/registry/review.js';
import { looksAlike } from '../../core/registry/search.js';
import { type Anchor, describeSigner } from '../../core/signing/signer.js';
import type { Home } from '../../core/storage/home.js';

/** A release as it is put to the user. */
export interface Offer extends Review {
  /** The signer whom a yes would trust, for this name alone. */
  readonly newSigner: TrustedSigner | undefined;
  /** Why a script may not take it without --yes, if it may not. */
  readonly needsYes: 'trust' | 'widening' | 'text' | undefined;
  /** The trusted names that a reader could take this one for. */
  readonly looksLike: string[];
}

interface Source {
  readonly registry: string;
  /** The signer that the user expects. */
  readonly anchor?: Anchor;
  readonly trustedRoot?: JsonObject;
  readonly rollback: 'refuse' | 'allow';
  readonly log: Log;
}

/** Pulls and checks a release. It changes what `trial` trusts, so that must be a trial home. */
export async function offerOf(release: Release, source: Source, trial: Home): Promise<Offer> {
  const { anchor, trustedRoot } = source;
  const known = await homeSigners(trial);
  // A bundle that doesn't carry its key can be opened only with the one that the user gave.
  if (anchor) await trustSigner(trial, { namespace: release.name, ...anchor });
  const { intact } = await pullManifest(new RegistryClient(source.registry), release, trial);
  const { manifest, signature, digest } = intact;
  const { name } = manifest;
  const expected = anchor ?? {
    signer: signature.signer,
    ...(!('key' in signature.signer) && trustedRoot && { trustedRoot }),
  };
  const isKnown = await isTrusted(signature, name, known, trial);
  if (anchor) await authenticateAs(intact, anchor);
  const [, ...added] = known;
  const isTaken = added.some(({ namespace }) => namespace !== '*' && inNamespace(namespace, name));
  if (!isKnown && !anchor && isTaken) {
    const cause = `${describeRelease(manifest)} is signed by ${describeSigner(signature.signer)}, and you trust another signer for that name.`;
    const advice =
      'If its author confirms the change, name the new signer with --key, or --identity and --issuer.';
    throw new AcleError('signer_untrusted', `${cause} ${advice}`, { signer: signature.signer });
  }
  const newSigner = isKnown ? undefined : { namespace: name, ...expected };
  if (newSigner) await trustSigner(trial, newSigner);
  const isAccepted = (await findAccepted(manifest, trial))?.digest === digest;
  const review = await reviewManifest(describeRelease(manifest), trial, { ...source, trustedRoot });
  if (review.intact.digest !== digest) {
    throw new AcleError(
      'manifest_changed',
      `The registry gave two files as ${describeRelease(manifest)}. Tell its operator.`,
    );
  }
  const names = [
    ...(await accepted.list(trial)).map((it) => it.name),
    ...added.map((it) => it.namespace),
  ];
  const looksLike = [...new Set(names)].filter((it) => looksAlike(name, it));
  return {
    ...review,
    newSigner,
    looksLike,
    needsYes: newSigner ? 'trust' : isAccepted ? undefined : whyAsk(review),
  };
}

function whyAsk({ replaces, changes }: Review): Offer['needsYes'] {
  // Against nothing, all that a first version may do is new.
  if (replaces === undefined || changes.some(({ effect }) => effect === 'widened'))
    return 'widening';
  const isLost = ({ after, pointer }: (typeof changes)[number]): boolean =>
    after === undefined && /^\/\w+\/[^/]*$/.test(pointer);
  return changes.some((it) => changesText(it) && !isLost(it)) ? 'text' : undefined;
}
