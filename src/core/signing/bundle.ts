import { createPublicKey, type KeyObject, verify } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';

import { parseUserJson } from '../config/user-file.js';
import { AcleError, orUndefined } from '../errors/errors.js';
import { digestBytes } from '../json/digest.js';
import { type JsonObject, sameJson, stringsOf } from '../json/json.js';
import { AnyObject, Shape } from '../json/shape.js';
import { quote } from '../text/text.js';
import { type Anchor, keySigner, type Signer } from './signer.js';

export const IN_TOTO = 'application/vnd.in-toto+json';

/** What a signature says of its subject. One can never stand for the other. */
export const MANIFEST_PREDICATE = 'urn:acle:manifest:v1';
export const NOTICE_PREDICATE = 'urn:acle:notice:v1';

const Envelope = Type.Object({
  payloadType: Type.Literal(IN_TOTO),
  payload: Type.String(),
  signatures: Type.Tuple([Type.Object({ sig: Type.String() })]),
});

const Bundle = Type.Object({
  mediaType: Type.String({ pattern: '^application/vnd\\.dev\\.sigstore\\.bundle' }),
  verificationMaterial: Type.Object({
    publicKey: Type.Optional(Type.Object({ hint: Type.Optional(Type.String()) })),
  }),
  dsseEnvelope: Envelope,
  // Sigstore's verifier would check this in place of the envelope that is read here.
  messageSignature: Type.Optional(Type.Never()),
});
const bundleShape = new Shape(Bundle);

const Statement = Type.Object({
  _type: Type.String({ pattern: '^https://in-toto\\.io/Statement/v(0\\.1|1)$' }),
  subject: Type.Array(Type.Object({ digest: AnyObject })),
  predicateType: Type.String(),
  predicate: Type.Optional(AnyObject),
});
type Statement = Static<typeof Statement>;
const statementShape = new Shape(Statement);

/** A statement whose signature is intact. That says nothing yet about trusting its signer. */
export interface Signature {
  readonly statement: Statement;
  /** For an identity, only what the certificate claims, until {@link isSignedBy} confirms it. */
  readonly signer: Signer;
  readonly bundle: JsonObject;
  readonly source: string;
}

/** Checks that the bundle signs these very bytes as `predicateType`. */
export async function checkSignature(
  signed: Signed,
  predicateType: string,
  known: readonly Anchor[],
): Promise<Signature> {
  const { bytes, bundle, source, files } = signed;
  const signature = await openBundle(bundle, source, known, files && bundlePathOf(source));
  const { statement } = signature;
  if (!hasSubject(statement, bytes)) throw changedSinceSigning(statement, bytes, source);
  if (statement.predicateType !== predicateType) {
    const cause = `attests ${quote(statement.predicateType)}, not ${predicateType}`;
    const advice = isLater(statement.predicateType, predicateType)
      ? 'It was written by a newer acle. Upgrade acle.'
      : `With cosign attest-blob, pass --type ${predicateType}.`;
    throw invalid(source, cause, advice);
  }
  return signature;
}

/** A predicate's name ends in its version. */
function isLater(found: string, known: string): boolean {
  const stem = known.replace(/\d+$/, '');
  const versionOf = (name: string): number => Number(name.slice(stem.length));
  return found.startsWith(stem) && versionOf(found) > versionOf(known);
}

/** Checks a bundle's signature, whatever its statement is about. */
export async function openBundle(
  text: string,
  source: string,
  known: readonly Anchor[],
  place = `The bundle of ${source}`,
): Promise<Signature> {
  const bundle = await parseUserJson(text, place, 'signature_invalid');
  if (!bundleShape.matches(bundle)) {
    throw invalid(source, `is no Sigstore attestation (${bundleShape.explain(bundle)})`);
  }
  const payload = Buffer.from(bundle.dsseEnvelope.payload, 'base64');
  const statement = await parseUserJson(payload.toString(), source).catch(() => undefined);
  if (!statementShape.matches(statement)) throw invalid(source, 'holds no in-toto statement');

  const signature = Buffer.from(bundle.dsseEnvelope.signatures[0].sig, 'base64');
  const signs = (key: KeyObject): boolean =>
    orUndefined(() => verify(undefined, preAuthEncoding(payload), key, signature)) ?? false;
  const { publicKey } = bundle.verificationMaterial;
  if (publicKey) {
    const signer = findKey(signs, known, statement, publicKey.hint ?? '', source);
    return { statement, signer, bundle, source };
  }
  const claimed = (await import('./certificate.js')).readCertificate(bundle, source);
  if (!signs(claimed.key)) throw invalid(source, 'has a signature that does not verify');
  return { statement, signer: claimed.signer, bundle, source };
}

/**
 * Whether the signer is exactly the anchor's.
 *
 * @throws `signature_invalid` if it claims that identity, and Sigstore's evidence doesn't hold
 */
export async function isSignedBy(
  signature: Signature,
  anchor: Anchor,
  home?: string,
): Promise<boolean> {
  if (!sameJson(signature.signer, anchor.signer)) return false;
  if ('key' in anchor.signer) return true;
  const { certifiedSigner } = await import('./certificate.js');
  return sameJson(await certifiedSigner(signature, anchor.trustedRoot, home), anchor.signer);
}

/** A bundle names its key only by a hint, so acle's own statements carry the key as well. */
function findKey(
  signs: (key: KeyObject) => boolean,
  known: readonly Anchor[],
  statement: Statement,
  hint: string,
  source: string,
): Signer {
  const carried = statement.predicate?.['publicKey'];
  const pems = stringsOf([carried, ...known.map(({ publicKey }) => publicKey)]);
  const keys = pems.flatMap((pem) => orUndefined(() => createPublicKey(pem)) ?? []);
  const key = keys.find(signs);
  if (key) return keySigner(key);
  const hinted = `sha256:${Buffer.from(hint, 'base64').toString('hex')}`;
  if (carried !== undefined || keys.some((candidate) => keySigner(candidate).key === hinted)) {
    throw invalid(source, 'has a signature that does not verify');
  }
  const cause = `${source} is signed with an unknown key, which its bundle doesn't carry.`;
  const advice = 'Get the public key from its author, for "acle trust add" or --key.';
  throw new AcleError('signer_untrusted', `${cause} ${advice}`);
}

/** The bytes that DSSE signs, which cover the payload's type too. */
export function preAuthEncoding(payload: Buffer): Buffer {
  const header = `DSSEv1 ${IN_TOTO.length} ${IN_TOTO} ${payload.length} `;
  return Buffer.concat([Buffer.from(header), payload]);
}

function hasSubject({ subject }: Statement, bytes: Uint8Array): boolean {
  const hex = digestBytes(bytes).slice('sha256:'.length);
  return subject.some(({ digest }) => digest['sha256'] === hex);
}

function changedSinceSigning(statement: Statement, bytes: Uint8Array, source: string): AcleError {
  const lf = Buffer.from(bytes).toString('latin1').replaceAll('\r\n', '\n');
  const onlyLineEnds = [lf, lf.replaceAll('\n', '\r\n')].some((text) =>
    hasSubject(statement, Buffer.from(text, 'latin1')),
  );
  const message = onlyLineEnds
    ? `The line ends of ${source} changed after it was signed, as a Git checkout can do. ` +
      'Mark the file "-text" in .gitattributes and check it out again.'
    : `${source} changed after it was signed. ` +
      'If the change is yours, run "acle manifest sign" again; if not, get a fresh copy.';
  return new AcleError('signature_invalid', message);
}

function invalid(source: string, cause: string, advice?: string): AcleError {
  const next = advice ?? 'Get a fresh copy, or sign it again with "acle manifest sign".';
  return new AcleError('signature_invalid', `The bundle of ${source} ${cause}. ${next}`);
}

/** A manifest's bytes and bundle as they were found, unchecked. */
export interface Signed {
  readonly bytes: Uint8Array;
  readonly bundle: string;
  /** Names it in messages. */
  readonly source: string;
  /** The absolute paths that were read, if it came from files. */
  readonly files?: string[];
}

export function bundlePathOf(path: string): string {
  return `${path}.sigstore.json`;
}
