import type { JsonObject } from '../json/json.js';
import { type Issuer, type LeaseRequest, leaseRequestShape } from '../lease/lease.js';
import { META_MANIFEST, metaText } from '../mcp/acle-meta.js';
import { INVALID_PARAMS, RpcError } from '../mcp/message.js';
import { withLeastCharges } from '../policy/budget.js';
import { approversOf } from '../policy/compile.js';
import { checkManifest } from './check-discovery.js';
import { checkSender } from './check-sender.js';
import { checkAssured } from './check-workload.js';
import type { Caller, Presented, Serving, Steps, Trust } from './context.js';
import { agreeBoundary, approvalOwed, checkGateMayHost } from './lease-terms.js';

/*
 * The order of checks before a gate asks its Issuer for a lease. It is the paper's attested step-up.
 * Nothing is used up here: `admit.ts` does that when the lease is presented.
 */

/** What a person is shown. It lives in memory only, since arguments may be confidential. */
export type Question = {
  readonly subject: string;
  readonly tool: string;
  readonly arguments: JsonObject;
  readonly endpoints: readonly string[];
  readonly effects: Readonly<Record<string, number>>;
  readonly rule: string;
  /** The caller's id, and readable name. */
  readonly principal: string;
  readonly name?: string | undefined;
  /** What another caller must meet to approve. Without it, only an administrator can. */
  readonly by?: readonly JsonObject[] | undefined;
};

/** What the gate lends to one request for a lease. */
export interface LeaseContext<I extends Serving> {
  readonly issuer: Issuer;
  /** An instance that serves one call can honour a lease once. */
  readonly isPerCall: boolean;
  /** Settles on an administrator's yes. @throws `approval_required` otherwise */
  approve(question: Question): Promise<void>;
  obtain(tool: string): Promise<I>;
  /** Keeps the instance until then, or with no time gives it back unused. */
  keep(instance: I, until: number | undefined): void;
}

export async function requestLease<I extends Serving>(
  caller: Caller,
  presented: Presented,
  params: JsonObject | undefined,
  gate: LeaseContext<I>,
  trust: Trust,
  steps?: Steps,
): Promise<string> {
  const { principal, token } = caller;
  const { manifest } = trust.signed;

  // 1. Sender: the key that the lease will be bound to.
  steps?.begin('sender');
  const { host } = presented;
  const sender = host
    ? (caller.proof?.key ?? host)
    : await checkSender(caller, presented, undefined, trust);

  // 2. Bounds: what both policies allow.
  steps?.begin('bounds');
  checkManifest(metaText(params, META_MANIFEST), trust);
  const request = readRequest(params, gate.isPerCall);
  const { name: tool, arguments: args } = request;
  const boundary = agreeBoundary(request, principal, trust.policy(), manifest);
  if (host) checkGateMayHost(request, principal, trust.policy());

  // 3. State: the Host's policy is current, and budgets and workflows would let the call through.
  steps?.begin('state');
  await trust.ledger.notePolicy(manifest.name, principal.id, request.policy);
  const claim = {
    server: manifest.name,
    principal: principal.id,
    boundary: withLeastCharges(boundary),
  };
  const after = await trust.ledger.progress(claim);

  // 4. Approval, if a policy or a flow demands one.
  const call = { tool, arguments: args, principal };
  const flows = trust.policy().usesFlows ? await trust.flows() : undefined;
  const ofFlow = await flows?.question(call, boundary);
  const rule = [approvalOwed(boundary, request), ofFlow].filter(Boolean).join('; ') || undefined;
  if (rule !== undefined) {
    steps?.begin('approval');
    const endpoints = [...new Set([...(manifest.server?.endpoints ?? []), ...boundary.downstream])];
    const { effects } = boundary;
    await gate.approve({
      subject: principal.subject,
      principal: principal.id,
      name: principal.name,
      by: ofFlow === undefined ? approversOf(trust.policy(), call) : undefined,
      tool,
      arguments: args,
      endpoints,
      effects,
      rule,
    });
    if (ofFlow !== undefined) flows?.approve(call);
  }

  // 5. Workload: an instance whose tool is the signed one, with a fresh appraisal.
  steps?.begin('workload');
  const instance = await gate.obtain(tool);
  let until: number | undefined;
  try {
    const definition = await instance.definitionOf(tool);
    await trust.schemas.prepareArguments(definition, args, principal.id);
    trust.schemas.checkArguments(tool, definition, args);
    const appraisal = await instance.appraisal(boundary.assurance.freshnessMs, trust.clock());
    checkAssured(appraisal, boundary, trust);

    // 6. The Issuer checks for itself, in `issue-lease.ts`, and signs.
    steps?.begin('issue');
    const facts = { token, sender, appraisal: appraisal.jws, after, approved: rule !== undefined };
    const lease = await gate.issuer.issue({ request, host, ...facts });
    until = trust.clock() + boundary.lifetimeMs;
    return lease;
  } finally {
    gate.keep(instance, until);
  }
}

function readRequest(params: unknown, isPerCall: boolean): LeaseRequest {
  if (!leaseRequestShape.matches(params)) {
    throw new RpcError(INVALID_PARAMS, `Bad lease request: ${leaseRequestShape.explain(params)}.`);
  }
  const { name, arguments: args, policy, confirmed } = params;
  const calls = isPerCall ? 1 : params.boundary.calls;
  return { name, arguments: args, boundary: { ...params.boundary, calls }, policy, confirmed };
}
