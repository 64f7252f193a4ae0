import { AcleError } from '../errors/errors.js';
import type { Principal } from '../identity/access-token.js';
import type { LeaseRequest } from '../lease/lease.js';
import type { Manifest } from '../manifest/format.js';
import type { Boundary } from '../policy/boundary.js';
import { checkBoundary } from '../policy/bounds.js';
import { compileBoundary } from '../policy/compile.js';
import { applies } from '../policy/conditions.js';
import { intersectBoundaries } from '../policy/intersect.js';
import type { Policy } from '../policy/policy.js';

/* What a gate and its Issuer each check of a request for a lease. */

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

/** @throws `lease_required` if a rule demands the caller's own Host for this call */
export function checkGateMayHost(
  request: LeaseRequest,
  principal: Principal,
  policy: Policy,
): void {
  const call = { tool: request.name, arguments: request.arguments, principal };
  const found = policy.rules.get(call.tool)?.find((it) => it.terms.host && applies(it, call));
  if (found === undefined) return;
  const rule = policy.cite(`${found.at}/host`);
  const advice = `Run "acle join" with the gate's URL, and call through "acle connect".`;
  const message = `This call needs the caller's own Host and key. Rule: ${rule}. ${advice}`;
  throw new AcleError('lease_required', message, { rule });
}
