import * as shipped from '../../../src/core/admission/admit.js';
import { checkBounds, unleasedBoundary } from '../../../src/core/admission/check-bounds.js';
import { checkDiscovery } from '../../../src/core/admission/check-discovery.js';
import { checkLease } from '../../../src/core/admission/check-lease.js';
import { checkSender } from '../../../src/core/admission/check-sender.js';
import { checkWorkload, leasedInstance } from '../../../src/core/admission/check-workload.js';
import type { Trust } from '../../../src/core/admission/context.js';
import { randomId } from '../../../src/core/json/digest.js';
import type { Claim } from '../../../src/core/ledger/ledger.js';
import { compileBoundary } from '../../../src/core/policy/compile.js';
import type { Checks } from './modes.js';

export * from '../../../src/core/admission/admit.js';

/** The gates that lack a check. Any other runs the shipped order, untouched. */
export const weakened = new WeakMap<Partial<Trust>, Checks>();

/** The product's own checks in the product's order, without those that the gate lacks. */
export const admit: typeof shipped.admit = async (caller, call, instances, trust) => {
  const has = weakened.get(trust);
  if (has === undefined) return shipped.admit(caller, call, instances, trust);
  const { principal } = caller;
  const { manifest } = trust.signed;

  const lease =
    has.lease && call.lease ? await checkLease(call.lease, principal, trust) : undefined;
  const unleased = () =>
    has.lease
      ? unleasedBoundary(call, principal, trust)
      : compileBoundary(trust.policy(), manifest, { ...call, principal });
  const granted = lease?.claims.boundary ?? unleased();
  if (lease && has.sender) await checkSender(caller, call, lease, trust);
  const bound = has.binding ? lease : undefined;
  const instance = bound ? leasedInstance(bound, instances) : await instances.obtain(call.tool);
  const appraisal = await checkWorkload(instance, bound, granted, call.arrivedAt, trust);
  const definition = await checkDiscovery(call, lease, instance, trust);
  const held = checkBounds({ call, principal, lease, granted, definition, appraisal }, trust);

  // The gate syncs its log and signs a receipt by the risk, which a mode with no receipts skips.
  const boundary = has.receipts ? held : { ...held, risk: 'low' as const, receipt: false };
  const asked = { server: manifest.name, principal: principal.id, call: randomId(), boundary };
  // With no lease to say which steps came before, the ledger is asked now.
  const after = lease?.claims.after ?? (await trust.ledger.progress(asked));
  const use = { id: lease?.claims.jti ?? asked.call, expiresAt: trust.clock() + 60_000, after };
  const claim = await consume(has, trust, { ...asked, lease: use });
  const facts = { principal, tool: call.tool, arguments: call.arguments, lease, instance };
  return { ...facts, appraisal, definition, boundary, claim } as never;
};

/** Without `history` the steps are still recorded, since the Issuer goes by them. */
async function consume(has: Checks, { ledger }: Trust, claim: Claim) {
  try {
    await ledger.consume(claim);
    return claim;
  } catch (error) {
    if (has.history || (error as { code?: string }).code !== 'out_of_order') throw error;
    const unordered = { ...claim, boundary: { ...claim.boundary, steps: [] } };
    await ledger.consume(unordered);
    return unordered;
  }
}
