import * as oauth from 'oauth4webapi';

import { AcleError, messageOf, systemCode } from '../../errors/errors.js';
import { quote } from '../../text/text.js';

const TIMEOUT_MS = 15_000;
const MAX_BYTES = 1 << 20;

interface Outgoing {
  readonly method?: string;
  readonly headers?: Record<string, string>;
  readonly body?: RequestInit['body'];
}

/** A request that follows no redirect and ends in bounded time. The body is left unread. */
export async function send(url: string, { method, headers, body }: Outgoing): Promise<Response> {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  return fetch(url, { method, headers, body, signal, redirect: 'manual' }).catch(
    (error: unknown) => {
      throw unreachable(url, error);
    },
  );
}

/** Like {@link send}, with the whole answer read, up to a bounded size. */
export async function exchange(url: string, request: Outgoing = {}): Promise<Response> {
  const { body, status, headers } = await send(url, request);
  const chunks: Uint8Array[] = [];
  let size = 0;
  const write = (chunk: Uint8Array): void => {
    if ((size += chunk.length) > MAX_BYTES) throw new Error('its answer is larger than 1 MiB');
    chunks.push(chunk);
  };
  await body?.pipeTo(new WritableStream({ write })).catch((error: unknown) => {
    throw unreachable(url, error);
  });
  return new Response(size === 0 ? null : Buffer.concat(chunks), { status, headers });
}

export const REQUEST_OPTIONS = {
  [oauth.customFetch]: exchange,
  // The library has no exception for loopback. Every URL has passed `secureUrl` instead.
  // eslint-disable-next-line @typescript-eslint/no-deprecated
  [oauth.allowInsecureRequests]: true,
};

function unreachable(url: string, error: unknown): AcleError {
  const cause = error instanceof Error && error.cause instanceof Error ? error.cause : error;
  const reason = messageOf(cause) || (systemCode(cause) ?? 'the connection failed');
  const advice = /certificate/i.test(reason)
    ? 'To trust a private certificate authority, name its file in NODE_EXTRA_CA_CERTS.'
    : 'Check the URL and that the server is running.';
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
  ['invalid_client', 'Check --client-id and the client secret.'],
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
