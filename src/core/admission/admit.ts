import type { Appraisal } from '../attestation/appraisal.js';
import type { Principal } from '../identity/access-token.js';
import { randomId } from '../json/digest.js';
import type { JsonObject } from '../json/json.js';
import type { Lease } from '../lease/lease.js';
import type { Claim } from '../ledger/ledger.js';
import type { Boundary } from '../policy/boundary.js';
import { withoutObservedCharges } from '../policy/budget.js';
import { checkBounds, unleasedBoundary } from './check-bounds.js';
import { checkDiscovery } from './check-discovery.js';
import { checkLease, checkSameLease, checkStanding } from './check-lease.js';
import { checkSender } from './check-sender.js';
import { checkToken } from './check-token.js';
import { checkWorkload, leasedInstance } from './check-workload.js';
import type {
  Caller,
  Credentials,
  Instances,
  Presented,
  Serving,
  Steps,
  ToolCall,
  Trust,
} from './context.js';
import type { Permit } from './permit.js';

/*
 * The order of admission. Any failure denies, and no setting removes a step.
 */

/** The permit to forward one call. Only {@link admit} makes one. */
export interface Admitted<I extends Serving> extends Permit {
  readonly principal: Principal;
  readonly lease: Lease | undefined;
  readonly instance: I;
  readonly appraisal: Appraisal;
  readonly definition: JsonObject;
  readonly boundary: Boundary;
  readonly claim: Claim;
  readonly host: Presented['host'];
}

/** 1. Token. Every request passes this, before its body is read. */
export function authenticate(credentials: Credentials, trust: Trust): Promise<Caller> {
  return checkToken(credentials, trust);
}

export async function admit<I extends Serving>(
  caller: Caller,
  call: ToolCall,
  instances: Instances<I>,
  trust: Trust,
  steps?: Steps,
): Promise<Admitted<I>> {
  const { principal } = caller;

  // 2. Lease. Only a low-risk call may come without one, and is then held to the policy's terms.
  steps?.begin('lease');
  const lease =
    call.lease === undefined ? undefined : await checkLease(call.lease, principal, trust);
  const granted = lease?.claims.boundary ?? unleasedBoundary(call, principal, trust);

  // 3. Sender. A lease that the gate got for a plain client has not left the gate.
  steps?.begin('sender');
  if (lease && !(call.host && lease.claims.host)) await checkSender(caller, call, lease, trust);

  // 4. Workload.
  steps?.begin('workload');
  const instance = lease ? leasedInstance(lease, instances) : await instances.obtain(call.tool);
  const appraisal = await checkWorkload(instance, lease, granted, call.arrivedAt, trust);

  // 5. Discovery.
  steps?.begin('discovery');
  const definition = await checkDiscovery(call, lease, instance, trust);

  // 6. Bounds.
  steps?.begin('bounds');
  await trust.schemas.prepareArguments(definition, call.arguments, principal.id);
  const checked = { call, principal, lease, granted, definition, appraisal };
  const boundary = checkBounds(checked, trust, instance.folders);
  instance.checkUnredacted(call.arguments);

  // 7. State: checked and used up in one step, and before forwarding. The paper does it after
  // execution, which lets concurrent replays through.
  steps?.begin('state');
  const { tool, arguments: args } = call;
  if (trust.policy().usesFlows) {
    await (await trust.flows()).admit({ tool, arguments: args, principal }, boundary);
  }
  const seesRequests = appraisal.claims.workload.confinement !== 'none';
  const due = seesRequests ? withoutObservedCharges(boundary) : boundary;
  const claim = claimOf(principal, due, lease, trust);
  await trust.ledger.consume(claim);

  // 8. Execution under the guards, and the receipt, follow in the gate.
  const facts = { principal, tool, arguments: args, lease, instance, appraisal, definition };
  return Object.assign(facts, { boundary, claim, host: call.host }) as Admitted<I>;
}

/**
 * A later request of an admitted call: a round of input, or a task's. It stays under the lease
 * that admitted the call, which may have expired by now, and consumes nothing more.
 */
export async function readmit(
  caller: Caller,
  presented: Presented,
  { lease, instance, boundary, tool }: Admitted<Serving>,
  trust: Trust,
): Promise<void> {
  if (lease?.claims.host) await checkStanding(lease, caller.principal, trust);
  else if (lease) {
    checkSameLease(presented.lease, lease);
    await checkStanding(lease, caller.principal, trust);
    await checkSender(caller, presented, lease, trust);
  }
  await checkWorkload(instance, lease, boundary, presented.arrivedAt, trust);
  await checkDiscovery({ tool }, lease, instance, trust);
}

function claimOf(
  principal: Principal,
  boundary: Boundary,
  lease: Lease | undefined,
  { signed }: Trust,
): Claim {
  const { claims } = lease ?? {};
  return {
    server: signed.manifest.name,
    principal: principal.id,
    call: randomId(),
    boundary,
    lease: claims && { id: claims.jti, expiresAt: claims.exp * 1000, after: claims.after },
  };
}
