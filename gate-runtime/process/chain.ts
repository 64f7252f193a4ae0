import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { parseGateUrl } from '../../src/core/host/connection.js';
import type { Host } from '../../src/core/host/host.js';
import { HttpClient } from '../../src/core/http/client.js';
import type { ProxyVariables } from '../../src/core/http/proxy.js';
import { bearerToken } from '../../src/core/identity/access-token.js';
import { trustedKeys } from '../../src/core/identity/trusted-keys.js';
import { isArray, objectOf } from '../../src/core/json/json.js';
import { parseJson } from '../../src/core/json/parse-json.js';
import type { Home } from '../../src/core/storage/home.js';

const PROBE_MS = 3000;
const PROBE_BYTES = 1 << 20;

/** Whom a gate's own authority names, so that a policy can tell it from the home's user. */
const SUBJECT = 'gate';

/** A remote server that may be an acle gate itself. */
export class UpstreamGate {
  readonly #url: URL;
  /** Unknown until the server has answered once. */
  #isGate: boolean | undefined;

  constructor(
    url: URL,
    private readonly headers: Readonly<Record<string, string>>,
    private readonly home: Home,
    private readonly log: Log,
    private readonly proxies?: ProxyVariables,
  ) {
    this.#url = parseGateUrl(url.href);
  }

  /** A Host for it, or nothing if it is a plain server. */
  async openHost(messageBytes?: number): Promise<Host | undefined> {
    const [url, { home, log, proxies }] = [this.#url, this];
    // A pin decides, so that a gate can't be passed off as a plain server later.
    const pinned = (await trustedKeys(home, 'gate', url.href)).length > 0;
    if (!pinned && !(this.#isGate ??= await publishesGateKey(url, proxies))) return undefined;
    const { openHost } = await import('../../src/core/host/open.js');
    const caller = { token: this.#token(), identity: { subject: SUBJECT } };
    const host = await openHost({
      url,
      home,
      log,
      messageBytes,
      proxies,
      flows: false,
      ...caller,
    }).catch((error: unknown) => Promise.reject(this.#explain(asAcleError(error), pinned)));
    for (const caveat of host.terms.caveats) log.warn(`At the upstream gate: ${caveat}`);
    return host;
  }

  #token(): string | undefined {
    const { authorization, ...others } = this.headers;
    const token = bearerToken(authorization);
    if (Object.keys(others).length === 0 && (token ?? authorization) === token) return token;
    const cause = `${this.#url.href} is an acle gate, which takes no header but a bearer token.`;
    const advice = 'Give only --header "Authorization: Bearer TOKEN", or use "acle login".';
    throw new AcleError('usage', `${cause} ${advice}`);
  }

  #explain({ code, message }: AcleError, pinned: boolean): AcleError {
    const { href } = this.#url;
    const stale = pinned && message.includes('does not answer as an acle gate');
    const advice = ` If it no longer is one, run "acle trust remove --role gate --url ${href}".`;
    return new AcleError(code, `At the upstream gate ${href}: ${message}${stale ? advice : ''}`);
  }
}

/** One GET, with no credentials. Nothing if the server is down or still starting. */
async function publishesGateKey(
  url: URL,
  proxies: ProxyVariables | undefined,
): Promise<boolean | undefined> {
  const client = new HttpClient({ maxBytes: PROBE_BYTES, proxies });
  try {
    const { status, body } = await client.send({
      url: new URL(`${url.href}/keys`),
      method: 'GET',
      signal: AbortSignal.timeout(PROBE_MS),
      bodyLimit: (code, { 'content-type': type }) =>
        code === 200 && String(type).includes('json') ? PROBE_BYTES : 'unread',
    });
    if (status >= 500) return undefined;
    if (body.length === 0) return false;
    const { keys } = objectOf(parseJson(body.toString()));
    return isArray(keys) && keys.some((key) => objectOf(key)['acle_role'] === 'gate');
  } catch {
    return undefined;
  } finally {
    await client.close();
  }
}
