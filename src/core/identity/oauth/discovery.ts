import * as oauth from 'oauth4webapi';

import { AcleError } from '../../errors/errors.js';
import { referredUrl } from '../../http/secure-url.js';
import { isObject, type JsonObject } from '../../json/json.js';
import { quote } from '../../text/text.js';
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

/** An authorization server's metadata, from RFC 8414's place or OpenID Connect's, in MCP's order. */
export async function discoverProvider(issuer: URL): Promise<oauth.AuthorizationServer> {
  const { origin } = issuer;
  const path = issuer.pathname.replace(/\/$/, '');
  const places = new Set([
    `${origin}/.well-known/oauth-authorization-server${path}`,
    `${origin}/.well-known/openid-configuration${path}`,
    `${origin}${path}/.well-known/openid-configuration`,
  ]);
  let fault = 'publishes no OAuth or OpenID Connect metadata';
  for (const place of places) {
    const document = await fetchDocument(place);
    const named = document?.['issuer'];
    if (typeof named !== 'string') continue;
    try {
      return await oauth.processDiscoveryResponse(issuer, Response.json(document));
    } catch {
      // RFC 8414 section 3.3. Some hosts answer every path with their default issuer, so go on.
      fault = `publishes metadata for another issuer, ${quote(named)}`;
    }
  }
  throw new AcleError('unreachable', `${issuer.href} ${fault}. Check the gate's --oauth-issuer.`);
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

/** The strings in a list from a peer's metadata. */
export function stringsOf(value: unknown): string[] {
  return Array.isArray(value) ? value.filter((item) => typeof item === 'string') : [];
}
