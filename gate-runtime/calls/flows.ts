import { LRUCache } from 'lru-cache';

import { WAYS_TO_A_LEASE } from '../../src/core/admission/check-bounds.js';
import type { CallFlows, Trust } from '../../src/core/admission/context.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { principalAgent } from '../../src/core/flows/agent.js';
import { FlowGuard, type FlowQuestion } from '../../src/core/flows/guard.js';
import { type Act, ANYWHERE, isReadTool, labelsOf } from '../../src/core/flows/rules.js';
import type { Principal } from '../../src/core/identity/access-token.js';
import { digestJson } from '../../src/core/json/digest.js';
import { own } from '../../src/core/json/json.js';
import type { Exchange, Outlet } from '../../src/core/mcp/conversation.js';
import type { Answer, Request } from '../../src/core/mcp/message.js';
import { type Boundary, RISK_TABLE } from '../../src/core/policy/boundary.js';
import type { Call } from '../../src/core/policy/conditions.js';
import { guardModes } from '../../src/core/policy/settings.js';
import type { Approvals } from './approvals.js';

export interface GateFlowOptions {
  /** Whether a sandbox holds the server to its endpoints. */
  readonly isConfined: boolean;
  /** For a gate inside `connect` or `invoke`, the one agent that it serves. */
  readonly agent: string | undefined;
}

/** A provider's `flows`. At a gate the agent is the principal, whichever server it calls. */
export class GateFlows implements CallFlows {
  readonly #guard: FlowGuard;
  /** Each is for one call, and for no longer than its lease can live. */
  readonly #approved = new LRUCache<string, number>({ max: 10_000, ttl: RISK_TABLE.low.lifetime });

  constructor(
    private readonly trust: Pick<Trust, 'ledger' | 'clock' | 'policy' | 'signed'>,
    private readonly options: GateFlowOptions,
  ) {
    const { ledger: store, clock, policy } = trust;
    this.#guard = new FlowGuard({ store, clock, policy, server: () => trust.signed.manifest.name });
  }

  async question(call: Call, boundary: Boundary): Promise<string | undefined> {
    const act = this.#act(call, boundary);
    if (!this.#mayClose(act)) return undefined;
    return this.#guard.check(await this.#guard.marksOf(this.#agent(call.principal)), act)?.rule;
  }

  approve(call: Call): void {
    const key = keyOf(call);
    this.#approved.set(key, (this.#approved.get(key) ?? 0) + 1);
  }

  async admit(call: Call, boundary: Boundary): Promise<void> {
    const [act, agent] = [this.#act(call, boundary), this.#agent(call.principal)];
    const marks = this.#mayClose(act) ? await this.#guard.marksOf(agent) : undefined;
    const { rule } = (marks && this.#guard.check(marks, act)) ?? {};
    if (rule !== undefined && !this.#takeApproval(call)) {
      const cause = 'This call needs approval, which comes with a lease for it alone.';
      throw new AcleError('lease_required', `${cause} Rule: ${rule}. ${WAYS_TO_A_LEASE}`, { rule });
    }
    await this.#guard.mark(agent, act, marks);
  }

  /** Before a call's answer is released. A person may have cleared the marks while it ran. */
  async release(call: Call): Promise<void> {
    const labels = labelsOf(this.trust.signed.manifest, this.trust.policy(), call);
    await this.#guard.mark(this.#agent(call.principal), { labels, by: call.tool });
  }

  /** Serves a request that is no call. */
  around(
    request: Request,
    principal: Principal,
    approvals: Approvals,
    serving: readonly [Exchange, (exchange: Exchange) => Promise<Answer>],
  ): Promise<Answer> {
    const by = request.method.slice(0, 100);
    const act = { by, isRead: true, reach: this.#reach(undefined), labels: this.#allLabels() };
    const { _meta, ...shown } = request.params ?? {};
    const asked = {
      subject: principal.subject,
      principal: principal.id,
      name: principal.name,
      tool: by,
      arguments: shown,
      endpoints: act.reach,
      effects: {},
    };
    const ask = async ({ rule }: FlowQuestion): Promise<void> => {
      await approvals.ask({ ...asked, rule }, serving[0], request);
    };
    return this.#guard.around(this.#agent(principal), request, act, ask, serving);
  }

  marking(send: Outlet, principal: Principal): Outlet {
    return this.#guard.marking(send, this.#agent(principal), () => this.#allLabels());
  }

  #agent(principal: Principal): string {
    return this.options.agent ?? principalAgent(principal, 'gate');
  }

  #mayClose({ reach }: Act): boolean {
    return reach.length > 0 && this.trust.policy().document.flows !== undefined;
  }

  #takeApproval(call: Call): boolean {
    const key = keyOf(call);
    const left = this.#approved.get(key) ?? 0;
    if (left > 1) this.#approved.set(key, left - 1, { noUpdateTTL: true });
    else this.#approved.delete(key);
    return left > 0;
  }

  #act(call: Call, boundary: Boundary): Act {
    const { manifest } = this.trust.signed;
    return {
      by: call.tool,
      isRead: isReadTool(own(manifest.tools, call.tool)),
      reach: this.#reach(boundary),
      labels: labelsOf(manifest, this.trust.policy(), call),
    };
  }

  #reach(boundary: Boundary | undefined): string[] {
    const { egress } = guardModes(this.trust.policy(), boundary?.tool, boundary?.risk ?? 'low');
    if (!this.options.isConfined || egress !== 'enforce') return [ANYWHERE];
    return [
      ...(this.trust.signed.manifest.server?.endpoints ?? []),
      ...(boundary?.downstream ?? []),
    ];
  }

  #allLabels(): string[] {
    return labelsOf(this.trust.signed.manifest, this.trust.policy());
  }
}

function keyOf({ principal, tool, arguments: args }: Call): string {
  return digestJson([principal.id, tool, digestJson(args)]);
}
