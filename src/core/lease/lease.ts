import { type Static, Type } from '@sinclair/typebox';

import { TokenKind } from '../identity/jws.js';
import { AnyObject, closed, Digest, Shape } from '../json/shape.js';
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
  /** The gate acted as the Host. Such a lease never leaves it, and no request can present one. */
  host: Type.Optional(Type.Literal('gate')),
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

/**
 * The params of `acle/lease`. It is sent like any MCP request, so its session or `_meta` names the
 * instance that will serve the call, and its DPoP proof names the key that the lease is bound to.
 */
export const LeaseRequest = Type.Object({
  name: Type.String(),
  arguments: AnyObject,
  /** What the Host's policy allows of this call. */
  boundary: Boundary,
  policy: PolicyRef,
  /** A person said yes at the Host. That never satisfies the provider's policy. */
  confirmed: Type.Boolean(),
});
export type LeaseRequest = Static<typeof LeaseRequest>;
export const leaseRequestShape = new Shape(LeaseRequest);

/** The message from gate to Issuer: the Host's request, and what only the gate can know. */
export const Application = closed({
  request: LeaseRequest,
  token: Type.String(),
  /** The thumbprint of the key that the Host proved. */
  sender: Type.String(),
  appraisal: Type.String(),
  after: Type.Array(Type.String()),
  /** An administrator approved these exact arguments. */
  approved: Type.Boolean(),
  host: Type.Optional(Type.Literal('gate')),
});
export type Application = Static<typeof Application>;

export interface Issuer {
  /** A signed lease. */
  issue(application: Application): Promise<string>;
  /** For a readiness check. @throws `unreachable` if it could issue none now */
  check?(): Promise<void>;
}
