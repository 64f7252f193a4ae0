import { AcleError, asAcleError } from '../errors/errors.js';
import { type KeySet, keySet } from '../identity/jws.js';
import { importPublicKey, type PublicKey } from '../identity/keys.js';
import type { Json } from '../json/json.js';
import { quote } from '../text/text.js';
import { RECEIPT, type ReceiptClaims } from './receipt.js';

/*
 * A gate in front of another gate puts that gate's receipt into its own, with the key that it had
 * pinned. So whoever trusts the outer gate can check the chain, and needs no other key.
 */

export type Nested = NonNullable<ReceiptClaims['upstream']>;

/** One upstream gate's part in a call. */
export type Hop = {
  readonly receipt: ReceiptClaims;
  /** Whose word it is that the signing key is that gate's: the reader's, or the outer gate's. */
  readonly key: 'pinned' | 'vouched';
};

/** The keys that the reader has for a gate. With none, the gate in front of it is believed. */
type KeysOfGate = (url: string) => Promise<readonly PublicKey[]>;

/** An upstream gate's receipt as it is nested. Nothing unless it is that gate's, for this call. */
export function nest(jws: Json | undefined, request: string, gateKeys: KeySet): Nested | undefined {
  if (typeof jws !== 'string') return undefined;
  try {
    const { kid } = RECEIPT.header(jws);
    const key = typeof kid === 'string' ? gateKeys.get(kid) : undefined;
    if (key === undefined || RECEIPT.verifyWith(jws, key).request !== request) return undefined;
    return { receipt: jws, key: key.jwk };
  } catch {
    return undefined;
  }
}

/** Checks the receipts inside a verified one, outermost first. @throws `receipt_invalid` */
export async function verifyNested(outer: ReceiptClaims, keysOf: KeysOfGate): Promise<Hop[]> {
  if (outer.upstream === undefined) return [];
  const hop = await verifyHop(outer.upstream, keysOf).catch((error: unknown) => {
    const { code, message } = asAcleError(error);
    if (code !== 'receipt_invalid') throw error;
    throw new AcleError(code, `Inside the receipt of ${quote(outer.iss)}: ${message}`);
  });
  if (hop.receipt.request !== outer.request) {
    throw new AcleError('receipt_invalid', 'A nested receipt is for another request.');
  }
  return [hop, ...(await verifyNested(hop.receipt, keysOf))];
}

async function verifyHop({ receipt: jws, key: jwk }: Nested, keysOf: KeysOfGate): Promise<Hop> {
  const key = await importPublicKey(jwk).catch(() => {
    throw new AcleError('receipt_invalid', "The upstream gate's key is not a P-256 key.");
  });
  const receipt = RECEIPT.verify(jws, keySet(key));
  const pinned = await keysOf(receipt.iss);
  if (pinned.length === 0) return { receipt, key: 'vouched' };
  if (pinned.some(({ id }) => id === key.id)) return { receipt, key: 'pinned' };
  const why = `The receipt of ${quote(receipt.iss)} was signed by none of your keys for that gate.`;
  throw new AcleError('receipt_invalid', why);
}
