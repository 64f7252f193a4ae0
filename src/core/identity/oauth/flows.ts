import { setTimeout as sleep } from 'node:timers/promises';

import * as oauth from 'oauth4webapi';

import { AcleError } from '../../errors/errors.js';
import { referredUrl } from '../../http/secure-url.js';
import { stringsOf } from '../../json/json.js';
import { endpointOf } from './discovery.js';
import type { Tokens } from './login-file.js';
import type { RedirectListener } from './redirect.js';
import { oauthError } from './request.js';
import type { TokenEndpoint } from './token-endpoint.js';

export const DEVICE_GRANT = 'urn:ietf:params:oauth:grant-type:device_code';

const WAIT_MS = 10 * 60_000;
const CONSENT_WAIT_MS = 60_000;

/** Sends the user to a page, where they may have to type or confirm a code. */
export type OpenPage = (page: URL, code?: string) => void;

/** The authorization code flow with PKCE (RFC 7636). */
export async function browserFlow(
  endpoint: TokenEndpoint,
  listener: RedirectListener,
  visit: OpenPage,
): Promise<Tokens> {
  const { provider, client, scopes } = endpoint.terms;
  const page = endpointOf(provider, 'authorization_endpoint', 'Choose another --flow.');
  // Entra supports PKCE and lists no methods, so only a list without S256 is a refusal.
  if (!stringsOf(provider.code_challenge_methods_supported ?? ['S256']).includes('S256')) {
    throw new AcleError('protocol_mismatch', 'The provider lacks PKCE. Choose another --flow.');
  }
  const round = async (
    open: OpenPage,
    extra: Record<string, string>,
    waitMs: number,
  ): Promise<Tokens> => {
    const [verifier, state] = [oauth.generateRandomCodeVerifier(), oauth.generateRandomState()];
    const query = {
      ...endpoint.request,
      response_type: 'code',
      client_id: client.id,
      redirect_uri: listener.uri,
      state,
      ...(await challengeFor(verifier)),
      ...extra,
    };
    for (const [name, value] of Object.entries(query)) page.searchParams.set(name, value);
    const answered = listener.answer(state, waitMs);
    open(page);
    const answer = await answered;
    oauth.validateAuthResponse(provider, { client_id: client.id }, answer, state);
    return endpoint.grant('authorization_code', {
      code: answer.get('code') ?? '',
      redirect_uri: listener.uri,
      code_verifier: verifier,
    });
  };
  const tokens = await round(visit, {}, WAIT_MS);
  if (tokens.refresh !== undefined || !scopes.includes('offline_access')) return tokens;
  // Some providers give a refresh token only on `prompt=consent` (OpenID Connect Core section 11).
  // Others refuse that where users may not consent, so it is never the first thing tried.
  const again = round((next) => listener.sendOn(next), { prompt: 'consent' }, CONSENT_WAIT_MS);
  return again.catch(() => tokens);
}

/** RFC 8628. */
export async function deviceFlow(endpoint: TokenEndpoint, visit: OpenPage): Promise<Tokens> {
  const { provider } = endpoint.terms;
  endpointOf(provider, 'device_authorization_endpoint', 'Choose another --flow.');
  // Keycloak demands PKCE here too if the client does. Others ignore it (RFC 8628 §3.1).
  const verifier = oauth.generateRandomCodeVerifier();
  const device = await endpoint.authorizeDevice(await challengeFor(verifier));
  const proof = { device_code: device.device_code, code_verifier: verifier };
  const page = device.verification_uri_complete ?? device.verification_uri;
  visit(referredUrl(page, 'verification page', new URL(provider.issuer)), device.user_code);

  const deadline = performance.now() + device.expires_in * 1000;
  let seconds = Math.min(Math.max(device.interval ?? 5, 1), 60);
  while (performance.now() < deadline) {
    await sleep(seconds * 1000);
    try {
      return await endpoint.grant(DEVICE_GRANT, proof);
    } catch (error) {
      const name = oauthError(error)?.name;
      if (name === 'slow_down') seconds += 5;
      else if (name !== 'authorization_pending') throw error;
    }
  }
  throw new AcleError('timeout', 'The code expired before it was confirmed. Log in again.');
}

async function challengeFor(verifier: string): Promise<Record<string, string>> {
  const challenge = await oauth.calculatePKCECodeChallenge(verifier);
  return { code_challenge: challenge, code_challenge_method: 'S256' };
}
