import { AcleError } from '../base/errors.js';
import { isArray, type Json, type JsonObject, objectOf } from '../base/json.js';
import { type KeySet, keySet } from '../identity/jws.js';
import { importPublicKey, type PublicKey } from '../identity/keys.js';

const ROLES = ['gate', 'issuer', 'verifier'] as const;
type GateRole = (typeof ROLES)[number];

/** The keys that sign a gate's receipts, leases and appraisals. */
export type GateKeys = Readonly<Record<GateRole, readonly PublicKey[]>>;

/** A JWKS in which `acle_role` says what each key may sign. */
export function toJwks(keys: GateKeys): JsonObject {
  const entries = ROLES.flatMap((role) =>
    keys[role].map(({ id, jwk }) => ({
      ...jwk,
      kid: id,
      alg: 'ES256',
      use: 'sig',
      acle_role: role,
    })),
  );
  return { keys: entries };
}

/** The keys of a JWKS that may sign receipts: those of the gate's role, or of no stated role. */
export async function receiptKeys(jwks: Json, source: string): Promise<KeySet> {
  const { keys } = objectOf(jwks);
  const usable = (isArray(keys) ? keys : []).filter(
    (jwk) => (objectOf(jwk)['acle_role'] ?? 'gate') === 'gate',
  );
  const imported = await Promise.allSettled(usable.map(importPublicKey));
  const found = imported.flatMap((key) => (key.status === 'fulfilled' ? key.value : []));
  if (found.length === 0) {
    const advice = 'Save the output of "acle key show --gate" from the gate\'s machine.';
    throw new AcleError('input_invalid', `${source} is not a JWKS with a gate's key. ${advice}`);
  }
  return keySet(...found);
}
