import { createPublicKey, type KeyObject } from 'node:crypto';

import { bundleFromJSON } from '@sigstore/bundle';
import { TrustedRoot } from '@sigstore/protobuf-specs';
import { toSignedEntity, toTrustMaterial, type TrustMaterial, Verifier } from '@sigstore/verify';

import { parseUserJson, readUserText } from '../config/user-file.js';
import { AcleError, messageOf } from '../errors/errors.js';
import { type Json, type JsonObject, objectOf, sameJson } from '../json/json.js';
import { homeLocation } from '../storage/home.js';
import { quote } from '../text/text.js';
import { publicRoot, shippedRoot } from './public-root.js';
import { keylessSigner, type Signer } from './signer.js';

const ISSUER_V1 = '1.3.6.1.4.1.57264.1.1';
const ISSUER_V2 = '1.3.6.1.4.1.57264.1.8';
const GITHUB_REPOSITORY = '1.3.6.1.4.1.57264.1.5';
const SOURCE_REPOSITORY = '1.3.6.1.4.1.57264.1.12';

/** The key and the identity that a bundle's certificate claims. Nothing is verified here. */
export function readCertificate(
  bundle: JsonObject,
  source: string,
): { key: KeyObject; signer: Signer } {
  try {
    const { key } = toSignedEntity(bundleFromJSON(bundle));
    if (key.$case !== 'certificate') throw new Error('it has no certificate');
    const { certificate } = key;
    const identity = certificate.subjectAltName;
    const issuer =
      certificate.extension(ISSUER_V2)?.valueObj.subs[0] ?? certificate.extension(ISSUER_V1);
    if (!identity || !issuer) throw new Error('its certificate names no identity and issuer');
    const source = certificate.extension(SOURCE_REPOSITORY)?.valueObj.subs[0]?.value.toString();
    // Certificates from before 2023 have only this one.
    const onGithub = certificate.extension(GITHUB_REPOSITORY)?.value.toString();
    const repository = source ?? (onGithub && `https://github.com/${onGithub}`);
    return {
      key: createPublicKey({ key: certificate.publicKey, format: 'der', type: 'spki' }),
      signer: keylessSigner(identity, issuer.value.toString('ascii'), repository),
    };
  } catch (error) {
    const cause = `The bundle of ${source} can't be read: ${quote(messageOf(error))}.`;
    throw new AcleError('signature_invalid', `${cause} Get a fresh copy.`);
  }
}

/**
 * Verifies certificate chain, certificate transparency, log entry and signing time.
 * The library's own identity policy is an unanchored pattern, so callers compare the result.
 */
export async function certifiedSigner(
  { bundle, source }: { readonly bundle: JsonObject; readonly source: string },
  trustedRoot: JsonObject | undefined,
  home = homeLocation(process.env),
): Promise<Signer> {
  const { root: used, failure } = trustedRoot
    ? { root: trustedRoot, failure: undefined }
    : await publicRoot(home);
  const material = materialOf(used);
  try {
    const { identity } = new Verifier(material).verify(toSignedEntity(bundleFromJSON(bundle)));
    return {
      ...readCertificate(bundle, source).signer,
      identity: identity?.subjectAlternativeName ?? '',
      issuer: identity?.extensions?.issuer ?? '',
    };
  } catch (error) {
    const isPublic = !trustedRoot || sameJson(trustedRoot, await shippedRoot());
    const root = isPublic ? "the public Sigstore's trusted root" : 'the given trusted root';
    const cause = `${source} does not verify against ${root}: ${quote(messageOf(error))}.`;
    const advice = 'For a private Sigstore, or newer keys, give its root with --trusted-root.';
    const stale =
      failure === undefined ? '' : ` That root was not refreshed: ${quote(failure, 300)}.`;
    throw new AcleError('signature_invalid', `${cause}${stale} ${advice}`);
  }
}

export async function readTrustedRoot(path: string): Promise<JsonObject> {
  const root = objectOf(await parseUserJson(await readUserText(path, 'trusted root'), path));
  try {
    if (materialOf(root).certificateAuthorities.length > 0) return root;
  } catch {
    // Told below.
  }
  const advice = 'Give the trusted_root.json of the Sigstore instance.';
  throw new AcleError('input_invalid', `${path} names no valid certificate authority. ${advice}`);
}

function materialOf(root: Json): TrustMaterial {
  return toTrustMaterial(TrustedRoot.fromJSON(root));
}
