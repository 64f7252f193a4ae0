import { createPublicKey, type KeyObject } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { digestBytes } from '../json/digest.js';
import { sameJson } from '../json/json.js';
import { AnyObject, closed, Digest } from '../json/shape.js';
import { printable } from '../text/text.js';

/** Who signed: a key, by the digest of its DER form, or an identity that Sigstore certified. */
export const Signer = Type.Union([
  closed({ key: Digest }),
  closed({
    identity: Type.String({ minLength: 1 }),
    issuer: Type.String({ minLength: 1 }),
    /** The source repository whose build signed, unless that is the identity's own. */
    repository: Type.Optional(Type.String({ minLength: 1 })),
  }),
]);
export type Signer = Static<typeof Signer>;

/** A signer whom someone expects, with what it takes to recognise their signature. */
export const Anchor = Type.Object({
  signer: Signer,
  /** PEM. Needed only for bundles that don't carry their key, such as cosign's. */
  publicKey: Type.Optional(Type.String()),
  /** Of the Sigstore instance that certifies the identity. The default is the public one. */
  trustedRoot: Type.Optional(AnyObject),
});
export type Anchor = Static<typeof Anchor>;

export function keySigner(key: KeyObject): { key: string } {
  return { key: digestBytes(key.export({ type: 'spki', format: 'der' })) };
}

/**
 * Any repository can call a reusable workflow, and then signs under that workflow's identity. So a
 * signer with no `repository` stands only for builds of the repository that holds the workflow.
 */
export function keylessSigner(identity: string, issuer: string, repository?: string): Signer {
  // GitHub's form of a workflow's identity, and GitLab's.
  const isOwn = (url: string): boolean =>
    identity.startsWith(`${url}/.github/workflows/`) || identity.startsWith(`${url}//`);
  return repository === undefined || isOwn(repository)
    ? { identity, issuer }
    : { identity, issuer, repository };
}

/** Whether `name` is this signer, perhaps with its repository left out. Never a reason to trust. */
export function isNameFor(name: Signer | undefined, signer: Signer): boolean {
  return sameJson(name, signer) || sameJson(name, { ...signer, repository: undefined });
}

export function keyAnchor(key: KeyObject): Anchor {
  return { signer: keySigner(key), publicKey: toPem(key) };
}

export function toPem(key: KeyObject): string {
  return key.export({ type: 'spki', format: 'pem' }).toString();
}

export function parsePublicKey(pem: string, source: string): KeyObject {
  try {
    return createPublicKey(pem);
  } catch {
    const advice = 'Its owner can print one with "acle key show".';
    throw new AcleError('input_invalid', `${source} is not a public key in PEM form. ${advice}`);
  }
}

export function describeSigner(signer: Signer): string {
  if ('key' in signer) return printable(`key ${signer.key}`);
  const source = signer.repository === undefined ? '' : ` for the repository ${signer.repository}`;
  return printable(`${signer.identity} (${signer.issuer})${source}`);
}
