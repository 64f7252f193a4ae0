import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Credentials, Trust } from '../../src/core/admission/context.js';
import { AcleError } from '../../src/core/errors/errors.js';
import type { GateConnection } from '../../src/core/host/connection.js';
import { type GateKeys, toJwks } from '../../src/core/identity/keys.js';
import { type Json, type JsonObject, stringsOf } from '../../src/core/json/json.js';
import { inputSchemasOf } from '../../src/core/manifest/pinned.js';
import type { McpEndpoint, Visitor } from '../../src/core/mcp/http/endpoint.js';
import { checkSite, HttpRefusal, refusal, sendFailure } from '../../src/core/mcp/http/incoming.js';
import { sendJson } from '../../src/core/mcp/http/reply.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { denialIn } from '../../src/core/mcp/message.js';
import { wantsScope } from '../../src/core/policy/scopes.js';
import type { Replica } from '../fleet/replica.js';
import type { Router } from '../fleet/router.js';
import { type Arrival, GateConversation, type GateParts, visitorWith } from './conversation.js';

export interface RouteOptions {
  readonly limits: Limits;
  readonly keys: GateKeys;
  /** What the gate does not enforce on its server, under the policy in force. */
  readonly caveats: () => string[];
  /** Only in a fleet. */
  readonly replica: Replica | undefined;
}

/** One server's HTTP routes: its MCP endpoint, and the documents that it publishes. */
export class Gate {
  #endpoint: McpEndpoint<Arrival> | undefined;
  #router: Router | undefined;
  #documents: ReturnType<typeof publishedDocuments>;
  #quietUntil = 0;
  readonly #hosts: ReadonlySet<string>;
  readonly #paths: ReadonlySet<string>;

  constructor(
    private readonly parts: GateParts,
    private readonly options: RouteOptions,
  ) {
    const { trust } = parts;
    const { keys, caveats } = options;
    const urls = trust.urls.map((url) => new URL(url));
    this.#documents = publishedDocuments(trust, keys, caveats());
    this.#hosts = new Set(urls.map(({ host }) => host));
    this.#paths = new Set(urls.map(({ pathname }) => pathname));
  }

  /** Loads the MCP endpoint, which a gate that only its own process calls doesn't need. */
  async openEndpoint(): Promise<void> {
    const { McpEndpoint } = await import('../../src/core/mcp/http/endpoint.js');
    const { parts } = this;
    const { trust, log } = parts;
    const { limits, replica } = this.options;
    const endpoint = new McpEndpoint({
      authenticate: (request) => this.#authenticate(request),
      converse: (channel, revision) => new GateConversation(parts, channel, revision),
      challenge: (error, { headers }) => scopeChallenge(error, headers.authorization, trust),
      inputSchemas: inputSchemasOf(trust.signed.manifest),
      limits,
      log,
      newSessionId: replica && (() => replica.newId()),
    });
    this.#endpoint = endpoint;
    this.#router = replica?.router(trust, limits, (...request) => endpoint.handle(...request));
  }

  /** Whether the request is for one of this gate's own paths. */
  serves(request: IncomingMessage): boolean {
    const path = pathOf(request);
    return this.#paths.has(path) || (path.includes('/mcp') && this.#documents.has(path));
  }

  handle(request: IncomingMessage, out: ServerResponse): void {
    try {
      checkSite(request, (host) => this.#hosts.has(host.toLowerCase()), FOR_PAGES);
      const path = pathOf(request);
      const document = request.method === 'GET' ? this.#documents.get(path) : undefined;
      const endpoint = this.#router ?? this.#endpoint;
      if (endpoint && this.#paths.has(path)) void endpoint.handle(request, out);
      else if (document) sendJson(out, 200, document);
      else throw refusal(404, `There is nothing here. The gate is ${this.parts.trust.urls[0]}.`);
    } catch (error) {
      sendFailure(out, error, null);
    }
  }

  /** The way in for a Host in this process. */
  async connect(): Promise<GateConnection> {
    const { InProcessConnection } = await import('./in-process.js');
    const { urls } = this.parts.trust;
    // The last URL is a local one. The first may be the public URL of another process's gate.
    const url = new URL(urls.at(-1) ?? urls[0]);
    return new InProcessConnection(url, this.parts, this.options.limits, (name) =>
      Promise.resolve(this.#documents.get(`${url.pathname}/${name}`) ?? null),
    );
  }

  policyChanged(): void {
    const { keys, caveats } = this.options;
    this.#documents = publishedDocuments(this.parts.trust, keys, caveats());
  }

  async close(): Promise<void> {
    await this.#endpoint?.close();
  }

  async #authenticate({ method = '', headers }: IncomingMessage): Promise<Visitor<Arrival>> {
    const { trust } = this.parts;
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
    this.parts.trafficLog.warn(`Can't check access tokens. ${message}`);
  }
}

/** With or without a last slash, and never by a redirect, which would lose the token. */
function pathOf({ url = '' }: IncomingMessage): string {
  const query = url.indexOf('?');
  const path = query < 0 ? url : url.slice(0, query);
  return path.endsWith('/') ? path.slice(0, -1) : path;
}

const FOR_PAGES = 'To let that page call the gate, name it with --allow-origin.';
const METADATA = '/.well-known/oauth-protected-resource';

/** What a gate tells anyone, by path: its RFC 9728 metadata, its keys and its signed manifest. */
function publishedDocuments(
  trust: Trust,
  keys: GateKeys,
  caveats: readonly string[],
): ReadonlyMap<string, Json> {
  const { urls, authority, signed } = trust;
  const metadata = {
    resource: urls[0],
    resource_name: signed.manifest.name,
    // The built-in authority has no endpoint that a client could be sent to.
    authorization_servers: /^https?:/.test(authority.issuer) ? [authority.issuer] : [],
    scopes_supported: authority.scopes,
    bearer_methods_supported: ['header'],
    dpop_signing_alg_values_supported: ['ES256'],
    jwks_uri: `${urls[0]}/keys`,
  };
  const manifest = {
    manifest: Buffer.from(signed.bytes).toString('base64'),
    bundle: signed.bundle,
    hosts: signed.hosts,
    caveats,
  };
  const paths = urls.map((url) => new URL(url).pathname);
  return new Map<string, Json>([
    [METADATA, metadata],
    ...paths.flatMap((path): [string, Json][] => [
      [METADATA + path, metadata],
      [path + METADATA, metadata],
      [`${path}/keys`, toJwks(keys)],
      [`${path}/manifest`, manifest],
    ]),
  ]);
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
function scopeChallenge(error: JsonObject, authorization = '', trust: Trust): string | undefined {
  const missing = stringsOf(denialIn(error)?.details['missingScopes']);
  if (missing.length === 0 || !/^https?:/.test(trust.authority.issuer)) return undefined;
  if (!missing.every((scope) => wantsScope(trust.policy(), scope))) return undefined;
  const scope = [...new Set([...(trust.authority.scopes ?? []), ...missing])].join(' ');
  const scheme = /^dpop /i.test(authorization) ? 'DPoP' : 'Bearer';
  return `${scheme} error="insufficient_scope", scope="${scope}", resource_metadata="${metadataUrl(trust)}"`;
}

/** Under a path, the origin's own `/.well-known` may not lead to this gate, but its URL does. */
function metadataUrl({ urls: [url] }: Trust): string {
  const { origin, pathname } = new URL(url);
  return pathname === '/mcp' ? origin + METADATA + pathname : url + METADATA;
}
