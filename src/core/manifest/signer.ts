import { createPublicKey, type KeyObject } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';

import { digestBytes } from '../base/digest.js';
import { AcleError } from '../base/errors.js';
import { AnyObject, closed, Digest } from '../base/shape.js';
import { printable } from '../base/text.js';

/** Who signed: a key, by the digest of its DER form, or an identity that Sigstore certified. */
export const Signer = Type.Union([
  closed({ key: Digest }),
  closed({ identity: Type.String({ minLength: 1 }), issuer: Type.String({ minLength: 1 }) }),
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
  return printable('key' in signer ? `key ${signer.key}` : `${signer.identity} (${signer.issuer})`);
}
