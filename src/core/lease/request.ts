import { type Static, Type } from '@sinclair/typebox';

import type { Principal } from '../identity/principal.js';
import { AnyObject, Shape } from '../json/shape.js';
import type { Manifest } from '../manifest/format.js';
import { Boundary, PolicyRef } from '../policy/boundary.js';
import { checkBoundary } from '../policy/bounds.js';
import { compileBoundary } from '../policy/compile.js';
import { intersectBoundaries } from '../policy/intersect.js';
import type { Policy } from '../policy/load.js';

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

/** What both policies allow of the requested call. @throws if the call itself is outside it */
export function agreeBoundary(
  request: LeaseRequest,
  principal: Principal,
  provider: Policy,
  manifest: Manifest,
): Boundary {
  const call = { tool: request.name, arguments: request.arguments, principal };
  const agreed = intersectBoundaries(request.boundary, compileBoundary(provider, manifest, call));
  checkBoundary(agreed, request.name, request.arguments);
  return agreed;
}

/** The rule whose demand for approval is still open, if any. */
export function approvalOwed({ approval }: Boundary, request: LeaseRequest): string | undefined {
  return approval.provider ?? (request.confirmed ? undefined : approval.host);
}
