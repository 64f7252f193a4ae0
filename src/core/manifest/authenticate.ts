import { AcleError } from '../errors/errors.js';
import { homeKey } from '../identity/keys.js';
import { digestBytes } from '../json/digest.js';
import { sameJson } from '../json/json.js';
import {
  checkSignature,
  isSignedBy,
  MANIFEST_PREDICATE,
  type Signature,
  type Signed,
} from '../signing/bundle.js';
import { type Anchor, describeSigner, keyAnchor, type Signer } from '../signing/signer.js';
import type { Home } from '../storage/home.js';
import type { Manifest } from './format.js';
import { parseManifest } from './parse.js';
import { acceptedRepositories, inNamespace, type TrustedSigner, trustedSigners } from './trust.js';

/** A manifest whose signature is intact, from a signer who may be anyone. */
export interface Intact extends Signed {
  readonly manifest: Manifest;
  readonly digest: string;
  readonly signature: Signature;
}

/** The signature comes first, so nothing that was edited is ever parsed. */
export async function checkIntegrity(signed: Signed, known: readonly Anchor[]): Promise<Intact> {
  const signature = await checkSignature(signed, MANIFEST_PREDICATE, known);
  const manifest = await parseManifest(signed.bytes, signed.source);
  return { ...signed, manifest, digest: digestBytes(signed.bytes), signature };
}

/** Requires exactly this signer. */
export async function authenticateAs(signed: Signed, anchor: Anchor): Promise<Intact> {
  const intact = await checkIntegrity(signed, [anchor]);
  if (await isSignedBy(intact.signature, anchor)) return intact;
  const [found, wanted] = [describeSigner(intact.signature.signer), describeSigner(anchor.signer)];
  const cause = `${signed.source} is signed by ${found}, not by ${wanted}.`;
  throw new AcleError('signer_untrusted', `${cause} Ask its author who should have signed it.`);
}

/** Requires a signer whom the home trusts for the manifest's name. `own` is for the home's key. */
export async function authenticate(signed: Signed, home: Home): Promise<Intact & { own: boolean }> {
  const trusted = await homeSigners(home);
  const intact = await checkIntegrity(signed, trusted);
  const { signature, manifest } = intact;
  if (!(await isTrusted(signature, manifest.name, trusted, home))) {
    throw untrusted(signed.source, manifest.name, signature.signer);
  }
  return { ...intact, own: sameJson(signature.signer, trusted[0].signer) };
}

/** The home's own key, which is trusted for every name, and then the signers that were added. */
export async function homeSigners(home: Home): Promise<[TrustedSigner, ...TrustedSigner[]]> {
  const { publicKey } = await homeKey(home, 'manifest');
  const added = await trustedSigners(home);
  const implied = await Promise.all(added.map((record) => acceptedRepositories(home, record)));
  return [{ namespace: '*', ...keyAnchor(publicKey) }, ...added, ...implied.flat()];
}

export async function isTrusted(
  signature: Signature,
  name: string,
  trusted: readonly TrustedSigner[],
  home?: Home,
): Promise<boolean> {
  // One identity may be listed under several roots, and any of them may vouch for it.
  const outcomes = await Promise.allSettled(
    trusted
      .filter(({ namespace }) => inNamespace(namespace, name))
      .map((anchor) => isSignedBy(signature, anchor, home?.root)),
  );
  if (outcomes.some((outcome) => outcome.status === 'fulfilled' && outcome.value)) return true;
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  return false;
}

function untrusted(source: string, name: string, signer: Signer): AcleError {
  // An identity is a stranger's text, so it is kept out of a command that gets pasted.
  const keyless = `--identity IDENTITY --issuer URL${'repository' in signer ? ' --repository URL' : ''}`;
  const flags = 'key' in signer ? `--key ${signer.key}` : keyless;
  const cause = `${source} is signed by ${describeSigner(signer)}, not trusted for ${name}.`;
  const advice = `If its author confirms that signer, run "acle trust add ${name} ${flags}".`;
  return new AcleError('signer_untrusted', `${cause} ${advice}`, { signer });
}
