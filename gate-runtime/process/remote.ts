import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { withProxy } from '../../src/core/http/proxy.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { storedLogin } from '../../src/core/identity/oauth/stored-login.js';
import { makeProof } from '../../src/core/identity/proof.js';
import type { ClientCredentials } from '../../src/core/mcp/http/client.js';
import type { Home } from '../../src/core/storage/home.js';
import type { RemoteSource } from '../instances/server.js';
import { expandVariables, type TargetSettings } from './settings.js';

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

/** From what an operator wrote about a remote server to the way to reach it. */
export async function remoteOf(
  { url: typed = '', headers = {}, proxy }: TargetSettings,
  home: Home,
  log: Log,
): Promise<RemoteSource> {
  const url = /^https?:\/\//i.test(typed) && URL.canParse(typed) ? new URL(typed) : undefined;
  if (url === undefined || url.username !== '' || url.password !== '') {
    const advice = 'Write it like https://example.com/mcp, and give credentials with --header.';
    throw new AcleError(
      'usage',
      `--url is not an http or https URL without a user name. ${advice}`,
    );
  }
  const fixed = Object.fromEntries(
    Object.entries(headers).map(([name, value]) => [
      name.toLowerCase(),
      headerValue(name, String(value)),
    ]),
  );
  const login = 'authorization' in fixed ? undefined : await storedLogin(home, url.href);
  // RFC 9449 section 9: the latest nonce that the server gave.
  let nonce: string | undefined;
  const credentials: ClientCredentials = {
    async headers(method, target) {
      if (login === undefined) return fixed;
      const { value: token, scheme } = await login.token();
      const authorization = `${scheme} ${token}`;
      if (scheme === 'Bearer') return { ...fixed, authorization };
      const key = await homeKey(home, 'host');
      const dpop = makeProof({ method, url: target.href, token, nonce }, key, Date.now());
      return { ...fixed, authorization, dpop };
    },
    areReplaced: async ({ authorization = '' }) =>
      (await login?.isReplaced?.(authorization.replace(/^\S+ /, ''))) ?? false,
    received({ 'dpop-nonce': given }) {
      if (typeof given === 'string') nonce = given;
    },
    rejected({ authorization = '', dpop }, refusal = {}) {
      if (dpop && String(refusal['www-authenticate']).includes('use_dpop_nonce')) return true;
      login?.discard(authorization.replace(/^\S+ /, ''));
      return login !== undefined;
    },
  };
  const proxies = withProxy(proxy, process.env);
  // A gate's URL ends in /mcp, so no other server is asked whether it is one.
  if (!/\/mcp\/?$/.test(url.pathname) || url.search !== '') {
    return { kind: 'remote', url, credentials, proxies };
  }
  const { UpstreamGate } = await import('./chain.js');
  return {
    kind: 'remote',
    url,
    credentials,
    proxies,
    gate: new UpstreamGate(url, fixed, home, log, proxies),
  };
}

function headerValue(name: string, written: string): string {
  if (!HEADER_NAME.test(name)) {
    throw new AcleError('usage', 'A header has no valid name. Write --header "NAME: VALUE".');
  }
  const value = expandVariables(written, () => `The header ${name}`);
  if (/^[\t -~]*$/.test(value)) return value;
  throw new AcleError(
    'usage',
    `The header ${name} holds a line break or is not ASCII. Correct it.`,
  );
}
