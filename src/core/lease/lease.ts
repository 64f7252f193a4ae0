import { type Static, Type } from '@sinclair/typebox';

import { TokenKind } from '../identity/jws.js';
import { closed, Digest } from '../json/shape.js';
import { Boundary, PolicyRef } from '../policy/boundary.js';

/** The paper's equation 5. */
const LeaseClaims = closed({
  format: Type.Literal(1),
  iss: Type.String(),
  sub: Type.String(),
  /** The authority that vouched for `sub`. */
  sub_iss: Type.String(),
  aud: Type.String(),
  jti: Type.String(),
  iat: Type.Number(),
  exp: Type.Number(),
  cnf: closed({ jkt: Type.String() }),
  workload: closed({
    name: Type.String(),
    code: Type.Optional(Digest),
    instance: Type.String(),
    state: Digest,
  }),
  appraisal: Digest,
  manifest: Digest,
  boundary: Boundary,
  /** For each workflow step in the boundary, a digest of the steps before it. */
  after: Type.Array(Type.String()),
  policies: closed({ host: PolicyRef, provider: PolicyRef }),
});
export type LeaseClaims = Static<typeof LeaseClaims>;

export const LEASE = new TokenKind('acle-lease+jwt', LeaseClaims, 'lease', 'lease_invalid');

export interface Lease {
  readonly jws: string;
  readonly claims: LeaseClaims;
}

/** A lease's `iss` is this, and then the id of the Issuer's key. */
export const ISSUER_PREFIX = 'urn:acle:issuer:';
