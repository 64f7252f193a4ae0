import { randomBytes } from 'node:crypto';
import { isIP } from 'node:net';

import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { requireProxy, withProxy } from '../../src/core/http/proxy.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { makeProof } from '../../src/core/identity/proof.js';
import { own } from '../../src/core/json/json.js';
import { normaliseEndpoint, splitEndpoint } from '../../src/core/manifest/endpoint.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import type { ClientCredentials } from '../../src/core/mcp/http/client.js';
import type { Home } from '../../src/core/storage/home.js';
import { quote } from '../../src/core/text/text.js';
import type { Routing } from '../guards/egress/dial.js';
import type { LaunchedSource, RemoteSource } from '../instances/server.js';
import type { Builder } from '../workload/sources/program.js';
import { expandVariables, type TargetSettings } from './settings.js';

/* From what an operator wrote about a server to what the gate runtime takes. */

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

/** The command to launch, or nothing for a remote server. @throws `usage` unless it is one of them */
export function commandOf({
  command,
  url,
  port,
  headers,
  unconfined,
}: TargetSettings): string[] | undefined {
  if (url === undefined && !command?.length) {
    throw usage('Name the server: end with "-- COMMAND…" to launch one, or give --url URL.');
  }
  if (url !== undefined && (command?.length || port !== undefined || unconfined)) {
    throw usage('--url names a remote server. Leave out the command, --port and --unconfined.');
  }
  if (url === undefined && headers) throw usage('--header is for a remote server. Add --url.');
  return url === undefined ? command?.map(String) : undefined;
}

/** All of a launched source but its workload. */
export function launchOf(
  settings: TargetSettings,
  { env: declaredEnv = [], secrets = {} }: Manifest['server'] = {},
  home: Home,
  log: Log,
): Omit<LaunchedSource, 'workload' | 'loaded'> {
  const given = Object.entries(settings.env ?? {}).map(
    ([name, value]) => [name, String(value)] as const,
  );
  for (const [name] of given) {
    if (declaredEnv.includes(name) || own(secrets, name)) continue;
    log.warn(`The server gets ${quote(name)}, which its manifest does not list under server.env.`);
  }
  // A manifest could otherwise ask for acle's own token or passphrase.
  const inherited = declaredEnv.flatMap((name) => {
    const value = /^ACLE_/i.test(name) ? undefined : own(process.env, name);
    return value === undefined ? [] : [[name, value] as const];
  });
  const placeholders = Object.keys(secrets).map((name) => [name, placeholderOf(name)] as const);
  // With no sandbox nothing would put a secret in, so a value that is given for one is handed over.
  const chosen = settings.unconfined ? [...placeholders, ...given] : [...given, ...placeholders];
  return {
    kind: 'launched',
    env: Object.fromEntries([...inherited, ...chosen]),
    home,
    sandbox: settings.unconfined ? 'unconfined' : 'confined',
    port: settings.port,
    path: settings.path ?? '/mcp',
  };
}

export async function remoteOf(
  { url: typed = '', headers = {}, proxy }: TargetSettings,
  home: Home,
  log: Log,
): Promise<RemoteSource> {
  const url = /^https?:\/\//i.test(typed) && URL.canParse(typed) ? new URL(typed) : undefined;
  if (url === undefined || url.username !== '' || url.password !== '') {
    const advice = 'Write it like https://example.com/mcp, and give credentials with --header.';
    throw usage(`--url is not an http or https URL without a user name. ${advice}`);
  }
  const fixed = Object.fromEntries(
    Object.entries(headers).map(([name, value]) => [
      name.toLowerCase(),
      headerValue(name, String(value)),
    ]),
  );
  const { storedLogin } = await import('../../src/core/identity/oauth/stored-login.js');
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

export function routingOf({ resolve = {}, proxy }: TargetSettings): Routing {
  const mapped = Object.entries(resolve).map(([name, typed]): [string, string] => {
    const address = typed.replace(/^\[(.*)\]$/, '$1');
    if (isIP(address) !== 0) return [splitEndpoint(normaliseEndpoint(`${name}:1`)).host, address];
    const advice = 'Write --resolve NAME=ADDRESS, such as api.test=127.0.0.1, with no port.';
    throw usage(`${quote(typed)} is not an IP address. ${advice}`);
  });
  return {
    resolve: new Map(mapped),
    proxy: proxy === undefined ? undefined : requireProxy(proxy, '--proxy'),
  };
}

/** @param endpoints the server's own, as its manifest declares them */
export function builderOf(routing: Routing, endpoints: readonly string[] = []): Builder {
  return {
    endpoints,
    run: async (build, options) =>
      (await import('../instances/build.js')).runBuild(build, options, routing),
  };
}

function headerValue(name: string, written: string): string {
  if (!HEADER_NAME.test(name)) {
    throw usage('A header has no valid name. Write --header "NAME: VALUE".');
  }
  const value = expandVariables(written, () => `The header ${name}`);
  if (/^[\t -~]*$/.test(value)) return value;
  throw usage(`The header ${name} holds a line break or is not ASCII. Correct it.`);
}

/** Made anew for each gate process, so a placeholder that leaks is worth nothing elsewhere. */
const placeholders = new Map<string, string>();

export function placeholderOf(name: string): string {
  const placeholder = placeholders.get(name) ?? `acle_${randomBytes(18).toString('hex')}`;
  placeholders.set(name, placeholder);
  return placeholder;
}

function usage(why: string): AcleError {
  return new AcleError('usage', why);
}
