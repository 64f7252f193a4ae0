import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

import * as oauth from 'oauth4webapi';

import { AcleError, messageOf } from '../../errors/errors.js';
import { referredUrl } from '../../http/secure-url.js';
import { stringsOf } from '../../json/json.js';
import { endpointOf } from './discovery.js';
import type { Tokens } from './login-file.js';
import { oauthError } from './request.js';
import type { TokenEndpoint } from './token-endpoint.js';

export const DEVICE_GRANT = 'urn:ietf:params:oauth:grant-type:device_code';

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
  const verifier = oauth.generateRandomCodeVerifier();
  const query = {
    ...endpoint.request,
    response_type: 'code',
    client_id: client.id,
    redirect_uri: listener.uri,
    state: listener.state,
    ...(await challengeFor(verifier)),
    // OpenID Connect Core section 11.
    ...(scopes.includes('offline_access') && { prompt: 'consent' }),
  };
  for (const [name, value] of Object.entries(query)) page.searchParams.set(name, value);
  visit(page);
  const answer = await listener.answer();
  oauth.validateAuthResponse(provider, { client_id: client.id }, answer, listener.state);
  return endpoint.grant('authorization_code', {
    code: answer.get('code') ?? '',
    redirect_uri: listener.uri,
    code_verifier: verifier,
  });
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

const WAIT_MS = 10 * 60_000;

/** Where the browser comes back to: RFC 8252 section 7.3. */
export interface RedirectListener {
  readonly uri: string;
  readonly state: string;
  /** The query of the first redirect that carries `state`. */
  answer(): Promise<URLSearchParams>;
  close(): void;
}

export async function listenForRedirect(port: number): Promise<RedirectListener> {
  const state = oauth.generateRandomState();
  const server = createServer((request, response) => {
    const [, path, query] = /^([^?]*)\??(.*)$/s.exec(request.url ?? '') ?? [];
    const parameters = new URLSearchParams(query);
    // Any page can send the browser here, so a stray request must not end the login.
    const ours = path === '/callback' && parameters.get('state') === state;
    response.writeHead(ours ? 200 : 404, { 'content-type': 'text/plain', connection: 'close' });
    if (ours) response.once('close', () => server.emit('redirect', parameters));
    response.end(ours ? 'You can close this page. Your terminal shows the outcome.\n' : '');
  });
  const redirected = new Promise<URLSearchParams>((resolve) => server.once('redirect', resolve));
  await once(server.listen(port, '127.0.0.1'), 'listening').catch((error: unknown) => {
    const cause = `Can't listen for the browser: ${messageOf(error)}.`;
    throw new AcleError('usage', `${cause} Choose another --redirect-port, or use --flow device.`);
  });
  const address = server.address();
  return {
    uri: `http://127.0.0.1:${typeof address === 'object' && address ? address.port : port}/callback`,
    state,
    answer: () => Promise.race([redirected, giveUp()]),
    close() {
      server.close().closeAllConnections();
    },
  };
}

async function giveUp(): Promise<never> {
  await new Promise((resolve) => setTimeout(resolve, WAIT_MS).unref());
  const advice = 'Try again, with --flow device if the browser is on another machine.';
  throw new AcleError('timeout', `The browser did not come back in ten minutes. ${advice}`);
}
