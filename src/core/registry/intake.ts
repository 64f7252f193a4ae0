import { AcleError } from '../errors/errors.js';
import { canonicalJson, type JsonObject, objectOf, stringifyJson } from '../json/json.js';
import { parseJson } from '../json/parse-json.js';
import { checkIntegrity, type Intact, isTrusted } from '../manifest/authenticate.js';
import { lintManifest } from '../manifest/lint/lint.js';
import { openNotice, type SignedNotice } from '../manifest/notice.js';
import { MAX_MANIFEST_BYTES } from '../manifest/parse.js';
import { describeRelease } from '../manifest/reference.js';
import { inNamespace, type TrustedSigner } from '../manifest/trust.js';
import { isSignedBy, type Signature } from '../signing/bundle.js';
import { readCertificate } from '../signing/certificate.js';
import { describeSigner } from '../signing/signer.js';
import { printable } from '../text/text.js';
import { pointerTo, PUBLISHER_META } from './entry.js';
import { MAX_BUNDLE_BYTES } from './pull.js';
import { MAX_DESCRIPTION, SERVER_SCHEMA, versionFault } from './server-json.js';
import type { RegistryStore, Row } from './store.js';

/** Who may publish what. With no restriction, a name belongs to its first signer. */
export interface IntakeRules {
  /** The only names taken, if there are any. */
  readonly namespaces: readonly string[];
  /** The only signers taken. Each may use all of its namespace, so keys can be rotated. */
  readonly signers?: () => Promise<TrustedSigner[]>;
  /** Certifies keyless signers where there is no list of signers. */
  readonly trustedRoot?: JsonObject;
}

/** Verifies what is sent to an acle registry, and stores it whole or not at all. */
export class Intake {
  constructor(
    private readonly store: RegistryStore,
    private readonly rules: IntakeRules,
  ) {}

  /** `created` is false if this very manifest was there already. */
  async addManifest(bytes: Buffer, bundle: string): Promise<{ created: boolean; digest: string }> {
    checkSizes(bytes, bundle);
    const listed = await this.rules.signers?.();
    const intact = await checkIntegrity({ bytes, bundle, source: 'the upload' }, listed ?? []);
    const { manifest, digest, signature } = intact;
    const { name, version } = manifest;
    const fault = versionFault(version);
    if (fault) throw new AcleError('publish_refused', fault);
    await this.#authorise(signature, name, listed);

    const signer = canonicalJson(signature.signer);
    const row = {
      name,
      version,
      digest,
      signer,
      ...listingOf(intact),
      published: new Date().toISOString(),
    };
    const files = {
      manifest: bytes.toString('base64'),
      bundle: Buffer.from(bundle).toString('base64'),
    };
    return this.store.transaction(() => {
      if (!listed) this.#requireOwner(name, signer);
      const existing = this.store.find(manifest);
      if (!existing) this.store.add(row, files);
      else if (existing.digest !== digest || this.#signerOf(existing) !== signer) {
        const cause = `${describeRelease(manifest)} is already published, and can't be replaced.`;
        throw new AcleError('publish_refused', `${cause} Raise the version.`);
      }
      return { created: !existing, digest };
    });
  }

  /** A revocation is final, so replaying an older deprecation can't lift it. */
  async addNotice(signed: SignedNotice): Promise<void> {
    checkSizes(Buffer.from(signed.notice), signed.bundle);
    const listed = await this.rules.signers?.();
    const { notice, signature } = await openNotice(signed, listed ?? []);
    const name = this.store.findDigest(notice.digest)?.name;
    if (name === undefined) {
      throw new AcleError(
        'publish_refused',
        `No manifest here is ${notice.digest}. Check --registry.`,
      );
    }
    await this.#authorise(signature, name, listed);
    this.store.transaction(() => {
      if (!listed) this.#requireOwner(name, canonicalJson(signature.signer));
      const row = this.store.findDigest(notice.digest);
      if (row && row.status !== 'revoked') {
        this.store.setNotice(row, notice.status, signed, new Date().toISOString());
      } else if (notice.status !== 'revoked') {
        throw new AcleError(
          'manifest_revoked',
          'That version is revoked for good. Publish a new one.',
        );
      }
    });
  }

  async #authorise(
    signature: Signature,
    name: string,
    listed: TrustedSigner[] | undefined,
  ): Promise<void> {
    const { namespaces, trustedRoot } = this.rules;
    if (namespaces.length > 0 && !namespaces.some((namespace) => inNamespace(namespace, name))) {
      const cause = `This registry takes only names in ${namespaces.join(', ')}.`;
      throw new AcleError('publish_refused', `${cause} Rename the manifest, or ask its operator.`);
    }
    const { signer } = signature;
    const allowed = listed
      ? isTrusted(signature, name, listed)
      : isSignedBy(signature, { signer, trustedRoot });
    if (await allowed) return;
    const cause = `This registry doesn't trust ${describeSigner(signer)} for ${name}.`;
    throw new AcleError('signer_untrusted', `${cause} Ask its operator to run "acle trust add".`);
  }

  #requireOwner(name: string, signer: string): void {
    const first = this.store.versionsOf(name).at(-1);
    if (first === undefined || this.#signerOf(first) === signer) return;
    const advice = 'Sign as its first signer did, or choose another name.';
    throw new AcleError('signer_untrusted', `${name} belongs to another signer. ${advice}`);
  }

  /** A keyless signer is read from the stored bundle, since older rows name no repository. */
  #signerOf({ signer, digest, name }: Row): string {
    if ('key' in objectOf(parseJson(signer))) return signer;
    const bundle = Buffer.from(this.store.files(digest)?.bundle ?? '', 'base64').toString();
    return canonicalJson(readCertificate(objectOf(parseJson(bundle)), name).signer);
  }
}

function checkSizes(bytes: Buffer, bundle: string): void {
  if (bytes.length <= MAX_MANIFEST_BYTES && Buffer.byteLength(bundle) <= MAX_BUNDLE_BYTES) return;
  const limits = `${MAX_MANIFEST_BYTES} bytes, and its bundle ${MAX_BUNDLE_BYTES}`;
  throw new AcleError('limit_exceeded', `A manifest may have ${limits}. Make it smaller.`);
}

/** From the signed manifest alone. Anything sent beside it could be anyone's. */
function listingOf(intact: Intact): { server: string; words: string } {
  const { name, version, description: full = '' } = intact.manifest;
  const description =
    Array.from(full.slice(0, 2 * MAX_DESCRIPTION))
      .slice(0, MAX_DESCRIPTION)
      .join('') || name.slice(0, MAX_DESCRIPTION);
  const acle = pointerTo(
    `acle/v1/manifests/${intact.digest}`,
    intact,
    lintManifest(intact.manifest),
  );
  const server = {
    $schema: SERVER_SCHEMA,
    name,
    description,
    version,
    _meta: { [PUBLISHER_META]: { acle } },
  };
  return {
    server: stringifyJson(server),
    words: printable(`${name} ${description}`).toLowerCase(),
  };
}
