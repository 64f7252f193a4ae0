import * as oauth from 'oauth4webapi';

import { AcleError } from '../../errors/errors.js';
import { busyReason, retryAfter } from '../../http/failure.js';
import { referredUrl, serverName } from '../../http/secure-url.js';
import { isObject, type JsonObject, stringsOf } from '../../json/json.js';
import { quote } from '../../text/text.js';
import { challengeParameters } from './challenge.js';
import { exchange } from './request.js';

type Endpoint =
  | 'authorization_endpoint'
  | 'device_authorization_endpoint'
  | 'jwks_uri'
  | 'registration_endpoint'
  | 'revocation_endpoint'
  | 'token_endpoint';

/** The JSON object at a URL, or nothing if something else is there. */
export async function fetchDocument(url: string): Promise<JsonObject | undefined> {
  const response = await exchange(url, { headers: { accept: 'application/json, */*;q=0.5' } });
  const document: unknown = await response.json().catch(() => undefined);
  return response.status === 200 && isObject(document) ? document : undefined;
}

/**
 * An authorization server's metadata, from RFC 8414's place or OpenID Connect's, in MCP's order.
 * `resource` is what the server that is being logged in to says.
 */
export async function discoverProvider(
  issuer: URL,
  resource?: Pick<ProtectedResource, 'issuers' | 'isOwnProvider'>,
): Promise<oauth.AuthorizationServer> {
  // Some publish it only under a tenant's path. The issuer's own origin may vouch for that.
  const nearby = (resource?.issuers ?? []).filter((it) => it.startsWith(`${issuer.origin}/`));
  let other: string | undefined;
  for (const place of new Set([issuer.href, ...nearby.slice(0, 3)].flatMap(metadataPlaces))) {
    const document = await fetchDocument(place);
    const named = document?.['issuer'];
    if (typeof named !== 'string') continue;
    try {
      return await oauth.processDiscoveryResponse(issuer, Response.json(document));
    } catch {
      // RFC 8414 section 3.3. Some hosts answer every path with their default issuer, so go on.
      other = named;
    }
  }
  if (other !== undefined) {
    const cause = `${issuer.href} publishes metadata for another issuer, ${quote(other)}.`;
    const advice = other.includes('{')
      ? "Give your own tenant's issuer"
      : 'If you trust that one, give it';
    throw new AcleError('unreachable', `${cause} ${advice} as --oauth-issuer.`);
  }
  const { origin } = issuer;
  if (resource?.isOwnProvider && resource.issuers.includes(origin) && issuer.pathname === '/') {
    return {
      issuer: origin,
      authorization_endpoint: `${origin}/authorize`,
      token_endpoint: `${origin}/token`,
      registration_endpoint: `${origin}/register`,
    };
  }
  const cause = `${issuer.href} publishes no OAuth or OpenID Connect metadata.`;
  throw new AcleError('unreachable', `${cause} Name the right provider with --oauth-issuer.`);
}

function metadataPlaces(issuer: string): string[] {
  const { origin, pathname } = new URL(issuer);
  const path = pathname.replace(/\/$/, '');
  return [
    `${origin}/.well-known/oauth-authorization-server${path}`,
    `${origin}/.well-known/openid-configuration${path}`,
    `${origin}${path}/.well-known/openid-configuration`,
  ];
}

/** One of a provider's endpoints, if it is safe to use. */
export function endpointOf(
  provider: oauth.AuthorizationServer,
  name: Endpoint,
  nextStep: string,
): URL {
  const text = provider[name];
  if (typeof text === 'string') return referredUrl(text, name, new URL(provider.issuer));
  throw new AcleError('protocol_mismatch', `${quote(provider.issuer)} has no ${name}. ${nextStep}`);
}

/** What an MCP server says about logging in to it. */
export interface ProtectedResource {
  /** The RFC 8707 resource indicator, spelled as the server spells it. */
  readonly resource: string;
  readonly issuers: readonly string[];
  readonly scopes: readonly string[];
  readonly needsDpop: boolean;
  /** As in MCP 2025-03-26, where a provider that publishes nothing has default endpoints. */
  readonly isOwnProvider?: boolean;
}

/** Reads the server's 401 challenge and then its RFC 9728 metadata. */
export async function discoverResource(server: URL): Promise<ProtectedResource> {
  const challenge = await challengeOf(server);
  const metadata = await metadataOf(server, challenge?.get('resource_metadata'));
  const asked = challenge?.get('scope')?.split(' ').filter(Boolean);
  if (metadata) {
    return {
      resource: checkedResource(metadata['resource'], server),
      issuers: stringsOf(metadata['authorization_servers']),
      scopes: asked ?? stringsOf(metadata['scopes_supported']),
      needsDpop: metadata['dpop_bound_access_tokens_required'] === true,
    };
  }
  if (!challenge) {
    const cause = `${serverName(server)} asks for no login and publishes no OAuth metadata.`;
    throw new AcleError('usage', `${cause} Check the URL, which usually ends in /mcp.`);
  }
  // MCP revision 2025-03-26 had no such metadata: the server's origin was its own provider.
  const resource = serverName(server);
  return {
    resource,
    issuers: [server.origin],
    scopes: asked ?? [],
    needsDpop: false,
    isOwnProvider: true,
  };
}

/** The parameters of the challenge to a request with no token. HTTP+SSE servers take only GET. */
async function challengeOf(server: URL): Promise<Map<string, string> | undefined> {
  const headers = {
    accept: 'application/json, text/event-stream',
    'content-type': 'application/json',
  };
  const ping = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'ping' });
  for (const request of [{ method: 'POST', body: ping }, { method: 'GET' }]) {
    const response = await exchange(server.href, {
      ...request,
      headers,
      bodyLimit: () => 'unread',
    });
    if (response.status === 401)
      return challengeParameters(response.headers.get('www-authenticate'));
    if ([429, 502, 503, 504].includes(response.status)) {
      const head = { status: response.status, headers: Object.fromEntries(response.headers) };
      const busy =
        head.status === 429 || retryAfter(head) !== undefined ? busyReason(head) : undefined;
      const why = busy ?? `answered HTTP ${head.status}. If it is still starting, try again.`;
      throw new AcleError('unreachable', `${serverName(server)} ${why}`);
    }
  }
  return undefined;
}

async function metadataOf(server: URL, named?: string): Promise<JsonObject | undefined> {
  const root = `${server.origin}/.well-known/oauth-protected-resource`;
  const places = new Set([
    ...(named === undefined ? [] : [referredUrl(named, 'metadata URL', server).href]),
    root + server.pathname.replace(/\/+$/, ''),
    root,
  ]);
  for (const place of places) {
    const document = await fetchDocument(place);
    if (document?.['resource'] !== undefined) return document;
  }
  return undefined;
}

/** A server that could name another's resource would be handed a token that is good there. */
function checkedResource(resource: unknown, server: URL): string {
  if (typeof resource === 'string' && URL.canParse(resource)) {
    if (`${serverName(server)}/`.startsWith(`${serverName(new URL(resource))}/`)) return resource;
  }
  const other = typeof resource === 'string' ? quote(resource) : 'no URL';
  const cause = `${serverName(server)} asks for tokens that are meant for ${other}.`;
  const advice = "If that is the same server, log in there, or correct the gate's --public-url.";
  throw new AcleError('protocol_mismatch', `${cause} ${advice}`);
}
