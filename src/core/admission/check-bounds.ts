import type { Appraisal } from '../attestation/appraisal.js';
import { AcleError } from '../errors/errors.js';
import type { Principal } from '../identity/access-token.js';
import type { JsonObject } from '../json/json.js';
import type { Lease } from '../lease/lease.js';
import type { Boundary } from '../policy/boundary.js';
import { checkBoundary, checkLinks } from '../policy/bounds.js';
import { compileBoundary } from '../policy/compile.js';
import { intersectBoundaries } from '../policy/intersect.js';
import type { ServerFolders } from '../policy/path-bound.js';
import { quote } from '../text/text.js';
import { checkAssured } from './check-workload.js';
import type { ToolCall, Trust } from './context.js';

export const WAYS_TO_A_LEASE = `Call through "acle invoke" or "acle connect", which get one, or have the gate's operator set plainClients (--plain-clients).`;

/** The provider's terms for a call that has no lease. @throws unless they let it go without */
export function unleasedBoundary(call: ToolCall, principal: Principal, trust: Trust): Boundary {
  const boundary = providerBoundary(call, principal, trust);
  if (boundary.risk === 'low') return boundary;
  const cause = `This call of ${quote(call.tool)} is ${boundary.risk} risk, so it needs a lease.`;

  const { risk, why: { risk: rule = "the manifest's risk for the tool" } = {} } = boundary;
  throw new AcleError('lease_required', `${cause} Rule: ${rule}. ${WAYS_TO_A_LEASE}`, {
    risk,
    rule,
  });
}

/** A remote server may share this machine's disk, so its absolute paths are followed all the same. */
const REMOTE: ServerFolders = { bases: [], writes: [] };

interface Checked {
  readonly call: ToolCall;
  readonly principal: Principal;
  readonly lease: Lease | undefined;
  readonly granted: Boundary;
  readonly definition: JsonObject;
  readonly appraisal: Appraisal;
}

/** The call is within what was granted and fits the signed schema. Returns what it is held to. */
export function checkBounds(checked: Checked, trust: Trust, folders = REMOTE): Boundary {
  const { call, lease, granted, definition } = checked;
  checkBoundary(granted, call.tool, call.arguments);
  const boundary = lease ? heldToPolicy(checked, trust) : granted;
  checkLinks(boundary, call.arguments, folders);
  trust.schemas.checkArguments(call.tool, definition, call.arguments);
  return boundary;
}

/** A reusable lease was issued for one call, and policy may say more about this one's arguments. */
function heldToPolicy({ call, principal, granted, appraisal }: Checked, trust: Trust): Boundary {
  const boundary = intersectBoundaries(granted, providerBoundary(call, principal, trust));
  const asksMore =
    boundary.risk !== granted.risk ||
    boundary.exact !== granted.exact ||
    boundary.steps.length !== granted.steps.length ||
    boundary.approval.provider !== granted.approval.provider ||
    boundary.assurance.freshnessMs < granted.assurance.freshnessMs;
  if (asksMore) {
    const cause = 'Policy asks more of a call with these arguments than this lease was issued for.';
    throw new AcleError('lease_required', `${cause} Ask for a lease for these arguments.`);
  }
  checkBoundary(boundary, call.tool, call.arguments);
  checkAssured(appraisal, boundary, trust);
  return boundary;
}

function providerBoundary(call: ToolCall, principal: Principal, trust: Trust): Boundary {
  const { tool, arguments: args } = call;
  return compileBoundary(trust.policy(), trust.signed.manifest, {
    tool,
    arguments: args,
    principal,
  });
}
