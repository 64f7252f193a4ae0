import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';

import type { AuthorizationServer } from 'oauth4webapi';

import { AcleError } from '../../errors/errors.js';
import type { Log } from '../../errors/log.js';
import { referredUrl, secureUrl, serverName } from '../../http/secure-url.js';
import { stringsOf } from '../../json/json.js';
import type { Home } from '../../storage/home.js';
import { withLock } from '../../storage/lock.js';
import { quote } from '../../text/text.js';
import { checkMetadataUrl, chooseClient, type ClientChoice } from './clients.js';
import {
  discoverProvider,
  discoverResource,
  endpointOf,
  type ProtectedResource,
} from './discovery.js';
import { browserFlow, deviceFlow, type OpenPage } from './flows.js';
import {
  type Flow,
  type Login,
  loginPath,
  readLogin,
  type RedirectHost,
  refuseNewerLogin,
  writeLogin,
} from './login-file.js';
import { RedirectListener } from './redirect.js';
import { providerFailure } from './request.js';
import { TokenEndpoint } from './token-endpoint.js';

export interface LoginRequest extends ClientChoice {
  readonly server: URL;
  /** The default is the browser. */
  readonly flow?: Flow;
  /** The provider that the user expects. Without it, the server's first is taken. */
  readonly issuer?: string;
  readonly scopes?: readonly string[];
  /** Scopes on top of the stored login's. That login also gives whatever is left out here. */
  readonly addedScopes?: readonly string[];
  /** Auth0's name for the resource. */
  readonly audience?: string;
  readonly dpop?: boolean;
  readonly redirectHost?: RedirectHost;
  readonly redirectPort?: number;
  readonly visit: OpenPage;
}

type NewLogin = Omit<Login, 'format'>;

/** Gets tokens for a server and stores them. A login that fails leaves an earlier one as it was. */
export async function logIn(home: Home, given: LoginRequest): Promise<NewLogin> {
  const path = loginPath(home, given.server);
  await refuseNewerLogin(path);
  const request = given.addedScopes ? stepUp(given, await readLogin(path)) : given;
  checkRequest(request);
  const resource = await discoverResource(request.server);
  const provider = await discoverProvider(chooseIssuer(resource, request), resource);
  const endpoints = keptEndpoints(provider);
  const { tokens, client, scopes, dpop } = await authorize(home, request, resource, provider);
  if (dpop && tokens.scheme !== 'DPoP') {
    const advice = 'Turn on DPoP at the provider, or leave out --dpop.';
    throw new AcleError('token_invalid', `The provider did not bind the token to a key. ${advice}`);
  }
  const server = serverName(request.server);
  const terms = { resource: resource.resource, provider: endpoints, client, scopes, dpop };
  const { flow = 'browser', audience, issuer, clientId, clientMetadata } = request;
  const { redirectHost, redirectPort } = request;
  const chosen = { issuer, clientId, clientMetadata, redirectHost, redirectPort };
  const login = { server, flow, ...terms, audience, chosen, tokens };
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

/** MCP's step-up: the old scopes and the new, asked for in the way that the old ones were. */
function stepUp(request: LoginRequest, old: Login | undefined): LoginRequest {
  if (old === undefined) return request;
  const { flow, scopes, dpop, audience, client, provider, chosen } = old;
  const { clientId, issuer, ...others } = chosen ?? {};
  // A client is known to one provider, and its secret must go to no other.
  const isOwn = clientId !== undefined || flow === 'client-credentials';
  const isKept =
    isOwn &&
    (request.issuer ?? provider.issuer) === provider.issuer &&
    (request.clientId ?? client.id) === client.id;
  const kept = { clientId: client.id, clientSecret: client.secret, clientKey: client.key };
  const typed = Object.entries(request).filter(([, value]) => value !== undefined);
  return {
    flow,
    scopes,
    dpop,
    audience,
    issuer,
    ...others,
    ...(isKept && { ...kept, issuer: provider.issuer }),
    ...Object.fromEntries(typed),
    server: request.server,
    visit: request.visit,
  };
}

function checkRequest({ flow, clientSecret, clientKey, clientMetadata }: LoginRequest): void {
  if (clientMetadata !== undefined) checkMetadataUrl(clientMetadata);
  if (flow !== 'client-credentials' || (clientSecret ?? clientKey) !== undefined) return;
  const needs = '--client-id, and a secret in --client-secret-file or ACLE_CLIENT_SECRET';
  throw new AcleError('usage', `--flow client-credentials needs ${needs}, or --client-key-file.`);
}

function chooseIssuer({ issuers }: ProtectedResource, request: LoginRequest): URL {
  const { server, issuer, clientSecret, clientKey } = request;
  if (issuer !== undefined) return secureUrl(issuer, '--oauth-issuer');
  const named = issuers.find((candidate) => /^https?:/i.test(candidate));
  if (named === undefined) {
    const cause = `${serverName(server)} names no OAuth provider.`;
    const advice = 'For a gate without --oauth-issuer, "acle token" prints a token.';
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  // Otherwise a server could name a provider of its own, and be sent the secret.
  if ((clientSecret ?? clientKey) !== undefined) {
    const cause = 'A client secret or signed JWT goes only to a provider that you name.';
    const advice = `The server names ${quote(named)}; if that is right, pass it as --oauth-issuer.`;
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  return referredUrl(named, 'provider', server);
}

function keptEndpoints(provider: AuthorizationServer): Login['provider'] {
  const checked = (name: 'token_endpoint' | 'revocation_endpoint'): string =>
    endpointOf(provider, name, 'Name the right provider with --oauth-issuer.').href;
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
  const {
    flow = 'browser',
    addedScopes = [],
    audience,
    redirectHost,
    redirectPort,
    visit,
  } = request;
  const first = request.scopes ?? defaultScopes(wanted, provider, flow);
  const scopes = [...new Set([...first, ...addedScopes])];
  const dpop = needsDpop || request.dpop === true;
  const listener =
    flow === 'browser' ? await RedirectListener.open(redirectPort, redirectHost) : undefined;
  try {
    const client = await chooseClient(provider, request, scopes, listener?.uri);
    const terms = { resource, audience, provider, client, scopes, dpop };
    const endpoint = await TokenEndpoint.open(home, terms, Date.now);
    if (listener) return { ...terms, tokens: await browserFlow(endpoint, listener, visit) };
    if (flow === 'device') return { ...terms, tokens: await deviceFlow(endpoint, visit) };
    return { ...terms, tokens: await endpoint.clientCredentials() };
  } catch (error) {
    throw providerFailure(error, 'a token', "Check the client's settings there, and log in again.");
  } finally {
    await listener?.close();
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
