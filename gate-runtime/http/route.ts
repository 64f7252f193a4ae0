import type { IncomingMessage, ServerResponse } from 'node:http';

import type { Credentials, Trust } from '../../src/core/admission/context.js';
import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { type Json, type JsonObject, stringsOf } from '../../src/core/json/json.js';
import type { Channel, Conversation } from '../../src/core/mcp/conversation.js';
import { McpEndpoint, type Visitor } from '../../src/core/mcp/http/endpoint.js';
import type { InputSchemas } from '../../src/core/mcp/http/headers.js';
import { checkSite, HttpRefusal, refusal, sendFailure } from '../../src/core/mcp/http/incoming.js';
import { sendJson } from '../../src/core/mcp/http/reply.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { denialIn, notification } from '../../src/core/mcp/message.js';
import type { Replica } from '../fleet/replica.js';
import type { Routed, Router } from '../fleet/router.js';
import { type Arrival, type GateParts, visitorWith } from './conversation.js';

/** What a route leads to: one server, or all of them. A reload replaces it. */
export interface RouteTarget extends Routed {
  /** What anyone may read at the route's URL, a slash and this name. */
  readonly document: (name: string) => Json | undefined;
  readonly converse: (
    channel: Channel | undefined,
    revision: string | undefined,
  ) => Conversation<Arrival>;
  readonly inputSchemas: InputSchemas;
  readonly servers: () => GateParts[];
  /** Whether a policy asks for this scope. */
  readonly wantsScope: (scope: string) => boolean;
}

export interface RouteOptions {
  readonly limits: Limits;
  readonly log: Log;
  readonly trafficLog: Log;
  /** Only in a fleet. */
  readonly replica: Replica | undefined;
}

const FOR_PAGES = 'To let that page call the gate, name it with --allow-origin.';
const METADATA = '/.well-known/oauth-protected-resource';

/** One URL of a gate: its MCP endpoint with the sessions there, and the documents beside it. */
export class Route<Target extends RouteTarget> {
  /** Earlier targets that still finish their calls. */
  readonly replaced = new Set<Target>();
  readonly #endpoint: McpEndpoint<Arrival>;
  readonly #router: Router | undefined;
  readonly #hosts: ReadonlySet<string>;
  readonly #paths: readonly string[];
  #quietUntil = 0;

  constructor(
    public target: Target,
    private readonly options: RouteOptions,
  ) {
    const { limits, log, replica } = options;
    const urls = target.trust.urls.map((url) => new URL(url));
    this.#hosts = new Set(urls.map(({ host }) => host));
    this.#paths = [...new Set(urls.map(({ pathname }) => pathname))];
    const endpoint = new McpEndpoint({
      authenticate: (request) => this.#authenticate(request),
      converse: (channel, revision) => this.target.converse(channel, revision),
      challenge: (error, { headers }) => scopeChallenge(error, headers.authorization, this.target),
      inputSchemas: (tool) => this.target.inputSchemas(tool),
      limits,
      log,
      newSessionId: replica && (() => replica.newId()),
    });
    this.#endpoint = endpoint;
    this.#router = replica?.router(
      () => this.target,
      limits,
      (...request) => endpoint.handle(...request),
    );
  }

  /** Whether the request is for one of this route's own paths. */
  serves(request: IncomingMessage): boolean {
    const path = pathOf(request);
    return this.#paths.includes(path) || this.#nameAt(path) !== undefined;
  }

  handle(request: IncomingMessage, out: ServerResponse): void {
    try {
      checkSite(request, (host) => this.#hosts.has(host.toLowerCase()), FOR_PAGES);
      const path = pathOf(request);
      if (this.#paths.includes(path)) {
        void (this.#router ?? this.#endpoint).handle(request, out);
        return;
      }
      const name = path === METADATA ? METADATA : (this.#nameAt(path) ?? '');
      if (name === 'approvals' || name === 'secrets') {
        this.#forPerson(name, request).then(
          (body) => sendJson(out, 200, body),
          (error: unknown) => sendFailure(out, error, null),
        );
        return;
      }
      const { trust, document } = this.target;
      const found = name === METADATA ? resourceMetadata(this.target) : document(name);
      if (found && request.method === 'GET') sendJson(out, 200, found);
      else throw refusal(404, `There is nothing here. The gate is ${trust.urls[0]}.`);
    } catch (error) {
      sendFailure(out, error, null);
    }
  }

  /** Tells every session to ask for these lists again. */
  announce(lists: readonly string[]): void {
    for (const list of lists)
      this.#endpoint.broadcast(notification(`notifications/${list}/list_changed`));
  }

  close(): Promise<void> {
    return this.#endpoint.close();
  }

  async #forPerson(name: 'approvals' | 'secrets', request: IncomingMessage): Promise<JsonObject> {
    const { caller } = (await this.#authenticate(request)).context(Buffer.alloc(0));
    const { serveApprovals, serveSecrets } = await import('./people.js');
    return (name === 'secrets' ? serveSecrets : serveApprovals)(
      request,
      caller.principal,
      this.target.servers(),
    );
  }

  #nameAt(path: string): string | undefined {
    for (const own of this.#paths) {
      if (path === METADATA + own || path === own + METADATA) return METADATA;
      const name = path.startsWith(`${own}/`) ? path.slice(own.length + 1) : '';
      // A server may be called "mcp", and is then at /mcp/mcp.
      if (/^[a-z]+$/.test(name) && name !== 'mcp') return name;
    }
    return undefined;
  }

  async #authenticate({ method = '', headers }: IncomingMessage): Promise<Visitor<Arrival>> {
    const { trust } = this.target;
    const { authorization, dpop } = headers;
    const credentials = { method, authorization, proof: dpop?.toString() };
    try {
      const [traceparent, tracestate] = [headers['traceparent'], headers['tracestate']];
      const traced = { traceparent: traceparent?.toString(), tracestate: tracestate?.toString() };
      return await visitorWith(credentials, trust, traced);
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
    this.options.trafficLog.warn(`Can't check access tokens. ${message}`);
  }
}

/** With or without a last slash, and never by a redirect, which would lose the token. */
function pathOf({ url = '' }: IncomingMessage): string {
  const query = url.indexOf('?');
  const path = query < 0 ? url : url.slice(0, query);
  return path.endsWith('/') ? path.slice(0, -1) : path;
}

/** RFC 9728. */
function resourceMetadata({ trust: { urls, authority }, manifest }: RouteTarget): JsonObject {
  return {
    resource: urls[0],
    resource_name: manifest?.manifest.name,
    // The built-in authority has no endpoint that a client could be sent to.
    authorization_servers: /^https?:/.test(authority.issuer) ? [authority.issuer] : [],
    scopes_supported: authority.scopes,
    bearer_methods_supported: ['header'],
    dpop_signing_alg_values_supported: ['ES256'],
    jwks_uri: `${urls[0]}/keys`,
  };
}

/** The HTTP form of a failed authentication: RFC 6750 §3, RFC 9449 §7.1 and RFC 9728 §5.1. */
function challenge(error: AcleError, sent: Credentials, trust: Trust): HttpRefusal {
  if (error.exitStatus === 4) return new HttpRefusal(503, error);
  const missing = error.details['scope'];
  const scope = typeof missing === 'string' ? missing : trust.authority.scopes?.join(' ');
  const dpop = error.code !== 'token_invalid' || /^dpop /i.test(sent.authorization ?? '');
  let fault = error.code === 'token_invalid' ? 'invalid_token' : 'invalid_dpop_proof';
  if (missing !== undefined) fault = 'insufficient_scope';
  const parameters = [
    ...(sent.authorization === undefined ? [] : [`error="${fault}"`]),
    ...(scope ? [`scope="${scope}"`] : []),
    ...(dpop ? ['algs="ES256"'] : []),
    `resource_metadata="${metadataUrl(trust)}"`,
  ];
  const header = `${dpop ? 'DPoP' : 'Bearer'} ${parameters.join(', ')}`;
  return new HttpRefusal(missing === undefined ? 401 : 403, error, { 'www-authenticate': header });
}

/** MCP's step-up. Only the policy's own scopes are named, whatever a server put in its error. */
function scopeChallenge(
  error: JsonObject,
  authorization = '',
  { trust, wantsScope }: RouteTarget,
): string | undefined {
  const missing = stringsOf(denialIn(error)?.details['missingScopes']);
  if (missing.length === 0 || !/^https?:/.test(trust.authority.issuer)) return undefined;
  if (!missing.every((scope) => wantsScope(scope))) return undefined;
  const scope = [...new Set([...(trust.authority.scopes ?? []), ...missing])].join(' ');
  const scheme = /^dpop /i.test(authorization) ? 'DPoP' : 'Bearer';
  return `${scheme} error="insufficient_scope", scope="${scope}", resource_metadata="${metadataUrl(trust)}"`;
}

/** Under a path, the origin's own `/.well-known` may not lead to this gate, but its URL does. */
function metadataUrl({ urls: [url] }: Trust): string {
  const { origin, pathname } = new URL(url);
  return pathname === '/mcp' ? origin + METADATA + pathname : url + METADATA;
}
