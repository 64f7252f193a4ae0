import { AcleError, asAcleError, type ErrorCode } from '../errors/errors.js';
import {
  claimedPrincipal,
  parseAuthorization,
  type Principal,
  type TokenSource,
} from '../identity/access-token.js';
import type { KeySet } from '../identity/jws.js';
import type { SigningKey } from '../identity/keys.js';
import { makeProof } from '../identity/proof.js';
import { isObject, type Json, type JsonObject, objectOf } from '../json/json.js';
import { type Lease, LEASE } from '../lease/lease.js';
import { inputSchemasOf, withoutNullArguments } from '../manifest/pinned.js';
import {
  LEASE_METHOD,
  META_LEASE,
  META_MANIFEST,
  META_STEP_UP,
  metaText,
  ownRequest,
} from '../mcp/acle-meta.js';
import type { Outlet } from '../mcp/conversation.js';
import type { ClientCredentials } from '../mcp/http/client.js';
import type { InputSchemas } from '../mcp/http/headers.js';
import { failureIn, INVALID_PARAMS, type Request, RpcError } from '../mcp/message.js';
import { paramsFor, statelessProfile, withMeta } from '../mcp/revision.js';
import type { Clock } from '../platform/clock.js';
import type { Boundary } from '../policy/boundary.js';
import { checkBoundary } from '../policy/bounds.js';
import { compileBoundary } from '../policy/compile.js';
import { type CheckedAnswer, type GateKeys, HostCalls, type Sender } from './calls.js';
import type { Confirm } from './confirmation.js';
import type { GateConnection, GateLink } from './connection.js';
import type { FlowingCall, HostFlows } from './flows.js';
import { hopBoundary } from './hop.js';
import { ReusableLeases } from './leases.js';
import { type HostTerms } from './terms.js';

const MAX_ATTEMPTS = 3;

/** Denials that a new lease may cure. Never `lease_revoked`: that one the caller must hear of. */
const RENEWABLE: readonly ErrorCode[] = [
  'lease_required',
  'lease_expired',
  'lease_spent',
  'lease_invalid',
  'workload_mismatch',
];

/** The client that a call is made for. */
export interface Caller extends Sender {
  /** With none, or with no answer from it, the question goes to `acle approve`. */
  readonly confirm?: Confirm | undefined;
  /** Set by a gate that calls on: the endpoints of the call that it has admitted. */
  readonly within?: readonly string[];
  /** Asks for a receipt even where no policy does. */
  readonly wantsReceipt?: boolean;
}

export interface HostParts {
  readonly connection: GateConnection;
  readonly tokens: TokenSource;
  readonly key: SigningKey;
  readonly clock: Clock;
  readonly gateKeys: GateKeys;
  readonly terms: HostTerms;
  /** Checks the gate's manifest again, which a restart may have changed. */
  reloadTerms(published?: Json): Promise<HostTerms>;
  /** Nothing while no tool has a label and no policy a flow. */
  flows(terms: () => HostTerms): Promise<HostFlows> | undefined;
  closeFlows(): Promise<void>;
}

/** The Host: compiles a call's boundary, gets its lease, proves its key and checks its receipt. */
export class Host {
  #terms: HostTerms;
  readonly #leases: ReusableLeases;
  readonly calls: HostCalls;
  /** The tools for which the provider has asked more than Host policy foresaw. */
  readonly #raised = new Set<string>();
  #claimed: { token: string; principal: Principal } | undefined;

  constructor(private readonly parts: HostParts) {
    this.#terms = parts.terms;
    this.#leases = new ReusableLeases(parts.clock);
    this.calls = new HostCalls(parts.gateKeys);
  }

  get terms(): HostTerms {
    return this.#terms;
  }

  get gateKeys(): KeySet {
    return this.parts.gateKeys;
  }

  get flows(): Promise<HostFlows> | undefined {
    return this.parts.flows(() => this.#terms);
  }

  link(revision: string | undefined, unprompted?: Outlet): GateLink {
    const schemas: InputSchemas = (tool) => inputSchemasOf(this.#terms.signed.manifest)(tool);
    const credentials = hostCredentials(this.parts);
    return this.parts.connection.link({ credentials, schemas, revision, unprompted });
  }

  async principal(): Promise<Principal> {
    const { value: token } = await this.parts.tokens.token();
    if (this.#claimed?.token !== token)
      this.#claimed = { token, principal: claimedPrincipal(token) };
    return this.#claimed.principal;
  }

  async reloadTerms(published?: Json): Promise<void> {
    this.#terms = await this.parts.reloadTerms(published);
  }

  /** A new lease for the `tools/call` with these params. */
  async lease(sent: JsonObject, caller: Caller): Promise<Lease> {
    const params = withoutNullArguments(sent, this.#terms.signed.manifest);
    const flow = await this.#flow(params, caller);
    const boundary = await this.#boundary(params);
    return this.#ask(flow?.demand(boundary) ?? boundary, params, caller, flow);
  }

  /**
   * Makes a call, with a lease if it needs one, or sends the next round of one that asked for input.
   * A call is sent again only if it did not run.
   *
   * @throws the gate's denial, or `receipt_invalid`
   */
  async call(sent: Request, caller: Caller): Promise<CheckedAnswer> {
    for (let attempt = 1; ; attempt += 1) {
      try {
        return await this.#call(sent, caller);
      } catch (error) {
        if (!(error instanceof AcleError) || error.code !== 'manifest_changed') throw error;
        if (error.ran !== false || attempt === MAX_ATTEMPTS)
          throw error.with({ published: undefined });
        await this.reloadTerms(error.details['published']).catch((failure: unknown) => {
          throw asAcleError(failure).with({ ran: false });
        });
      }
    }
  }

  /** The call under the manifest that the Host has now. */
  async #call(sent: Request, caller: Caller): Promise<CheckedAnswer> {
    const request = this.#withoutNulls(sent);
    const { params = {} } = request;
    const resumed = this.calls.resume(request, caller);
    if (resumed) return resumed;
    if (params['requestState'] !== undefined) {
      const why = 'No call of this tool with these arguments has that requestState.';
      throw new RpcError(INVALID_PARAMS, why);
    }
    const flow = await this.#flow(params, caller);
    for (let attempt = 1; ; attempt += 1) {
      const compiled = await this.#boundary(params, caller.within);
      const demanded = flow?.demand(compiled) ?? compiled;
      const boundary = caller.wantsReceipt ? { ...demanded, receipt: true } : demanded;
      // Only a lease can tell the gate to keep a hop within its bounds.
      const leased =
        boundary.risk !== 'low' ||
        caller.wantsReceipt === true ||
        this.#raised.has(boundary.tool) ||
        caller.within !== undefined;
      const key =
        leased && boundary.exact === undefined
          ? this.#leases.keyOf(caller.link, params, boundary)
          : '';
      let lease = key === '' ? undefined : this.#leases.kept(key);
      if (leased && lease === undefined) {
        lease = await this.#ask(boundary, params, caller, flow);
        if (key !== '') this.#leases.keep(key, lease);
      }
      try {
        const stepsUp = attempt < MAX_ATTEMPTS || undefined;
        return await marked(flow, () => this.#send(request, boundary, lease, caller, stepsUp));
      } catch (error) {
        if (!(error instanceof AcleError)) throw error;
        const stale = RENEWABLE.includes(error.code) && error.ran === false;
        if (lease && (stale || error.code === 'lease_revoked')) this.#leases.drop(key, lease);
        if (!stale || attempt === MAX_ATTEMPTS) throw error;
        if (error.code === 'lease_required') this.#raised.add(boundary.tool);
      }
    }
  }

  /** Begins a call under this lease as it is, and never fetches another. */
  async callUnder(lease: Lease, sent: Request, caller: Caller): Promise<CheckedAnswer> {
    const request = this.#withoutNulls(sent);
    const { params = {} } = request;
    const [flow, boundary] = [await this.#flow(params, caller), await this.#boundary(params)];
    const { host: rule } = flow?.demand(boundary).approval ?? {};
    if (rule !== undefined && lease.claims.boundary.approval.host === undefined) {
      const cause = `This call needs approval, and its lease was issued without. Rule: ${rule}.`;
      throw new AcleError('approval_required', `${cause} Get a new lease.`, { rule, ran: false });
    }
    return marked(flow, () => this.#send(request, boundary, lease, caller));
  }

  close(): Promise<void> {
    return this.parts.connection.close().finally(() => this.parts.closeFlows());
  }

  #withoutNulls(request: Request): Request {
    const params = withoutNullArguments(request.params ?? {}, this.#terms.signed.manifest);
    return params === request.params ? request : { ...request, params };
  }

  async #flow(params: JsonObject, { confirm }: Caller): Promise<FlowingCall | undefined> {
    const { flows } = this;
    if (flows === undefined) return undefined;
    const [boundary, principal] = [await this.#boundary(params), await this.principal()];
    return (await flows).begin(boundary, callIn(params).arguments, principal, confirm);
  }

  async #boundary(params: JsonObject, within?: Caller['within']): Promise<Boundary> {
    const ours = hostBoundary(this.#terms, {
      ...callIn(params),
      principal: await this.principal(),
    });
    return within ? hopBoundary(ours, within, this.#terms.signed.manifest) : ours;
  }

  #send(
    request: Request,
    boundary: Boundary,
    lease: Lease | undefined,
    caller: Caller,
    stepsUp?: true,
  ): Promise<CheckedAnswer> {
    const owesReceipt = boundary.receipt || lease?.claims.boundary.receipt === true;
    const facts = { ...callIn(request.params ?? {}), lease, owesReceipt, stepsUp };
    const { digest } = this.#terms.signed;
    return this.calls.begin({ ...facts, manifest: digest }, request, caller);
  }

  /** Asks in the same session or with the same profile as the call, so one instance gets both. */
  async #ask(
    boundary: Boundary,
    params: JsonObject,
    caller: Caller,
    flow: FlowingCall | undefined,
  ): Promise<Lease> {
    const { tool: name, arguments: args } = callIn(params);
    const { digest } = this.#terms.signed;
    const confirmed = await this.#confirm(boundary, args, flow ?? caller);
    const request = { name, arguments: args, boundary, policy: this.#terms.policy.ref, confirmed };
    const { link, exchange } = caller;
    const profile = statelessProfile(params);
    const asked = profile ? paramsFor(profile, request) : request;
    // The lease is a part of the call's trace, and the wait for a yes a part of its progress.
    const { traceparent, tracestate, progressToken } = objectOf(params['_meta']);
    const ours = { [META_MANIFEST]: digest, [META_STEP_UP]: true };
    const traced = withMeta(asked, { traceparent, tracestate, progressToken, ...ours });
    const message = ownRequest(LEASE_METHOD, traced);
    const { result, error } = await link.request(message, exchange).catch((failure: unknown) => {
      throw failure instanceof AcleError ? failure.with({ ran: false }) : failure;
    });
    if (error) {
      const failure = failureIn(error);
      throw failure instanceof AcleError && failure.code === 'manifest_changed'
        ? failure.with({ ran: false })
        : failure;
    }
    const { lease: jws } = result;
    if (typeof jws !== 'string') throw new AcleError('lease_invalid', 'The gate sent no lease.');
    // The gate checks the signature. The Host reads the claims only to know what it is owed.
    return { jws, claims: LEASE.peek(jws) };
  }

  async #confirm(
    boundary: Boundary,
    args: JsonObject,
    { confirm }: Pick<Caller, 'confirm'>,
  ): Promise<boolean> {
    const { tool, effects, downstream, approval } = boundary;
    const { host: rule } = approval;
    if (rule === undefined) return false;
    const { endpoints: always = [] } = this.#terms.signed.manifest.server ?? {};
    const endpoints = [...new Set([...always, ...downstream])];
    const said = await confirm?.({ tool, arguments: args, endpoints, effects, rule });
    if (said !== false) return said !== undefined;
    const message = `This call needs approval, and it was denied. Rule: ${rule}.`;
    throw new AcleError('approval_required', message, { rule, ran: false });
  }
}

/** A call marks its agent from when it is sent, since even its progress and its errors are read. */
async function marked(
  flow: FlowingCall | undefined,
  send: () => Promise<CheckedAnswer>,
): Promise<CheckedAnswer> {
  if (flow === undefined) return send();
  const mark = (ran: boolean): Promise<void> =>
    flow.mark().catch((error: unknown) => Promise.reject(asAcleError(error).with({ ran })));
  await mark(false);
  const answer = await send();
  await mark(true);
  return answer;
}

/** What Host policy allows of a call. @throws if the call itself is outside that */
export function hostBoundary(
  { signed, policy }: HostTerms,
  call: { tool: string; arguments: JsonObject; principal: Principal },
): Boundary {
  try {
    const boundary = compileBoundary(policy, signed.manifest, call);
    checkBoundary(boundary, call.tool, call.arguments);
    return boundary;
  } catch (error) {
    throw error instanceof AcleError ? error.with({ ran: false }) : error;
  }
}

/** The token for every request, and a proof of the Host's key for those that need one. */
function hostCredentials({ tokens, key, clock, connection }: HostParts): ClientCredentials {
  const staysHere = connection.isInProcess;
  return {
    async headers(method, url, sent): Promise<Record<string, string>> {
      const { value: token, scheme } = await tokens.token();
      const authorization = `${scheme} ${token}`;
      const request = sent?.message.kind === 'request' ? sent.message : undefined;
      const lease = metaText(request?.params, META_LEASE);
      const isProved = lease !== undefined || request?.method === LEASE_METHOD || scheme === 'DPoP';
      if (!isProved) return { authorization };
      const dpop = makeProof(
        { method, url: url.href, token, lease, body: sent?.body, staysHere },
        key,
        clock(),
      );
      return { authorization, dpop };
    },
    areReplaced: async ({ authorization }) =>
      (await tokens.isReplaced?.(parseAuthorization(authorization)?.value ?? '')) ?? false,
    rejected({ authorization }) {
      tokens.discard(parseAuthorization(authorization)?.value ?? '');
      return true;
    },
  };
}

function callIn(params: JsonObject): { tool: string; arguments: JsonObject } {
  const [tool, args] = [params['name'], params['arguments'] ?? {}];
  if (typeof tool === 'string' && isObject(args)) return { tool, arguments: args };
  throw new RpcError(INVALID_PARAMS, 'tools/call takes a name and an object of arguments.');
}
