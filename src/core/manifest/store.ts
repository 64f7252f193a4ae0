import { type Static, Type } from '@sinclair/typebox';

import { Digest, oneOf } from '../json/shape.js';
import { Records } from '../storage/records.js';

const Copy = Type.Object({
  name: Type.String(),
  version: Type.String(),
  digest: Digest,
  /** The signed bytes, in base64. */
  manifest: Type.String(),
  bundle: Type.String(),
  registry: Type.Optional(Type.String()),
});
export type Copy = Static<typeof Copy>;

const Standing = Type.Object({
  status: oneOf(['active', 'deprecated', 'withdrawn', 'revoked']),
  reason: Type.Optional(Type.String()),
  /** When the registry last answered, in milliseconds since the epoch. */
  checkedAt: Type.Number(),
});
export type Standing = Static<typeof Standing>;

/** By name: the one version that the operator has accepted. */
export const accepted = new Records(['manifests', 'accepted'], Copy);

/** By NAME@VERSION: what was fetched, and from where. Being here earns no trust. */
export const pulled = new Records(['manifests', 'pulled'], Copy);

/** By digest: the registry's last answer about a manifest. */
export const standings = new Records(['manifests', 'standing'], Standing);

/** By digest, and apart from the standings, so that no later answer can overwrite one. */
export const revocations = new Records(
  ['manifests', 'revoked'],
  Type.Object({ reason: Type.String() }),
);
