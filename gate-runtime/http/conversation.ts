import { authenticate } from '../../src/core/admission/admit.js';
import type { Caller, Credentials, Trust } from '../../src/core/admission/context.js';
import type * as Leasing from '../../src/core/admission/request-lease.js';
import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { type JsonObject, objectOf, own, textOf } from '../../src/core/json/json.js';
import { largeValue } from '../../src/core/json/large.js';
import type { Principal } from '../../src/core/identity/access-token.js';
import type { Issuer } from '../../src/core/lease/lease.js';
import {
  LEASE_METHOD,
  META_LEASE,
  META_MANIFEST,
  META_STEP_UP,
  metaText,
} from '../../src/core/mcp/acle-meta.js';
import type { Channel, Conversation, Exchange, Outlet } from '../../src/core/mcp/conversation.js';
import type { Visitor } from '../../src/core/mcp/http/endpoint.js';
import {
  type Answer,
  METHOD_NOT_FOUND,
  type Notification,
  type Request,
  type Response,
  RpcError,
} from '../../src/core/mcp/message.js';
import {
  type ClientProfile,
  isStateless,
  keptProfile,
  sessionProfile,
  statelessProfile,
} from '../../src/core/mcp/revision.js';
import { allowsMethod } from '../../src/core/policy/settings.js';
import { scanAhead } from '../../src/core/scan/scan.js';
import { quote } from '../../src/core/text/text.js';
import type { Approvals } from '../calls/approvals.js';
import type { Calls } from '../calls/calls.js';
import type { RequestContext, ServingOptions } from '../calls/context.js';
import type { GateFlows } from '../calls/flows.js';
import type { PlainHost } from '../calls/plain.js';
import type { Yes } from '../calls/questions.js';
import { type Requests, targetOf } from '../calls/requests.js';
import type { Tasks } from '../calls/tasks.js';
import type { Prelude, Trace, Tracer } from '../calls/trace.js';
import { OutputGuard } from '../guards/output.js';
import { Client } from '../instances/client.js';
import { noCommonRevision } from '../instances/handshake.js';
import type { Instance } from '../instances/instance.js';
import type { Pool, PoolKey } from '../instances/pool.js';
import { CLIENT_NOTIFICATIONS, type MethodRule, NAMED_BY_POLICY, ruleFor } from './methods.js';

/** A server may ask things of a client that declares one of these. */
const ANSWERABLE = ['sampling', 'elicitation', 'roots'];

/** Loaded with the first request for a lease, which a gate of low-risk tools never gets. */
let leasing: typeof Leasing | undefined;

/** An authenticated request. */
export interface Arrival {
  readonly caller: Caller;
  readonly body: Uint8Array;
  readonly arrivedAt: number;
  readonly prelude: Prelude;
}

export interface GateParts extends ServingOptions {
  readonly pool: Pool;
  readonly calls: Calls;
  readonly tasks: Tasks;
  readonly requests: Requests;
  readonly approvals: Approvals;
  readonly issuer: Issuer;
  /** Only with `plainClients`. */
  readonly plainHost: PlainHost | undefined;
  /** As `trust.flows`, with what only a gate asks of them. */
  readonly flows: () => Promise<GateFlows>;
  /** @throws once the manifest's registry has revoked it, or has been silent too long */
  readonly checkManifest: () => void;
  /** @throws `policy_downgrade` if the fleet has a later policy. With `ask`, as of this moment. */
  readonly checkPolicy: ((ask: boolean) => Promise<void>) | undefined;
  readonly tracer: Tracer | undefined;
  /** For denials, which a one-off caller has no use for. */
  readonly trafficLog: Log;
}

/** Checks a request's token, before its body is read. `traced` holds its trace headers. */
export async function visitorWith(
  credentials: Credentials,
  trust: Trust,
  traced: Pick<Prelude, 'traceparent' | 'tracestate'> = {},
): Promise<Visitor<Arrival>> {
  const beganAt = performance.now();
  const caller = await authenticate(credentials, trust);
  const prelude = { beganAt, authenticatedAt: performance.now(), ...traced };
  // A request has arrived when its body has: a slow sender gains no older appraisal.
  const context = (body: Buffer): Arrival => ({ caller, body, arrivedAt: trust.clock(), prelude });
  return { owner: caller.principal.id, context };
}

/** The gate's side of one session, or of one request outside any. It sends each method its way. */
export class GateConversation implements Conversation<Arrival> {
  readonly #client: Client;
  #profile: ClientProfile;
  #principal: Principal | undefined;

  /**
   * Until `initialize`, and outside a session, the client has `revision` and no capabilities.
   * `current` gives other parts after a reload, which the session outlives. `replaced` gives the
   * earlier ones that still finish their calls.
   */
  constructor(
    private readonly current: () => GateParts,
    channel: Channel | undefined,
    revision: string | undefined,
    private readonly replaced: () => GateParts[] = () => [],
  ) {
    const marking = channel && {
      isListening: () => channel.isListening(),
      send: this.#marking(channel.send),
    };
    this.#client = new Client(marking);
    this.#profile = sessionProfile({ protocolVersion: revision });
  }

  private get parts(): GateParts {
    return this.current();
  }

  /** For a session whose `initialize` the combined endpoint has answered. */
  assume(profile: ClientProfile): void {
    this.#profile = profile;
  }

  async answer(request: Request, exchange: Exchange, arrival: Arrival): Promise<Answer> {
    const { parts } = this;
    const trace = parts.tracer?.(request, arrival.prelude);
    this.#principal = arrival.caller.principal;
    try {
      const answer = await this.#dispatch(request, exchange, arrival, trace);
      trace?.end();
      return answer;
    } catch (error) {
      trace?.end(error instanceof RpcError ? String(error.code) : asAcleError(error).code);
      // A Host's proof is used up, so a Host must ask again itself.
      const mayRepeat = parts !== this.parts && request.method !== LEASE_METHOD;
      if (
        mayRepeat &&
        error instanceof AcleError &&
        error.ran === false &&
        error.details['reloaded']
      )
        return this.answer(request, exchange, arrival);
      if (error instanceof AcleError && request.method === 'tools/call')
        this.#client.noteFailure(error);
      if (error instanceof AcleError && error.ran !== true) {
        this.#recordDenial(error, request, arrival.caller);
      }
      if (!(error instanceof AcleError)) throw error;
      const failure = this.#screened(error, request);
      if (error.code !== 'manifest_changed' || !stepsUp(request)) throw failure;
      // Asked for apart, the manifest might come from a replica that has another.
      throw failure.with({ published: publishedManifest(this.parts.trust.signed) });
    }
  }

  accept(message: Notification | Response): Promise<void> {
    const passes = (method: string): boolean =>
      CLIENT_NOTIFICATIONS.includes(method) ||
      (ruleFor(method) === undefined && allowsMethod(this.parts.trust.policy(), method));
    if (message.kind === 'response') this.#client.respond(message);
    else if (passes(message.method)) this.#client.notify(message);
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
    const { parts } = this;
    const { requests, checkManifest, checkPolicy } = parts;
    checkManifest();
    const poolKey = this.#poolKey(request, caller);
    const rule = this.#rule(request.method, poolKey.profile);
    const lease = metaText(request.params, META_LEASE);
    const plainHost =
      rule.admits === 'admission' && !isFromHost(request) ? parts.plainHost : undefined;
    const presented = { body, arrivedAt, lease, host: plainHost && ('gate' as const) };
    if (checkPolicy) {
      await checkPolicy((lease ?? plainHost) !== undefined || rule.admits === 'proof');
    }
    if (rule.admits === 'admission' || rule.admits === 'proof') await this.#scanAhead(request);
    const client = this.#client;
    const leaseFor: RequestContext['leaseFor'] =
      plainHost &&
      (async (tool, args) => {
        const asked = await plainHost({ tool, arguments: args, principal: caller.principal });
        return asked && this.#lease(parts, asked, request, context);
      });
    const context: RequestContext = {
      caller,
      presented,
      poolKey,
      client,
      exchange,
      trace,
      leaseFor,
    };
    switch (rule.admits) {
      case 'admission': {
        let holder = parts;
        for (const it of this.replaced()) if (await it.calls.awaits(request, context)) holder = it;
        return this.#released(
          holder,
          request,
          caller,
          await acrossRestart(context, () => holder.calls.serve(request, context)),
        );
      }
      case 'sameCall': {
        const holder = [parts, ...this.replaced()].find((it) => it.tasks.find(request, context));
        return (holder ?? parts).tasks.serve(request, context);
      }
      case 'proof':
        return { result: { lease: await this.#lease(parts, request.params, request, context) } };
      default: {
        const serve = (through: Exchange): Promise<Answer> =>
          acrossRestart(context, () =>
            requests.serve(request, rule, { ...context, exchange: through }),
          );
        if (!parts.trust.policy().usesFlows) return serve(exchange);
        const flows = await parts.flows();
        return flows.around(request, caller.principal, parts.approvals, [exchange, serve]);
      }
    }
  }

  /** A call's answer, once it has marked the agent. */
  async #released(
    parts: GateParts,
    { params = {} }: Request,
    { principal }: Caller,
    answer: Answer,
  ): Promise<Answer> {
    if (!parts.trust.policy().usesFlows) return answer;
    const call = {
      tool: textOf(params, 'name') ?? '',
      arguments: objectOf(params['arguments']),
      principal,
    };
    await (await parts.flows()).release(call).catch((error: unknown) => {
      throw asAcleError(error).with({ ran: true });
    });
    return answer;
  }

  /** What a server sends outside any request marks the session's agent too. */
  #marking(send: Outlet): Outlet {
    const outlets = new WeakMap<GateParts, Promise<Outlet>>();
    return (message) => {
      const { parts } = this;
      const principal = parts.trust.policy().usesFlows ? this.#principal : undefined;
      const outlet =
        outlets.get(parts) ??
        (principal && parts.flows().then((it) => it.marking(send, principal)));
      if (outlet) outlets.set(parts, outlet);
      if (outlet === undefined) send(message);
      else void outlet.then((it) => it(message));
    };
  }

  /** For a policy that looks for credentials in arguments. */
  #scanAhead({ params = {} }: Request): Promise<void> | undefined {
    const args = objectOf(params['arguments']);
    const rules =
      largeValue(args) && this.parts.trust.policy().rules.get(textOf(params, 'name') ?? '');
    const scans = rules?.some(({ terms }) => terms.oversharing?.includes('credentials'));
    return scans ? scanAhead(args) : undefined;
  }

  async #lease(
    { pool, approvals, issuer, trust }: GateParts,
    params: JsonObject | undefined,
    request: Request,
    context: RequestContext,
  ): Promise<string> {
    const { caller, presented, poolKey, exchange, trace } = context;
    let yes: Yes | undefined;
    const gate: Leasing.LeaseContext<Instance> = {
      issuer,
      isPerCall: pool.isPerCall,
      approve: async (question) => void (yes = await approvals.ask(question, exchange, request)),
      obtain: (tool) => pool.obtain(poolKey, tool),
      keep: (instance, until) =>
        until === undefined ? pool.release(instance, 'unused') : pool.hold(instance, until),
    };
    leasing ??= await import('../../src/core/admission/request-lease.js');
    const lease = await leasing.requestLease(caller, presented, params, gate, trust, trace);
    if (yes) approvals.byLease.set(lease, yes);
    return lease;
  }

  #poolKey({ method, params }: Request, { principal }: Caller): PoolKey {
    const stateless = statelessProfile(params);
    if (!stateless && method === 'initialize') this.#profile = keptProfile(sessionProfile(params));
    const profile = stateless ?? this.#profile;

    // The definitions of an era that was not signed are not known to be the signed ones.
    const { revisions } = this.parts.trust.signed.manifest;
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
    if (!rule && allowsMethod(this.parts.trust.policy(), method)) return NAMED_BY_POLICY;
    const advice = rule ? '' : ' To carry it, name it under "methods" in the provider policy.';
    const message = `MCP ${profile.revision} has no method ${quote(method)}.${advice}`;
    throw new RpcError(METHOD_NOT_FOUND, message, { code: 'method_refused', ran: false });
  }

  #screened(failure: AcleError, { method, params }: Request): AcleError {
    const { trust } = this.parts;
    const name = method === 'tools/call' || method === LEASE_METHOD ? params?.['name'] : undefined;
    const tool = typeof name === 'string' ? name : undefined;
    const { risk } = own(trust.signed.manifest.tools, tool ?? '') ?? {};
    const output = new OutputGuard(trust.policy(), tool, risk);
    const screened = output.screenFailure(failure);
    output.report(this.parts, { method });
    return screened;
  }

  /** A refusal may quote an argument, so only its code and rule are kept. An outage is told. */
  #recordDenial(failure: AcleError, request: Request, caller: Caller): void {
    const { method, params } = request;
    const { code, details } = failure;
    if (code === 'cancelled' || code === 'protocol_mismatch') return;
    const { audit, trafficLog } = this.parts;
    const { subject } = caller.principal;
    const target = targetOf(request);
    const name = target.prompt === undefined ? params?.['name'] : undefined;
    const tool = typeof name === 'string' ? name.slice(0, 200) : undefined;
    const { rule } = details;
    const facts = {
      subject,
      name: caller.principal.name,
      method: method.slice(0, 200),
      tool,
      ...target,
      code,
      rule,
    };
    // This is how a Host learns the provider's terms. Anyone can claim to be one, so it is kept.
    if (code === 'lease_required' && stepsUp(request)) {
      audit.append('step_up', { subject, tool, rule });
      return;
    }
    const cause = code === 'unreachable' ? ` ${failure.message}` : '';
    const message = `Denied ${quote(tool ?? method)} to ${quote(subject)}: ${code}.${cause}`;
    trafficLog.info(message, { event: 'denial', ...facts });
    audit.append('denial', facts);
  }
}

/**
 * Serves a request once more, from its first check, if a remote server turned it away unread
 * because it had restarted. A lease named the instance that is gone, so its Host must ask anew.
 */
function acrossRestart(
  { presented }: RequestContext,
  serve: () => Promise<Answer>,
): Promise<Answer> {
  if (presented.lease !== undefined) return serve();
  return serve().catch((error: unknown) => {
    if (!(error instanceof AcleError)) throw error;
    if (error.details['restarted'] !== true || error.ran !== false) throw error;
    return serve();
  });
}

function stepsUp({ params }: Request): boolean {
  return objectOf(params?.['_meta'])[META_STEP_UP] === true;
}

function isFromHost({ params }: Request): boolean {
  const meta = objectOf(params?.['_meta']);
  return [META_LEASE, META_STEP_UP, META_MANIFEST].some((key) => meta[key] !== undefined);
}

export function publishedManifest({ bytes, bundle, hosts }: Trust['signed']): JsonObject {
  return { manifest: Buffer.from(bytes).toString('base64'), bundle, hosts };
}
