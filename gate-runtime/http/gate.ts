import type { IncomingMessage, ServerResponse } from 'node:http';

import { authenticate } from '../../src/core/admission/admit.js';
import { Leasing } from '../../src/core/admission/request-lease.js';
import { Appraiser } from '../../src/core/attestation/appraiser.js';
import type { WorkloadClaims } from '../../src/core/attestation/evidence.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { inputSchemasOf } from '../../src/core/manifest/pinned.js';
import { McpEndpoint, type Visitor } from '../../src/core/mcp/http/endpoint.js';
import { checkSite, refusal, sendFailure } from '../../src/core/mcp/http/incoming.js';
import { sendJson } from '../../src/core/mcp/http/reply.js';
import { defaultProfile } from '../../src/core/mcp/revision.js';
import type { GateKeys } from '../../src/core/receipt/gate-keys.js';
import { Approvals } from '../calls/approvals.js';
import { Calls } from '../calls/calls.js';
import { Relay } from '../calls/relay.js';
import { Requests } from '../calls/requests.js';
import type { Runtime } from '../calls/runtime.js';
import { Tasks } from '../calls/tasks.js';
import type { Router } from '../fleet/router.js';
import type { Instance } from '../instances/instance.js';
import { Pool } from '../instances/pool.js';
import { type Arrival, GateConversation, type GateParts } from './conversation.js';
import { challenge, publishedDocuments } from './published.js';

/** The only way to one workload. */
export class Gate {
  readonly approvals: Approvals;
  readonly #parts: GateParts;
  readonly #endpoint: McpEndpoint<Arrival>;
  readonly #router: Router | undefined;
  #documents: ReturnType<typeof publishedDocuments>;
  #quietUntil = 0;
  #warmed: WorkloadClaims | undefined;
  readonly #hosts: ReadonlySet<string>;
  readonly #paths: ReadonlySet<string>;

  constructor(
    private readonly runtime: Runtime,
    private readonly keys: GateKeys,
  ) {
    const { replica } = runtime;
    const tasks = new Tasks(runtime);
    const relay = new Relay(runtime, tasks);
    const pool = new Pool(runtime, relay);
    this.approvals = new Approvals(runtime);
    this.#parts = {
      runtime,
      pool,
      relay,
      tasks,
      calls: new Calls(runtime, pool, tasks),
      leasing: new Leasing(runtime, pool, this.approvals),
      requests: new Requests(runtime, pool, tasks),
    };
    this.#endpoint = new McpEndpoint({
      authenticate: (request) => this.#authenticate(request),
      converse: (channel, revision) => new GateConversation(this.#parts, channel, revision),
      inputSchemas: inputSchemasOf(runtime.trust.signed.manifest),
      limits: runtime.limits,
      log: runtime.log,
      newSessionId: replica && (() => replica.newId()),
    });
    this.#router = replica?.router(runtime, (...request) => this.#endpoint.handle(...request));
    const urls = runtime.trust.urls.map((url) => new URL(url));
    this.#documents = publishedDocuments(runtime, keys);
    this.#hosts = new Set(urls.map(({ host }) => host));
    this.#paths = new Set(urls.map(({ pathname }) => pathname));
  }

  /** Launches the workload and has it appraised, so that a fault shows now and not at a call. */
  async warm(): Promise<void> {
    const { signed, clock } = this.runtime.trust;
    const instance = await this.#parts.pool.warm(defaultProfile(signed.manifest.revisions));
    this.#warmed = (await instance.appraisal(0, clock())).claims.workload;
  }

  /**
   * Has what was measured at the start appraised again, so that it needs no running instance. The
   * appraisal is thrown away. @throws what a call would meet, if the TPM or the Verifier fails
   */
  async tryAppraisal(): Promise<void> {
    const [claims, { attestation }] = [this.#warmed, this.runtime];
    if (claims) await new Appraiser(() => claims, attestation).fresh(0, attestation.clock());
  }

  /** Whether the request is for one of this gate's own paths. */
  serves(request: IncomingMessage): boolean {
    const path = pathOf(request);
    return this.#paths.has(path) || (path.includes('/mcp') && this.#documents.has(path));
  }

  handle(request: IncomingMessage, out: ServerResponse): void {
    try {
      checkSite(request, (host) => this.#hosts.has(host.toLowerCase()));
      const path = pathOf(request);
      const document = request.method === 'GET' ? this.#documents.get(path) : undefined;
      if (this.#paths.has(path)) void (this.#router ?? this.#endpoint).handle(request, out);
      else if (document) sendJson(out, 200, document);
      else throw refusal(404, `There is nothing here. The gate is ${this.runtime.trust.urls[0]}.`);
    } catch (error) {
      sendFailure(out, error, null);
    }
  }

  /** How many calls were admitted and have not ended. */
  get runningCalls(): number {
    return this.#parts.calls.running;
  }

  instances(): Instance[] {
    return this.#parts.pool.instances();
  }

  /** Appraisals name the policy that they were made under, so a new policy needs new ones. */
  policyChanged(): void {
    this.#documents = publishedDocuments(this.runtime, this.keys);
    for (const instance of this.#parts.pool.instances()) instance.policyChanged();
  }

  async close(): Promise<void> {
    const { pool, calls, tasks } = this.#parts;
    this.approvals.close();
    await Promise.all([pool.close(), calls.close(), tasks.close()]);
    await this.#endpoint.close();
  }

  async #authenticate({ method = '', headers }: IncomingMessage): Promise<Visitor<Arrival>> {
    const { trust } = this.runtime;
    const { authorization, dpop } = headers;
    const credentials = { method, authorization, proof: dpop?.toString() };
    try {
      const beganAt = performance.now();
      const caller = await authenticate(credentials, trust);
      const prelude = {
        beganAt,
        authenticatedAt: performance.now(),
        traceparent: headers['traceparent']?.toString(),
        tracestate: headers['tracestate']?.toString(),
      };
      // A request has arrived when its body has: a slow sender gains no older appraisal.
      const context = (body: Buffer): Arrival => ({
        caller,
        body,
        arrivedAt: trust.clock(),
        prelude,
      });
      return { owner: caller.principal.id, context };
    } catch (error) {
      if (!(error instanceof AcleError)) throw error;
      if (error.code === 'unreachable') this.#warnOfOutage(error);
      throw challenge(error, credentials, trust);
    }
  }

  /** Once a minute, since anyone can send a request. */
  #warnOfOutage({ message }: AcleError): void {
    if (performance.now() < this.#quietUntil) return;
    this.#quietUntil = performance.now() + 60_000;
    this.runtime.trafficLog.warn(`Can't check access tokens. ${message}`);
  }
}

/** With or without a last slash, and never by a redirect, which would lose the token. */
function pathOf({ url = '' }: IncomingMessage): string {
  const query = url.indexOf('?');
  const path = query < 0 ? url : url.slice(0, query);
  return path.endsWith('/') ? path.slice(0, -1) : path;
}
