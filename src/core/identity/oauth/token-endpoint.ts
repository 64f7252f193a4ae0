import { webcrypto } from 'node:crypto';

import * as oauth from 'oauth4webapi';

import type { Clock } from '../../platform/clock.js';
import type { Home } from '../../storage/home.js';
import { homeKey } from '../keys.js';
import { authenticator } from './client-auth.js';
import type { Login, Tokens } from './login-file.js';
import { oauthError, REQUEST_OPTIONS } from './request.js';

/** Who asks which provider for what. */
export interface TokenRequest extends Pick<
  Login,
  'resource' | 'audience' | 'client' | 'scopes' | 'dpop'
> {
  readonly provider: oauth.AuthorizationServer;
}

/** One client's requests for tokens. Each names the resource (RFC 8707). */
export class TokenEndpoint {
  #caller: readonly [oauth.AuthorizationServer, oauth.Client, oauth.ClientAuth];
  readonly #options: oauth.TokenEndpointRequestOptions;

  private constructor(
    readonly terms: TokenRequest,
    private readonly clock: Clock,
    DPoP: oauth.DPoPHandle | undefined,
  ) {
    const { provider, client } = terms;
    this.#caller = [provider, { client_id: client.id }, authenticator(client, provider.issuer)];
    this.#options = { ...REQUEST_OPTIONS, DPoP };
  }

  static async open(home: Home, terms: TokenRequest, clock: Clock): Promise<TokenEndpoint> {
    return new TokenEndpoint(terms, clock, terms.dpop ? await prover(home) : undefined);
  }

  /** The parameters that start a flow. */
  get request(): Record<string, string> {
    const { resource, audience, scopes } = this.terms;
    return {
      resource,
      ...(audience && { audience }),
      ...(scopes.length > 0 && { scope: scopes.join(' ') }),
    };
  }

  async authorizeDevice(extra: Record<string, string>): Promise<oauth.DeviceAuthorizationResponse> {
    const [provider, client] = this.#caller;
    const asked = { ...this.request, ...extra };
    const sent = oauth.deviceAuthorizationRequest(...this.#caller, asked, REQUEST_OPTIONS);
    return oauth.processDeviceAuthorizationResponse(provider, client, await sent);
  }

  async clientCredentials(): Promise<Tokens> {
    return this.grant('client_credentials', this.request);
  }

  async refresh(token: string): Promise<Tokens> {
    const tokens = await this.grant('refresh_token', { refresh_token: token });
    return { ...tokens, refresh: tokens.refresh ?? token };
  }

  async grant(type: string, parameters: Record<string, string>): Promise<Tokens> {
    const all = { ...parameters, resource: this.terms.resource };
    const obtainedAt = this.clock();
    const ask = (): Promise<oauth.TokenEndpointResponse> =>
      this.#ask(type, all).catch((error: unknown) => {
        // RFC 9449 section 8. The handle has kept the nonce.
        if (oauth.isDPoPNonceError(error)) return this.#ask(type, all);
        throw error;
      });
    const answer = await ask().catch((error: unknown) => {
      if (oauthError(error)?.name === 'invalid_client' && this.#addressEndpoint()) return ask();
      throw error;
    });
    return {
      access: answer.access_token,
      scheme: answer.token_type === 'dpop' ? 'DPoP' : 'Bearer',
      refresh: answer.refresh_token,
      obtainedAt,
      expiresAt: answer.expires_in ? obtainedAt + answer.expires_in * 1000 : undefined,
    };
  }

  async revoke(token: string): Promise<void> {
    const response = await oauth.revocationRequest(...this.#caller, token, REQUEST_OPTIONS);
    await oauth.processRevocationResponse(response);
  }

  /**
   * RFC 7523 also lets a provider demand its token endpoint as a signed JWT's audience. Only one at
   * the issuer's own origin is named, or a provider could have a JWT made out to another's.
   */
  #addressEndpoint(): boolean {
    const { provider, client } = this.terms;
    const { issuer, token_endpoint: endpoint = issuer } = provider;
    if (!client.key || new URL(endpoint).origin !== new URL(issuer).origin) return false;
    this.#caller = [provider, { client_id: client.id }, authenticator(client, endpoint)];
    return true;
  }

  async #ask(type: string, form: Record<string, string>): Promise<oauth.TokenEndpointResponse> {
    const [provider, client] = this.#caller;
    const sent = oauth.genericTokenEndpointRequest(...this.#caller, type, form, this.#options);
    return oauth.processGenericTokenEndpointResponse(provider, client, await tidy(await sent));
  }
}

/**
 * acle uses no ID token, so one that fails a check must not cost a refresh token that has already
 * rotated. Members that are null are dropped too: some servers send those for absent ones.
 */
async function tidy(response: Response): Promise<Response> {
  if (response.status !== 200) return response;
  const body: unknown = await response
    .clone()
    .json()
    .catch(() => undefined);
  if (typeof body !== 'object' || body === null) return response;
  const kept = Object.entries(body).filter(([key, value]) => key !== 'id_token' && value !== null);
  return Response.json(Object.fromEntries(kept));
}

/** Tokens are bound to the Host's key, which also signs its proofs to a gate. */
async function prover(home: Home): Promise<oauth.DPoPHandle> {
  const { jwk, privateKey } = await homeKey(home, 'host');
  const { subtle } = webcrypto;
  const algorithm = { name: 'ECDSA', namedCurve: 'P-256' };
  const pkcs8 = privateKey.export({ type: 'pkcs8', format: 'der' });
  const pair = {
    privateKey: await subtle.importKey('pkcs8', pkcs8, algorithm, false, ['sign']),
    publicKey: await subtle.importKey('jwk', jwk, algorithm, true, ['verify']),
  };
  return oauth.DPoP({}, pair);
}
