import { AcleError, type ErrorCode } from '../errors/errors.js';
import type { KeySet } from '../identity/jws.js';
import type { Principal } from '../identity/principal.js';
import { isObject, type JsonObject } from '../json/json.js';
import type { Lease } from '../lease/lease.js';
import { inputSchemasOf } from '../manifest/pinned.js';
import type { Exchange, Outlet } from '../mcp/conversation.js';
import type { InputSchemas } from '../mcp/http/headers.js';
import type { Answer, Request } from '../mcp/message.js';
import { INVALID_PARAMS, RpcError } from '../mcp/rpc-error.js';
import type { Boundary } from '../policy/boundary.js';
import { claimedPrincipal } from './claimed-principal.js';
import { Exposure } from './exposure.js';
import { GateLink } from './gate-link.js';
import { hopBoundary } from './hop.js';
import { Leases } from './leases.js';
import { OpenCall } from './open-call.js';
import { hostBoundary, type HostTerms } from './terms.js';
import type { Wire } from './wire.js';

const MAX_ATTEMPTS = 3;

/** Denials that a new lease may cure. Never `lease_revoked`: that one the caller must hear of. */
const RENEWABLE: readonly ErrorCode[] = [
  'lease_required',
  'lease_expired',
  'lease_spent',
  'lease_invalid',
  'workload_mismatch',
  'manifest_changed',
];

/** What a person is asked when Host policy demands approval. */
export interface Confirmation {
  readonly tool: string;
  readonly arguments: JsonObject;
  readonly endpoints: readonly string[];
  readonly effects: Readonly<Record<string, number>>;
  readonly rule: string;
}

/** The client that a call is made for. */
export interface Caller {
  readonly link: GateLink;
  readonly exchange: Exchange;
  /** With none, or with no answer from it, the question goes to `acle approve`. */
  readonly confirm?: (question: Confirmation) => Promise<boolean | undefined>;
  /** Set by a gate that calls on: the endpoints of the call that it has admitted. */
  readonly within?: readonly string[];
}

export interface HostParts {
  readonly wire: Wire;
  readonly gateKeys: KeySet;
  readonly terms: HostTerms;
  /** Checks the gate's manifest again, which a restart may have changed. */
  reloadTerms(): Promise<HostTerms>;
}

/** The Host: compiles a call's boundary, gets its lease, proves its key and checks its receipt. */
export class Host {
  #terms: HostTerms;
  readonly #leases: Leases;
  readonly #exposure = new Exposure();
  /** The tools for which the provider has asked more than Host policy foresaw. */
  readonly #raised = new Set<string>();
  #claimed: { token: string; principal: Principal } | undefined;

  constructor(private readonly parts: HostParts) {
    this.#terms = parts.terms;
    this.#leases = new Leases(parts.wire.clock);
  }

  get terms(): HostTerms {
    return this.#terms;
  }

  get gateKeys(): KeySet {
    return this.parts.gateKeys;
  }

  link(revision: string | undefined, unprompted?: Outlet): GateLink {
    const schemas: InputSchemas = (tool) => inputSchemasOf(this.#terms.signed.manifest)(tool);
    return new GateLink(this.parts.wire, schemas, revision, unprompted);
  }

  async principal(): Promise<Principal> {
    const { value: token } = await this.parts.wire.tokens.token();
    if (this.#claimed?.token !== token)
      this.#claimed = { token, principal: claimedPrincipal(token) };
    return this.#claimed.principal;
  }

  async reloadTerms(): Promise<void> {
    this.#terms = await this.parts.reloadTerms();
  }

  /** A new lease for the `tools/call` with these params. */
  async lease(params: JsonObject, caller: Caller): Promise<Lease> {
    return this.#ask(await this.#boundary(params), params, caller);
  }

  /** Begins a call, with a lease if it needs one. It is sent again only if it did not run. */
  async call(request: Request, caller: Caller): Promise<{ call: OpenCall; answer: Answer }> {
    const { params = {} } = request;
    for (let attempt = 1; ; attempt += 1) {
      const boundary = await this.#boundary(params, caller.within);
      // Only a lease can tell the gate to keep a hop within its bounds.
      const leased =
        boundary.risk !== 'low' || this.#raised.has(boundary.tool) || caller.within !== undefined;
      const key =
        leased && boundary.exact === undefined
          ? this.#leases.keyOf(caller.link, params, boundary)
          : '';
      let lease = this.#leases.kept(key);
      if (leased && lease === undefined) {
        lease = await this.#ask(boundary, params, caller);
        if (key !== '') this.#leases.keep(key, lease);
      }
      try {
        const stepsUp = attempt < MAX_ATTEMPTS || undefined;
        return await this.#send(request, boundary, lease, caller, stepsUp);
      } catch (error) {
        if (!(error instanceof AcleError)) throw error;
        const stale = RENEWABLE.includes(error.code) && error.ran === false;
        if (lease && (stale || error.code === 'lease_revoked')) this.#leases.drop(key, lease);
        if (!stale || attempt === MAX_ATTEMPTS) throw error;
        if (error.code === 'lease_required') this.#raised.add(boundary.tool);
        if (error.code === 'manifest_changed') await this.reloadTerms();
      }
    }
  }

  /** Begins a call under this lease as it is, and never fetches another. */
  async callUnder(
    lease: Lease,
    request: Request,
    caller: Caller,
  ): Promise<{ call: OpenCall; answer: Answer }> {
    return this.#send(request, await this.#boundary(request.params ?? {}), lease, caller);
  }

  close(): Promise<void> {
    return this.parts.wire.client.close();
  }

  async #boundary(params: JsonObject, within?: Caller['within']): Promise<Boundary> {
    const own = hostBoundary(this.#terms, { ...callIn(params), principal: await this.principal() });
    this.#exposure.check(this.#terms, own);
    return within ? hopBoundary(own, within, this.#terms.signed.manifest) : own;
  }

  async #send(
    request: Request,
    boundary: Boundary,
    lease: Lease | undefined,
    { link, exchange }: Caller,
    stepsUp?: true,
  ): Promise<{ call: OpenCall; answer: Answer }> {
    const owesReceipt = boundary.receipt || lease?.claims.boundary.receipt === true;
    const facts = { ...callIn(request.params ?? {}), lease, owesReceipt, stepsUp };
    const call = new OpenCall(
      { ...facts, manifest: this.#terms.signed.digest },
      this.parts.gateKeys,
    );
    this.#exposure.note(this.#terms, boundary);
    return { call, answer: await call.send(request, link, exchange) };
  }

  async #ask(boundary: Boundary, params: JsonObject, caller: Caller): Promise<Lease> {
    const { tool: name, arguments: args } = callIn(params);
    const confirmed = await this.#confirm(boundary, args, caller);
    const request = { name, arguments: args, boundary, policy: this.#terms.policy.ref, confirmed };
    return this.#leases.ask(request, params, caller.link, caller.exchange);
  }

  async #confirm(boundary: Boundary, args: JsonObject, { confirm }: Caller): Promise<boolean> {
    const { tool, effects, downstream, approval } = boundary;
    const { host: rule } = approval;
    if (rule === undefined) return false;
    const { endpoints: always = [] } = this.#terms.signed.manifest.server ?? {};
    const endpoints = [...new Set([...always, ...downstream])];
    const said = await confirm?.({ tool, arguments: args, endpoints, effects, rule });
    if (said !== false) return said === true;
    const message = `This call needs approval, and it was denied. Rule: ${rule}.`;
    throw new AcleError('approval_required', message, { rule, ran: false });
  }
}

function callIn(params: JsonObject): { tool: string; arguments: JsonObject } {
  const [tool, args] = [params['name'], params['arguments'] ?? {}];
  if (typeof tool === 'string' && isObject(args)) return { tool, arguments: args };
  throw new RpcError(INVALID_PARAMS, 'tools/call takes a name and an object of arguments.');
}
