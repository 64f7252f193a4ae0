import type { Approvals } from '../../../gate-runtime/calls/approvals.js';
import type { RequestContext } from '../../../gate-runtime/calls/context.js';
import type { Runtime } from '../../../gate-runtime/calls/runtime.js';
import type { Pool } from '../../../gate-runtime/instances/pool.js';
import {
  agreeBoundary,
  approvalOwed,
  type LeaseRequest,
  leaseRequestShape,
} from '../lease/request.js';
import type { Answer, Request } from '../mcp/message.js';
import { INVALID_PARAMS, RpcError } from '../mcp/rpc-error.js';
import type { Boundary } from '../policy/boundary.js';
import { withLeastCharges } from '../policy/budget.js';
import { checkSender } from './check-sender.js';
import { checkAssured } from './check-workload.js';

/** `acle/lease`: gathers what the Issuer needs, which is the paper's attested step-up. */
export class Leasing {
  constructor(
    private readonly runtime: Runtime,
    private readonly pool: Pool,
    private readonly approvals: Approvals,
  ) {}

  async serve({ params }: Request, context: RequestContext): Promise<Answer> {
    const { trust, issuer } = this.runtime;
    const { caller, presented, seat, trace } = context;
    const { principal, token } = caller;
    trace?.begin('sender');
    const sender = await checkSender(caller, presented, undefined, trust);
    trace?.begin('bounds');
    const request = this.#read(params);
    const boundary = agreeBoundary(request, principal, trust.policy(), trust.signed.manifest);

    const server = trust.signed.manifest.name;
    trace?.begin('state');
    await trust.ledger.notePolicy(server, principal.id, request.policy);
    const claim = { server, principal: principal.id, boundary: withLeastCharges(boundary) };
    const after = await trust.ledger.progress(claim);
    const approved = await this.#approve(request, boundary, context);

    trace?.begin('workload');
    const instance = await this.pool.obtain(seat, request.name);
    try {
      const definition = await instance.definitionOf(request.name);
      trust.schemas.checkArguments(request.name, definition, request.arguments);
      const appraisal = await instance.appraisal(boundary.assurance.freshnessMs, trust.clock());
      checkAssured(appraisal, boundary, trust);
      const facts = { token, sender, appraisal: appraisal.jws, after, approved };
      trace?.begin('issue');
      const lease = await issuer.issue({ request, ...facts });
      this.pool.hold(instance, trust.clock() + boundary.lifetimeMs);
      return { result: { lease } };
    } catch (error) {
      this.pool.release(instance, 'unused');
      throw error;
    }
  }

  #read(params: unknown): LeaseRequest {
    if (!leaseRequestShape.matches(params)) {
      throw new RpcError(
        INVALID_PARAMS,
        `Bad lease request: ${leaseRequestShape.explain(params)}.`,
      );
    }
    const { name, arguments: args, policy, confirmed } = params;
    // An instance that serves one call can honour a lease once.
    const calls = this.runtime.isolation === 'per-call' ? 1 : params.boundary.calls;
    return { name, arguments: args, boundary: { ...params.boundary, calls }, policy, confirmed };
  }

  async #approve(
    request: LeaseRequest,
    boundary: Boundary,
    context: RequestContext,
  ): Promise<boolean> {
    const rule = approvalOwed(boundary, request);
    if (rule === undefined) return false;
    const { server } = this.runtime.trust.signed.manifest;
    const question = {
      subject: context.caller.principal.subject,
      tool: request.name,
      arguments: request.arguments,
      endpoints: [...new Set([...(server?.endpoints ?? []), ...boundary.downstream])],
      effects: boundary.effects,
      rule,
    };
    context.trace?.begin('approval');
    await this.approvals.ask(question, context.exchange);
    return true;
  }
}
