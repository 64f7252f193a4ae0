import { AcleError as Failure, type ErrorCode } from './core/errors/errors.js';
import { keySet } from './core/identity/jws.js';
import { keysForRole } from './core/identity/trusted-keys.js';
import type { JsonObject } from './core/json/json.js';
import { parseJson } from './core/json/parse-json.js';
import type { Manifest } from './core/manifest/format.js';
import { verifyManifest as verifySigned } from './core/manifest/load.js';
import type { ReceiptClaims } from './core/receipt/receipt.js';
import { readSavedReceipt, verifySavedReceipt } from './core/receipt/saved.js';

/* The library. All that is exported here keeps working in later releases, so it stays small. */

export { GateTransport, type GateTransportOptions } from './core/host/transport.js';
export type { ErrorCode, Manifest, ReceiptClaims as Receipt };

/** A failure that acle expects. Its message names the cause and the next step. */
export interface AcleError extends Error {
  readonly code: ErrorCode;
}

/** For `instanceof`. The constructor and any other member are acle's own, and may change. */
export const AcleError: abstract new (...own: never) => AcleError = Failure;

/** A public key as PEM, or the exact identity and issuer of a keyless signature. */
export type ManifestSigner =
  | { readonly key: string }
  | {
      readonly identity: string;
      readonly issuer: string;
      /** The URL of the repository that called a reusable workflow. Default: the workflow's own. */
      readonly repository?: string;
      readonly trustedRoot?: JsonObject;
    };

/**
 * Checks a manifest's bytes against its Sigstore bundle and one signer, offline.
 *
 * @throws AcleError `signature_invalid`, `signer_untrusted` or `manifest_invalid`
 */
export async function verifyManifest(
  bytes: Uint8Array,
  bundle: string,
  signer: ManifestSigner,
): Promise<{ manifest: Manifest; digest: string }> {
  const { manifest, digest } = await verifySigned(bytes, bundle, signer);
  return { manifest, digest };
}

/**
 * Checks a receipt offline, against the JWKS that `acle key show --gate` prints. Given a tool's
 * result with a receipt in its `_meta`, it also checks that the receipt is for that result.
 *
 * @throws AcleError `receipt_invalid`, or `input_invalid` if there is no receipt or no gate's key
 */
export async function verifyReceipt(
  receiptOrResult: string | object,
  jwks: object,
): Promise<ReceiptClaims> {
  const text =
    typeof receiptOrResult === 'string' ? receiptOrResult : JSON.stringify(receiptOrResult);
  const keys = await keysForRole(parseJson(JSON.stringify(jwks)), 'gate', 'The key set');
  return verifySavedReceipt(await readSavedReceipt(text, 'The value'), keySet(...keys));
}
