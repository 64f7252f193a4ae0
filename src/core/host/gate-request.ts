import { AcleError } from '../errors/errors.js';
import { HttpClient } from '../http/client.js';
import { secureUrl } from '../http/secure-url.js';
import type { TokenSource } from '../identity/access-token.js';
import { homeKey } from '../identity/keys.js';
import { makeProof } from '../identity/proof.js';
import { type JsonObject, objectOf, stringifyJson } from '../json/json.js';
import { tryParseJson } from '../json/parse-json.js';
import { DEFAULT_LIMITS } from '../mcp/limits.js';
import { denialIn } from '../mcp/message.js';
import type { Home } from '../storage/home.js';
import { notAGate } from './terms.js';

const TIMEOUT_MS = 30_000;

export interface GateAccount {
  readonly url: URL;
  readonly tokens: TokenSource;
  readonly home: Home;
}

/** One request in a person's name, to a route beside a gate's URL. With a body it is a POST. */
export async function askGate(
  account: GateAccount,
  route: string,
  body?: JsonObject,
): Promise<JsonObject> {
  const { status, answer } = await send(account, `/${route}`, body);
  if (status === 200) return answer;
  throw denialIn(objectOf(answer['error'])) ?? notAGate(account.url, status);
}

/** Why the gate refuses this account's token, if it does. */
export async function tokenRefusal(account: GateAccount): Promise<AcleError | undefined> {
  const { status, answer } = await send(account, '', undefined);
  if (status !== 401 && status !== 403) return undefined;
  return (
    denialIn(objectOf(answer['error'])) ??
    new AcleError('token_invalid', 'The gate refuses the token.')
  );
}

async function send(
  { url, tokens, home }: GateAccount,
  path: string,
  sent: JsonObject | undefined,
): Promise<{ status: number; answer: JsonObject }> {
  secureUrl(url.href, "The gate's URL");
  const [{ value: token, scheme }, method] = [await tokens.token(), sent ? 'POST' : 'GET'];
  const dpop =
    scheme === 'DPoP' &&
    makeProof({ method, url: url.href, token }, await homeKey(home, 'host'), Date.now());
  const http = new HttpClient({ maxBytes: DEFAULT_LIMITS.messageBytes });
  const { status, body } = await http
    .send({
      url: new URL(url.href + path),
      method,
      headers: {
        authorization: `${scheme} ${token}`,
        'content-type': 'application/json',
        ...(dpop && { dpop }),
      },
      body: sent && stringifyJson(sent),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    })
    .finally(() => http.close());
  return { status, answer: objectOf(tryParseJson(body)) };
}
