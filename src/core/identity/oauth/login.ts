import * as oauth from 'oauth4webapi';
import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';

import type { AuthorizationServer } from 'oauth4webapi';

import { AcleError } from '../../errors/errors.js';
import type { Log } from '../../errors/log.js';
import { referredUrl, secureUrl, serverName } from '../../http/secure-url.js';
import { isObject, stringsOf } from '../../json/json.js';
import type { Home } from '../../storage/home.js';
import { withLock } from '../../storage/lock.js';
import { quote } from '../../text/text.js';
import {
  discoverProvider,
  discoverResource,
  endpointOf,
  type ProtectedResource,
} from './discovery.js';
import {
  browserFlow,
  DEVICE_GRANT,
  deviceFlow,
  listenForRedirect,
  type OpenPage,
} from './flows.js';
import {
  type Client,
  type Flow,
  type Login,
  loginPath,
  readLogin,
  refuseNewerLogin,
  writeLogin,
} from './login-file.js';
import { providerFailure, REQUEST_OPTIONS } from './request.js';
import { TokenEndpoint } from './token-endpoint.js';

export interface LoginRequest {
  readonly server: URL;
  readonly flow: Flow;
  /** The provider that the user expects. Without it, the server's first is taken. */
  readonly issuer?: string;
  readonly clientId?: string;
  readonly clientSecret?: string;
  readonly scopes?: readonly string[];
  readonly dpop?: boolean;
  readonly redirectPort?: number;
  readonly visit: OpenPage;
}

type NewLogin = Omit<Login, 'format'>;

/** Gets tokens for a server and stores them. A login that fails leaves an earlier one as it was. */
export async function logIn(home: Home, request: LoginRequest): Promise<NewLogin> {
  const path = loginPath(home, request.server);
  await refuseNewerLogin(path);
  const resource = await discoverResource(request.server);
  const provider = await discoverProvider(chooseIssuer(resource, request));
  const endpoints = keptEndpoints(provider);
  const { tokens, client, scopes, dpop } = await authorize(home, request, resource, provider);
  if (dpop && tokens.scheme !== 'DPoP') {
    const advice = 'Turn on DPoP at the provider, or leave out --dpop.';
    throw new AcleError('token_invalid', `The provider did not bind the token to a key. ${advice}`);
  }
  const server = serverName(request.server);
  const terms = { resource: resource.resource, provider: endpoints, client, scopes, dpop };
  const login = { server, flow: request.flow, ...terms, tokens };
  await home.folder('logins');
  await withLock(path, () => writeLogin(path, login));
  return login;
}

/** Forgets a login, and asks the provider to revoke it. Gives nothing if there was none. */
export async function logOut(
  home: Home,
  server: URL,
  log: Log,
): Promise<{ revoked: boolean } | undefined> {
  const path = loginPath(home, server);
  if (!existsSync(path)) return undefined;
  const login = await withLock(path, async () => {
    await refuseNewerLogin(path);
    const found = await readLogin(path).catch(() => undefined);
    await rm(path, { force: true });
    return found;
  });
  if (!login?.provider.revocation_endpoint) return { revoked: false };
  try {
    const endpoint = await TokenEndpoint.open(home, login, Date.now);
    await endpoint.revoke(login.tokens.refresh ?? login.tokens.access);
    return { revoked: true };
  } catch (error) {
    log.warn(providerFailure(error, 'a revocation', 'End the session at the provider.').message);
    return { revoked: false };
  }
}

function chooseIssuer({ issuers }: ProtectedResource, request: LoginRequest): URL {
  const { server, issuer, clientSecret } = request;
  if (issuer !== undefined) return secureUrl(issuer, '--oauth-issuer');
  const named = issuers.find((candidate) => /^https?:/i.test(candidate));
  if (named === undefined) {
    const cause = `${serverName(server)} names no OAuth provider.`;
    const advice = 'For a gate without --oauth-issuer, "acle token" prints a token.';
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  // Otherwise a server could name a provider of its own, and be sent the secret.
  if (clientSecret !== undefined) {
    const cause = 'A client secret goes only to a provider that you name.';
    const advice = `The server names ${quote(named)}; if that is right, pass it as --oauth-issuer.`;
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  return referredUrl(named, 'provider', server);
}

function keptEndpoints(provider: AuthorizationServer): Login['provider'] {
  const checked = (name: 'token_endpoint' | 'revocation_endpoint'): string =>
    endpointOf(provider, name, "Check the gate's --oauth-issuer.").href;
  return {
    issuer: provider.issuer,
    token_endpoint: checked('token_endpoint'),
    ...(provider.revocation_endpoint && { revocation_endpoint: checked('revocation_endpoint') }),
  };
}

async function authorize(
  home: Home,
  request: LoginRequest,
  { resource, scopes: wanted, needsDpop }: ProtectedResource,
  provider: AuthorizationServer,
): Promise<Pick<Login, 'client' | 'scopes' | 'dpop' | 'tokens'>> {
  const { flow, clientId, visit } = request;
  const scopes = [...(request.scopes ?? defaultScopes(wanted, provider, flow))];
  const dpop = needsDpop || request.dpop === true;
  const listener =
    flow === 'browser' ? await listenForRedirect(request.redirectPort ?? 0) : undefined;
  try {
    const client = clientId
      ? knownClient(provider, clientId, request.clientSecret)
      : await registerClient(provider, scopes, listener?.uri);
    const terms = { resource, provider, client, scopes, dpop };
    const endpoint = await TokenEndpoint.open(home, terms, Date.now);
    if (listener) return { ...terms, tokens: await browserFlow(endpoint, listener, visit) };
    if (flow === 'device') return { ...terms, tokens: await deviceFlow(endpoint, visit) };
    return { ...terms, tokens: await endpoint.clientCredentials() };
  } catch (error) {
    throw providerFailure(error, 'a token', "Check the client's settings there, and log in again.");
  } finally {
    listener?.close();
  }
}

/** Many providers give a refresh token only for `offline_access`, which no server asks for. */
function defaultScopes(
  wanted: readonly string[],
  provider: AuthorizationServer,
  flow: Flow,
): Iterable<string> {
  const offline = stringsOf(provider.scopes_supported).includes('offline_access');
  return offline && flow !== 'client-credentials' ? new Set([...wanted, 'offline_access']) : wanted;
}

const REGISTER = 'Register a client at the provider, and name it with --client-id.';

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
