import * as oauth from 'oauth4webapi';

import { isObject } from '../../json/json.js';
import { endpointOf, stringsOf } from './discovery.js';
import { DEVICE_GRANT } from './flows.js';
import type { Client } from './login-file.js';
import { providerFailure, REQUEST_OPTIONS } from './request.js';

const REGISTER = 'Register a client at the provider, and name it with --client-id.';

/** A client that the user registered. The form body is preferred: servers decode Basic unalike. */
export function knownClient(
  provider: oauth.AuthorizationServer,
  id: string,
  secret: string | undefined,
): Client {
  if (secret === undefined) return { id, authentication: 'none' };
  const post = stringsOf(provider.token_endpoint_auth_methods_supported).includes(
    'client_secret_post',
  );
  return { id, secret, authentication: post ? 'client_secret_post' : 'client_secret_basic' };
}

/** RFC 7591: a public client for the browser flow or, with no redirect, for the device flow. */
export async function registerClient(
  provider: oauth.AuthorizationServer,
  scopes: readonly string[],
  redirect: string | undefined,
): Promise<Client> {
  endpointOf(provider, 'registration_endpoint', REGISTER);
  const refreshes = stringsOf(provider.grant_types_supported ?? ['refresh_token']).filter(
    (grant) => grant === 'refresh_token',
  );
  const metadata = {
    client_name: 'acle',
    application_type: 'native',
    token_endpoint_auth_method: 'none',
    grant_types: [redirect ? 'authorization_code' : DEVICE_GRANT, ...refreshes],
    response_types: redirect ? ['code'] : [],
    redirect_uris: redirect ? [redirect] : [],
    ...(scopes.length > 0 && { scope: scopes.join(' ') }),
  };
  try {
    const response = await oauth.dynamicClientRegistrationRequest(
      provider,
      metadata,
      REQUEST_OPTIONS,
    );
    return await registered(response);
  } catch (error) {
    throw providerFailure(error, 'a new client', REGISTER);
  }
}

/** Many MCP servers answer 200 for 201, or give a secret with no expiry, which the library refuses. */
async function registered(response: Response): Promise<Client> {
  if (!response.ok) await oauth.processDynamicClientRegistrationResponse(response);
  const body: unknown = await response.json().catch(() => undefined);
  const answer = isObject(body) ? body : {};
  const { client_id: id, client_secret: secret, token_endpoint_auth_method: method } = answer;
  if (typeof id !== 'string' || id === '') throw new Error('it has no client_id');
  if (typeof secret !== 'string' || secret === '' || method === 'none') {
    return { id, authentication: 'none' };
  }
  return {
    id,
    secret,
    authentication: method === 'client_secret_post' ? method : 'client_secret_basic',
  };
}
