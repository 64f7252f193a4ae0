import { AcleError } from '../errors/errors.js';
import type { JsonObject } from '../json/json.js';
import type { Signed } from '../signing/bundle.js';
import { describeSigner, keyAnchor, keylessSigner, parsePublicKey } from '../signing/signer.js';
import type { Home } from '../storage/home.js';
import { quote, shellWord } from '../text/text.js';
import { authenticate, authenticateAs, type Intact } from './authenticate.js';
import type { Manifest } from './format.js';
import {
  accepted,
  describeRelease,
  findAccepted,
  readSigned,
  type Release,
  revocations,
} from './reference.js';
import { bindEndpoints, variablesOf } from './variables.js';

const VERIFIED = Symbol('verified');

/** A manifest that passed every check. Only this module can make one. */
export interface VerifiedManifest {
  readonly [VERIFIED]: true;
  readonly manifest: Manifest;
  /** Of the file's bytes. */
  readonly digest: string;
  readonly bytes: Uint8Array;
  /** JSON text. */
  readonly bundle: string;
  /** For display. */
  readonly signer: string;
  /** The absolute paths that were read. */
  readonly files: string[];
  /** What the variables in its endpoints were bound to, if it has any. */
  readonly hosts?: Readonly<Record<string, string>>;
}

/** Loads a file or NAME[@VERSION] that this home signed, or trusts and has accepted. */
export async function loadManifest(reference: string, home: Home): Promise<VerifiedManifest> {
  return admitManifest(await readSigned(reference, home), home);
}

/** Verifies against exactly one signer, offline and with no home. `key` is PEM. */
export async function verifyManifest(
  bytes: Uint8Array,
  bundle: string,
  signer:
    | { key: string }
    | { identity: string; issuer: string; repository?: string; trustedRoot?: JsonObject },
): Promise<VerifiedManifest> {
  const anchor =
    'key' in signer
      ? keyAnchor(parsePublicKey(signer.key, 'The key'))
      : {
          signer: keylessSigner(signer.identity, signer.issuer, signer.repository),
          trustedRoot:
            signer.trustedRoot ?? (await (await import('../signing/public-root.js')).shippedRoot()),
        };
  return verified(await authenticateAs({ bytes, bundle, source: 'the manifest' }, anchor));
}

/** The manifest as it is enforced: with the operator's host for each variable in an endpoint. */
export function withHosts(
  signed: VerifiedManifest,
  vars: ReadonlyMap<string, string>,
): VerifiedManifest {
  const kinds = variablesOf(signed.manifest);
  if (![...kinds.values()].includes('host')) return signed;
  const hosts = Object.fromEntries([...vars].filter(([name]) => kinds.get(name) === 'host'));
  return { ...signed, manifest: bindEndpoints(signed.manifest, vars), hosts };
}

export function revokedError(release: Release, reason: string): AcleError {
  const cause = `${describeRelease(release)} was revoked: ${quote(reason, 500)}.`;
  return new AcleError('manifest_revoked', `${cause} Accept a version that is not revoked.`);
}

/** Like {@link loadManifest}, for bytes that were read already, such as those that a gate published. */
export async function admitManifest(signed: Signed, home: Home): Promise<VerifiedManifest> {
  const authentic = await authenticate(signed, home);
  const { manifest, digest, own } = authentic;
  const revocation = await revocations.get(home, digest);
  if (revocation) throw revokedError(manifest, revocation.reason);
  if (own) return verified(authentic);
  const pinned = (await findAccepted(manifest, home)) ?? (await accepted.get(home, manifest.name));
  if (pinned?.digest === digest) return verified(authentic);

  const other =
    pinned?.version === manifest.version ? 'another file' : quote(pinned?.version ?? '');
  const cause = `${describeRelease(manifest)} has not been accepted${pinned ? `; ${other} has` : ''}.`;
  const reference = signed.files ? signed.source : describeRelease(manifest);
  const advice = `Review it with "acle manifest accept ${shellWord(reference)}".`;
  throw new AcleError('manifest_unaccepted', `${cause} ${advice}`);
}

function verified(intact: Intact): VerifiedManifest {
  const { manifest, digest, bytes, bundle, files = [], signature } = intact;
  const signer = describeSigner(signature.signer);
  return { [VERIFIED]: true, manifest, digest, bytes, bundle, signer, files };
}
