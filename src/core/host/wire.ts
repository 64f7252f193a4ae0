import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../errors/errors.js';
import type { HttpClient, HttpRequest, HttpResponse } from '../http/client.js';
import type { TokenSource } from '../identity/access-token.js';
import type { SigningKey } from '../identity/keys.js';
import { makeProof } from '../identity/proof.js';
import { LEASE_METHOD, META_LEASE, metaText } from '../mcp/acle-meta.js';
import { type Message, type Request, writeMessage } from '../mcp/message.js';
import type { Clock } from '../platform/clock.js';

const RETRY_MS = 200;

/** Requests that run no tool, and so may be sent again when their connection breaks. */
const HARMLESS = [LEASE_METHOD, 'initialize', 'server/discover', 'ping', 'tools/list'];

/** How a Host reaches one gate. */
export interface Wire {
  readonly url: URL;
  readonly client: HttpClient;
  readonly tokens: TokenSource;
  readonly key: SigningKey;
  readonly clock: Clock;
  /** How long a request that has not left is tried again, as while a gate restarts. */
  readonly patienceMs: number;
}

interface Outgoing {
  readonly method: HttpRequest['method'];
  readonly message: Message | undefined;
  /** Asked once there is a token, since the session may be replaced while one is fetched. */
  readonly headers: () => Record<string, string>;
  readonly handlers: Partial<HttpRequest>;
}

/** One HTTP request with the token, and a proof if it needs one. A refused token is replaced once. */
export async function sendProved(
  wire: Wire,
  outgoing: Outgoing,
  retry = true,
): Promise<HttpResponse> {
  const { url, client, tokens, key, clock } = wire;
  const { method, message, handlers } = outgoing;
  const { value: token, scheme } = await tokens.token();
  const body = message && writeMessage(message);
  const call = message?.kind === 'request' ? message : undefined;
  const lease = metaText(call?.params, META_LEASE);
  const headers = { ...outgoing.headers(), authorization: `${scheme} ${token}` };
  const proved = lease !== undefined || call?.method === LEASE_METHOD || scheme === 'DPoP';
  const proof = proved && makeProof({ method, url: url.href, token, lease, body }, key, clock());
  const sent = proof ? { ...headers, dpop: proof } : headers;
  const response = await client.send({ ...handlers, url, method, headers: sent, body });
  if (response.status !== 401 || !retry) return response;
  tokens.discard(token);
  return sendProved(wire, outgoing, false);
}

/** Sends again, while `isPatient`, what the gate has not acted on or what runs no tool. */
export async function patiently(
  { method }: Request,
  isPatient: () => boolean,
  send: () => Promise<HttpResponse>,
): Promise<HttpResponse> {
  for (let again = false; ; again = true) {
    if (again) await sleep(RETRY_MS);
    try {
      const response = await send();
      if (!(saysComeBack(response) && isPatient())) return response;
    } catch (error) {
      if (!(error instanceof AcleError) || error.details['sent'] === undefined) throw error;
      const ran = error.details['sent'] === true;
      const harmless = error.code === 'unreachable' && HARMLESS.includes(method);
      if ((!ran || harmless) && isPatient()) continue;
      throw new AcleError(error.code, error.message, { ran });
    }
  }
}

/** What a gate answers while it starts, before it looks at any request. */
function saysComeBack({ status, headers }: HttpResponse): boolean {
  return status === 503 && headers['retry-after'] !== undefined;
}

/** Any other 5xx, or a stream that ends early, leaves open whether the gate acted. */
export function noAnswer({ origin, pathname }: URL, response: HttpResponse): AcleError {
  const { status } = response;
  const cause = `${origin}${pathname} answered HTTP ${status} with no MCP answer.`;
  const ran = status < 300 || (status >= 500 && !saysComeBack(response));
  return new AcleError('unreachable', `${cause} Check that it is a running acle gate.`, { ran });
}
