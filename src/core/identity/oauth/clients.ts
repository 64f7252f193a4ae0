import * as oauth from 'oauth4webapi';

import { AcleError, orUndefined } from '../../errors/errors.js';
import { isObject, stringsOf } from '../../json/json.js';
import { quote } from '../../text/text.js';
import { endpointOf } from './discovery.js';
import { DEVICE_GRANT } from './flows.js';
import type { Client } from './login-file.js';
import { providerFailure, REQUEST_OPTIONS } from './request.js';

/** What the user says of the OAuth client. */
export interface ClientChoice {
  readonly clientId?: string;
  readonly clientSecret?: string;
  readonly clientKey?: Client['key'];
  /** The URL of a client ID metadata document. */
  readonly clientMetadata?: string;
}

const REGISTER = 'Register a client at the provider, and name it with --client-id.';

/** In MCP's order: the user's own client, a metadata document, and then a new registration. */
export async function chooseClient(
  provider: oauth.AuthorizationServer,
  { clientId: id, clientSecret: secret, clientKey: key, clientMetadata }: ClientChoice,
  scopes: readonly string[],
  redirect: string | undefined,
): Promise<Client> {
  if (id && key) return { id, authentication: 'none', key };
  if (id) return knownClient(provider, id, secret);
  const takesDocuments = provider['client_id_metadata_document_supported'] === true;
  if (takesDocuments && clientMetadata) return { id: clientMetadata, authentication: 'none' };
  const orDocument = " Or give a client ID metadata document's URL with --client-metadata.";
  endpointOf(provider, 'registration_endpoint', REGISTER + (takesDocuments ? orDocument : ''));
  return registerClient(provider, scopes, redirect);
}

/** The URL is the client's id, so it is kept as it was typed. */
export function checkMetadataUrl(text: string): void {
  const url = orUndefined(() => new URL(text));
  const isBare = url?.username === '' && url.password === '' && !text.includes('#');
  if (isBare && url.protocol === 'https:' && url.pathname !== '/') return;
  const advice = 'Write it like https://example.com/acle.json.';
  throw new AcleError(
    'usage',
    `--client-metadata ${quote(text.replace(/\/\/.*@/, '//'))} must be an https URL with a path, and no login or fragment. ${advice}`,
  );
}

/** A client that the user registered. The form body is preferred: servers decode Basic unalike. */
function knownClient(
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
async function registerClient(
  provider: oauth.AuthorizationServer,
  scopes: readonly string[],
  redirect: string | undefined,
): Promise<Client> {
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
