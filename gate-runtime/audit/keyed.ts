import { createHmac } from 'node:crypto';

import { deriveSecret, type SigningKey } from '../../src/core/identity/keys.js';

/* What the log holds that only someone with the private gate key can work out. */

const secrets = new WeakMap<SigningKey, Buffer>();

/** `,"mac":"`, 22 characters, and `"}`. */
const MAC_SUFFIX_BYTES = 32;

/** A line's MAC as one gate key judges it. An alias, so that it is assignable to `JsonObject`. */
export type MacCheck = { readonly key: string; readonly holds: boolean };

/**
 * The key for the digests of one call, given its id. Each call has its own, so the log doesn't show
 * which calls were alike, and the copy in a receipt tells nothing about any other call.
 */
export function digestKey(gateKey: SigningKey, call: string): string {
  return derive(gateKey, 'digests\n', call);
}

/** A digest as the log holds it. Without the key, nobody can test a guess at what was digested. */
export function keyedDigest(key: string, digest: string): string {
  return `hmac-sha256:${createHmac('sha256', key).update(digest).digest('hex')}`;
}

/**
 * Adds a MAC as the last member of an entry's JSON. It covers the entry until a checkpoint does,
 * and costs far less than a signature.
 */
export function withMac(json: string, gateKey: SigningKey): string {
  const body = json.slice(0, -1);
  return body + macSuffix(body, gateKey);
}

export function checkMac(line: Buffer, gateKey: SigningKey): MacCheck {
  const [body, suffix] = [line.subarray(0, -MAC_SUFFIX_BYTES), line.subarray(-MAC_SUFFIX_BYTES)];
  return { key: gateKey.id, holds: suffix.toString() === macSuffix(body, gateKey) };
}

function macSuffix(body: string | Buffer, gateKey: SigningKey): string {
  return `,"mac":"${derive(gateKey, 'entry\n', body)}"}`;
}

/** 132 bits of an HMAC, in base64url. */
function derive(gateKey: SigningKey, purpose: string, data: string | Buffer): string {
  let secret = secrets.get(gateKey);
  if (!secret) secrets.set(gateKey, (secret = deriveSecret(gateKey, 'audit log')));
  return createHmac('sha256', secret).update(purpose).update(data).digest('base64url').slice(0, 22);
}
