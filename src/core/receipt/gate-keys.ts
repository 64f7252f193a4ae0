import type { PublicKey } from '../identity/keys.js';
import type { JsonObject } from '../json/json.js';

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
