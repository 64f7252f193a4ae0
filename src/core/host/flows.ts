import { AcleError } from '../errors/errors.js';
import { principalAgent } from '../flows/agent.js';
import { FlowGuard, type FlowQuestion, violation } from '../flows/guard.js';
import { Marks, marksInMemory, type MarkStore } from '../flows/marks.js';
import { type Act, ANYWHERE, closing, isReadTool, labelsIn, labelsOf } from '../flows/rules.js';
import type { Principal } from '../identity/access-token.js';
import { digestJson } from '../json/digest.js';
import { childPointer, type JsonObject, own } from '../json/json.js';
import type { Manifest } from '../manifest/format.js';
import type { Exchange, Outlet } from '../mcp/conversation.js';
import type { Answer, Request } from '../mcp/message.js';
import type { Clock } from '../platform/clock.js';
import { applyRiskTable, type Boundary, narrow } from '../policy/boundary.js';
import type { Confirm } from './confirmation.js';
import type { HostTerms } from './terms.js';

/** In a gate's caveats: the server is not held to its endpoints. */
const OPEN_NETWORK = /\bis remote\b|\bruns unconfined\b|\brelaxes\b.*\begress\b/;
/** `afterReading` lasts as long as its Host. */
const FOR_GOOD = '999999d';

export interface HostFlowOptions {
  /** Whose marks these are. The default is the caller's principal. */
  readonly agent?: string | undefined;
  /** Set for a gate in this process, which marks the same agent with its manifest's labels. */
  readonly sharesMarks?: boolean;
  /** Says more of an act than the manifest does. */
  readonly refine?: (act: Act, manifest: Manifest) => Act;
}

/** One call's part in the flows, from before it is sent until its answer may be released. */
export interface FlowingCall {
  /** Makes a boundary demand the yes that a flow asks for, if one does. */
  demand(boundary: Boundary): Boundary;
  readonly confirm: Confirm | undefined;
  /** Call it before the call is sent, and again before its answer is released. */
  mark(): Promise<void>;
}

/** A Host's `flows` and `afterReading`. A model may repeat what it has read in any words. */
export class HostFlows {
  readonly #guard: FlowGuard;
  readonly #ownMarks = marksInMemory();
  /** Set once the user has said yes for all of this server: the newest mark of others by then. */
  #extendedAt: number | undefined;

  constructor(
    store: MarkStore,
    private readonly terms: () => HostTerms,
    private readonly clock: Clock,
    private readonly options: HostFlowOptions,
  ) {
    const server = (): string => terms().signed.manifest.name;
    this.#guard = new FlowGuard({ store, clock, policy: () => terms().policy, server });
  }

  /** @throws `data_flow_violation` */
  async begin(
    { tool, downstream }: Boundary,
    args: JsonObject,
    principal: Principal,
    confirm: Confirm | undefined,
  ): Promise<FlowingCall> {
    const { signed, policy } = this.terms();
    const profile = own(signed.manifest.tools, tool);
    const labels = labelsOf(signed.manifest, policy, { tool, arguments: args, principal });
    const plain = { by: tool, isRead: isReadTool(profile), reach: downstream, labels };
    const act = this.#act(plain);
    const agent = this.#agent(principal);
    const readHere =
      policy.document.afterReading && (await this.#checkAfterReading(tool, downstream));
    const mayClose = policy.document.flows !== undefined && act.reach.length > 0;
    let marks = mayClose ? await this.#guard.marksOf(agent) : undefined;
    const question = marks && this.#unlessExtended(this.#guard.check(marks, act));
    return {
      demand: (boundary) => (question ? withApproval(boundary, args, question.rule) : boundary),
      confirm: confirm && question ? this.#extending(confirm, question) : confirm,
      mark: async () => {
        await readHere?.add(labels, signed.manifest.name, tool, this.clock);
        const known = question ? undefined : marks;
        marks = undefined;
        // The user may have granted the server more while the call ran.
        const ours = this.#ours(this.#act(plain), labelsIn(profile ?? {}));
        await this.#guard.mark(agent, ours, known);
      },
    };
  }

  /** Serves a request that is no call. */
  around(
    request: Request,
    principal: Principal,
    confirm: Confirm,
    serving: readonly [Exchange, (exchange: Exchange) => Promise<Answer>],
  ): Promise<Answer> {
    const act = this.#otherAct(request.method);
    const ask = async (question: FlowQuestion): Promise<void> => {
      if (this.#unlessExtended(question) === undefined) return;
      const { rule } = question;
      const { _meta, ...shown } = request.params ?? {};
      const asked = { tool: act.by, arguments: shown, endpoints: act.reach, effects: {}, rule };
      if (await this.#extending(confirm, question)(asked)) return;
      const cause = 'This request needs a yes from the user, and got none.';
      throw new AcleError('approval_required', `${cause} Rule: ${rule}.`, { rule, ran: false });
    };
    return this.#guard.around(this.#agent(principal), request, act, ask, serving);
  }

  marking(send: Outlet, principal: Principal): Outlet {
    return this.#guard.marking(send, this.#agent(principal), () => this.#otherAct('').labels);
  }

  #agent(principal: Principal): string {
    return (
      this.options.agent ?? principalAgent(principal, this.options.sharesMarks ? 'gate' : 'host')
    );
  }

  #otherAct(method: string): Act {
    const { signed, policy } = this.terms();
    const labels = labelsOf(signed.manifest, policy);
    return this.#act({ by: method.slice(0, 100), isRead: true, reach: [], labels });
  }

  /** @param act with only its own endpoints */
  #act(act: Act): Act {
    const { signed, caveats } = this.terms();
    const { workload, server } = signed.manifest;
    const isOpen = workload === undefined || caveats.some((it) => OPEN_NETWORK.test(it));
    const whole = {
      ...act,
      reach: isOpen ? [ANYWHERE] : [...(server?.endpoints ?? []), ...act.reach],
    };
    return this.options.refine?.(whole, signed.manifest) ?? whole;
  }

  /** A gate that shares the marks must not find a call's own among them before it admits it. */
  #ours(act: Act, signedLabels: readonly string[]): Act {
    if (!this.options.sharesMarks) return act;
    return { ...act, labels: act.labels.filter((it) => !signedLabels.includes(it)) };
  }

  #unlessExtended(question: FlowQuestion | undefined): FlowQuestion | undefined {
    const isCovered = question?.mayExtend && question.othersAt <= (this.#extendedAt ?? -1);
    return isCovered ? undefined : question;
  }

  #extending(confirm: Confirm, { mayExtend, othersAt }: FlowQuestion): Confirm {
    return async (asked) => {
      const said = await confirm({ ...asked, mayExtend });
      if (said === 'server' && mayExtend) this.#extendedAt = othersAt;
      return said;
    };
  }

  /** The same test on this Host's own marks, and on the endpoints that the manifest declares. */
  async #checkAfterReading(tool: string, downstream: readonly string[]): Promise<Marks> {
    const { signed, policy } = this.terms();
    const rules = Object.entries(policy.document.afterReading ?? {});
    const flows = rules.map(([data, only]) => ({ after: { data }, only, for: FOR_GOOD }));
    const marks = await Marks.of(this.#ownMarks, '');
    const reach = [...(signed.manifest.server?.endpoints ?? []), ...downstream];
    const [closed] = closing(flows, marks.all, { isRead: false, reach }, this.clock());
    if (closed === undefined) return marks;
    const rule = policy.cite(childPointer('/afterReading', rules[closed.index]?.[0] ?? ''));
    const advice = 'To make this call, start a new conversation and a new connection.';
    throw violation({ by: tool }, closed, rule, advice);
  }
}

/** As a policy's own `approval` would: a lease for one call, with these arguments alone. */
function withApproval(boundary: Boundary, args: JsonObject, rule: string): Boundary {
  const host = [boundary.approval.host, rule].filter(Boolean).join('; ').slice(0, 2000);
  const draft = {
    ...boundary,
    assurance: { ...boundary.assurance },
    approval: { ...boundary.approval, host },
    exact: digestJson(args),
  };
  narrow(draft, { risk: 'medium', calls: 1 }, () => rule);
  applyRiskTable(draft);
  return draft;
}
