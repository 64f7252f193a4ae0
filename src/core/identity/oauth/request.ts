import * as oauth from 'oauth4webapi';

import { AcleError, messageOf } from '../../errors/errors.js';
import { HttpClient, HttpFailure, type HttpRequest } from '../../http/client.js';
import { quote } from '../../text/text.js';

const TIMEOUT_MS = 15_000;
const client = new HttpClient({ maxBytes: 1 << 20 });

interface Outgoing extends Pick<HttpRequest, 'headers' | 'bodyLimit'> {
  readonly method?: string;
  readonly body?: string | URLSearchParams;
}

/** Like `fetch`, but it follows no redirect and is bounded in time and size. */
export async function exchange(url: string, request: Outgoing = {}): Promise<Response> {
  const { body, status, headers } = await client
    .send({
      url: new URL(url),
      method: request.method ?? 'GET',
      headers: request.headers,
      body: request.body?.toString(),
      bodyLimit: request.bodyLimit,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    })
    .catch((error: unknown) => {
      throw error instanceof HttpFailure ? unreachable(url, error.reason, error.advice) : error;
    });
  try {
    const pairs = Object.entries(headers).map(([name, value = '']) => [
      name,
      [value].flat().join(', '),
    ]);
    return new Response(body.length === 0 ? null : body, { status, headers: pairs });
  } catch {
    throw unreachable(url, `its answer is not valid HTTP (status ${status})`);
  }
}

export const REQUEST_OPTIONS = {
  [oauth.customFetch]: exchange,
  // The library has no exception for loopback. Every URL has passed `secureUrl` instead.
  // eslint-disable-next-line @typescript-eslint/no-deprecated
  [oauth.allowInsecureRequests]: true,
};

function unreachable(
  url: string,
  reason: string,
  advice = 'Check the URL and that the server is running.',
): AcleError {
  return new AcleError('unreachable', `Can't reach ${new URL(url).origin}: ${reason}. ${advice}`);
}

/** The OAuth error that a provider answered with, if `error` is one. */
export function oauthError(error: unknown): { name: string; description?: string } | undefined {
  if (
    error instanceof oauth.ResponseBodyError ||
    error instanceof oauth.AuthorizationResponseError
  ) {
    return { name: error.error, description: error.error_description };
  }
  if (!(error instanceof oauth.WWWAuthenticateChallengeError)) return undefined;
  const parameters = error.cause[0]?.parameters;
  return {
    name: parameters?.error ?? 'invalid_client',
    description: parameters?.error_description,
  };
}

const ADVICE = new Map([
  ['invalid_client', 'Check --client-id and the client secret or key.'],
  ['unauthorized_client', 'Check the client secret, and that the client may use this --flow.'],
  ['unsupported_grant_type', 'Choose another --flow.'],
  ['invalid_scope', 'Name the scopes to ask for with --scope.'],
  ['invalid_target', "Register the server's URL as a resource at the provider."],
  ['invalid_dpop_proof', "Check this machine's clock, or leave out --dpop."],
]);

/** What went wrong while asking a provider for `what`. The library's causes hold tokens: omit. */
export function providerFailure(error: unknown, what: string, nextStep: string): AcleError {
  if (error instanceof AcleError) return error;
  const refusal = oauthError(error);
  if (!refusal) {
    const response = error instanceof Error && error.cause instanceof Response && error.cause;
    const reason = response ? `HTTP ${response.status}` : messageOf(error);
    const cause = `The provider gave no usable answer when asked for ${what} (${reason}).`;
    return new AcleError('unreachable', `${cause} ${nextStep}`);
  }
  const detail =
    typeof refusal.description === 'string' ? `, ${quote(refusal.description, 300)}` : '';
  const cause = `The provider refused ${what}: ${quote(refusal.name)}${detail}.`;
  return new AcleError('token_invalid', `${cause} ${ADVICE.get(refusal.name) ?? nextStep}`);
}
