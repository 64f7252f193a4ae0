import type { Caller } from '../../src/core/admission/check-token.js';
import type { Leasing } from '../../src/core/admission/request-lease.js';
import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import { objectOf, own } from '../../src/core/json/json.js';
import { LEASE_METHOD, META_LEASE, META_STEP_UP, metaText } from '../../src/core/mcp/acle-meta.js';
import type { Channel, Conversation, Exchange } from '../../src/core/mcp/conversation.js';
import type { Answer, Notification, Request, Response } from '../../src/core/mcp/message.js';
import {
  type ClientProfile,
  isStateless,
  sessionProfile,
  statelessProfile,
} from '../../src/core/mcp/revision.js';
import { METHOD_NOT_FOUND, RpcError } from '../../src/core/mcp/rpc-error.js';
import { allowsMethod } from '../../src/core/policy/settings.js';
import { quote } from '../../src/core/text/text.js';
import type { Calls } from '../calls/calls.js';
import type { RequestContext } from '../calls/context.js';
import { reportFindings } from '../calls/findings.js';
import type { Relay } from '../calls/relay.js';
import { type Requests, targetOf } from '../calls/requests.js';
import type { Runtime } from '../calls/runtime.js';
import type { Tasks } from '../calls/tasks.js';
import type { Prelude, Trace } from '../calls/trace.js';
import { OutputGuard } from '../guards/output.js';
import { Client } from '../instances/client.js';
import { noCommonRevision } from '../instances/handshake.js';
import type { Pool, PoolKey } from '../instances/pool.js';
import { CLIENT_NOTIFICATIONS, type MethodRule, NAMED_BY_POLICY, ruleFor } from './methods.js';

/** A server may ask things of a client that declares one of these. */
const ANSWERABLE = ['sampling', 'elicitation', 'roots'];

/** An authenticated HTTP request. */
export interface Arrival {
  readonly caller: Caller;
  readonly body: Uint8Array;
  readonly arrivedAt: number;
  readonly prelude: Prelude;
}

export interface GateParts {
  readonly runtime: Runtime;
  readonly pool: Pool;
  readonly relay: Relay;
  readonly calls: Calls;
  readonly tasks: Tasks;
  readonly leasing: Leasing;
  readonly requests: Requests;
}

/** The gate's side of one session, or of one request outside any. It sends each method its way. */
export class GateConversation implements Conversation<Arrival> {
  readonly #client: Client;
  #profile: ClientProfile;

  /** Until `initialize`, and outside a session, the client has `revision` and no capabilities. */
  constructor(
    private readonly parts: GateParts,
    channel: Channel | undefined,
    revision: string | undefined,
  ) {
    this.#client = new Client(channel);
    this.#profile = sessionProfile({ protocolVersion: revision });
  }

  async answer(request: Request, exchange: Exchange, arrival: Arrival): Promise<Answer> {
    const trace = this.parts.runtime.tracer?.(request, arrival.prelude);
    try {
      const answer = await this.#dispatch(request, exchange, arrival, trace);
      trace?.end();
      return answer;
    } catch (error) {
      trace?.end(error instanceof RpcError ? String(error.code) : asAcleError(error).code);
      if (error instanceof AcleError && error.ran !== true) {
        this.#recordDenial(error, request, arrival.caller);
      }
      throw error instanceof AcleError ? this.#screened(error, request) : error;
    }
  }

  accept(message: Notification | Response): Promise<void> {
    const policy = this.parts.runtime.trust.policy();
    if (message.kind === 'response') {
      this.#client.respond(message);
    } else if (CLIENT_NOTIFICATIONS.includes(message.method)) {
      this.#client.notify(message);
    } else if (ruleFor(message.method) === undefined && allowsMethod(policy, message.method)) {
      this.#client.notify(message);
    }
    return Promise.resolve();
  }

  close(): Promise<void> {
    this.#client.closed = true;
    if (this.#client.hasSession) this.parts.pool.dismiss(this.#client);
    return Promise.resolve();
  }

  async #dispatch(
    request: Request,
    exchange: Exchange,
    { caller, body, arrivedAt }: Arrival,
    trace: Trace | undefined,
  ): Promise<Answer> {
    const { runtime, calls, tasks, leasing, requests, relay } = this.parts;
    runtime.checkManifest();
    const poolKey = this.#poolKey(request, caller);
    const rule = this.#rule(request.method, poolKey.profile);
    const presented = { body, arrivedAt, lease: metaText(request.params, META_LEASE) };
    if (runtime.checkPolicy) {
      await runtime.checkPolicy(presented.lease !== undefined || rule.admits === 'proof');
    }
    const context: RequestContext = {
      caller,
      presented,
      poolKey,
      client: this.#client,
      exchange,
      relay,
      trace,
    };
    if (rule.admits === 'admission') return calls.serve(request, context);
    if (rule.admits === 'sameCall') return tasks.serve(request, context);
    if (rule.admits === 'proof') return leasing.serve(request, context);
    return requests.serve(request, rule, context);
  }

  #poolKey({ method, params }: Request, { principal }: Caller): PoolKey {
    const stateless = statelessProfile(params);
    if (!stateless && method === 'initialize') this.#profile = sessionProfile(params);
    const profile = stateless ?? this.#profile;

    // The definitions of an era that was not signed are not known to be the signed ones.
    const { revisions } = this.parts.runtime.trust.signed.manifest;
    if (revisions?.every((revision) => isStateless({ revision }) !== isStateless(profile))) {
      throw noCommonRevision(profile, `its manifest names only ${revisions.join(' and ')}`);
    }
    const answerable = !stateless && ANSWERABLE.some((name) => name in profile.capabilities);
    return { principal: principal.id, profile, owner: answerable ? this.#client : undefined };
  }

  #rule(method: string, profile: ClientProfile): MethodRule {
    const rule = ruleFor(method);
    const era = isStateless(profile) ? 'stateless' : 'session';
    if (rule && (rule.era ?? era) === era) return rule;
    if (!rule && allowsMethod(this.parts.runtime.trust.policy(), method)) return NAMED_BY_POLICY;
    const advice = rule ? '' : ' To carry it, name it under "methods" in the provider policy.';
    const message = `MCP ${profile.revision} has no method ${quote(method)}.${advice}`;
    throw new RpcError(METHOD_NOT_FOUND, message, { code: 'method_refused', ran: false });
  }

  #screened(failure: AcleError, { method, params }: Request): AcleError {
    const { runtime } = this.parts;
    const name = method === 'tools/call' || method === LEASE_METHOD ? params?.['name'] : undefined;
    const tool = typeof name === 'string' ? name : undefined;
    const { risk } = own(runtime.trust.signed.manifest.tools, tool ?? '') ?? {};
    const output = new OutputGuard(runtime.trust.policy(), tool, risk);
    const screened = output.screenFailure(failure);
    reportFindings(runtime, output, { method });
    return screened;
  }

  /** A refusal may quote an argument, so only its code and rule are kept. An outage is told. */
  #recordDenial(failure: AcleError, request: Request, caller: Caller): void {
    const { method, params } = request;
    const { code, details } = failure;
    if (code === 'cancelled' || code === 'protocol_mismatch') return;
    const { audit, trafficLog } = this.parts.runtime;
    const { subject } = caller.principal;
    const target = targetOf(request);
    const name = target.prompt === undefined ? params?.['name'] : undefined;
    const tool = typeof name === 'string' ? name.slice(0, 200) : undefined;
    const facts = {
      subject,
      method: method.slice(0, 200),
      tool,
      ...target,
      code,
      rule: details['rule'],
    };
    // This is how a Host learns the provider's terms. Anyone can claim to be one, so it is kept.
    if (code === 'lease_required' && objectOf(params?.['_meta'])[META_STEP_UP] === true) {
      audit.append('step_up', { subject, tool, rule: facts.rule });
      return;
    }
    const cause = code === 'unreachable' ? ` ${failure.message}` : '';
    const message = `Denied ${quote(tool ?? method)} to ${quote(subject)}: ${code}.${cause}`;
    trafficLog.info(message, { event: 'denial', ...facts });
    audit.append('denial', facts);
  }
}
