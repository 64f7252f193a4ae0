import { BlockList, isIP } from 'node:net';

import { AcleError, orUndefined } from '../errors/errors.js';
import { isThisMachine } from './listen.js';

/** Where proxies are named: an environment, by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. */
export type ProxyVariables = Readonly<Record<string, string | undefined>>;

export const PROXY_VARIABLE = /^(https?|all|no)_proxy$/i;
const LOOPBACK = 'localhost,127.0.0.1';

/** The proxy for a URL, or nothing if it is reached directly. Loopback always is. */
export function proxyFor(url: URL, variables: ProxyVariables = process.env): URL | undefined {
  if (isThisMachine(url.hostname) || url.hostname.endsWith('.localhost')) return undefined;
  const isSecure = url.protocol === 'https:';
  const port = Number(url.port || (isSecure ? 443 : 80));
  const exempt = (valueOf('no_proxy', variables) ?? '').toLowerCase().split(/[\s,]+/);
  if (exempt.some((entry) => entry !== '' && exempts(entry, url.hostname, port))) return undefined;
  for (const name of isSecure ? ['https_proxy', 'http_proxy'] : ['http_proxy']) {
    const text = valueOf(name, variables);
    if (text !== undefined) return requireProxy(text, name.toUpperCase());
  }
  // This one often names a SOCKS proxy that is meant for other programs.
  return parseProxy(valueOf('all_proxy', variables) ?? '');
}

/** As curl reads it: with no scheme, it is `http://`. */
export function parseProxy(text: string): URL | undefined {
  const url = orUndefined(() => new URL(text.includes('://') ? text : `http://${text}`));
  const login = url && orUndefined(() => decodeURIComponent(url.username + url.password));
  return url && /^https?:$/.test(url.protocol) && login !== undefined ? url : undefined;
}

/** The refusal doesn't repeat the text, which may hold a password. */
export function requireProxy(text: string, setting: string): URL {
  const url = parseProxy(text);
  if (url) return url;
  const advice = 'Write it like http://proxy.test:3128, with any password percent-encoded.';
  throw new AcleError('usage', `${setting} is not an http or https URL. ${advice}`);
}

/** `variables` with what `--proxy` names, if anything, in place of their proxies. */
export function withProxy(proxy: string | undefined, variables: ProxyVariables): ProxyVariables {
  return proxy === undefined ? variables : { ...variables, ...variablesFor(proxy) };
}

/** Makes `--proxy` hold for this whole process: its libraries, and the installers that it runs. */
export function useProxy(proxy: string): void {
  Object.assign(process.env, variablesFor(proxy));
  exemptLoopback();
}

/** For clients that read the variables themselves, and would send loopback to the proxy. */
export function exemptLoopback(): void {
  const given = valueOf('no_proxy', process.env);
  if (given === '*' || given?.endsWith(LOOPBACK)) return;
  const exempt = given === undefined ? LOOPBACK : `${given},${LOOPBACK}`;
  Object.assign(process.env, { no_proxy: exempt, NO_PROXY: exempt });
}

/** The header with which a proxy's URL logs in to it. */
export function proxyLogin({ username, password }: URL): string | undefined {
  if (username === '' && password === '') return undefined;
  return `Basic ${Buffer.from(decodeURIComponent(`${username}:${password}`)).toString('base64')}`;
}

function variablesFor(proxy: string): ProxyVariables {
  const { href } = requireProxy(proxy, '--proxy');
  return { https_proxy: href, HTTPS_PROXY: href, http_proxy: href, HTTP_PROXY: href };
}

function valueOf(name: string, variables: ProxyVariables): string | undefined {
  return variables[name]?.trim() || variables[name.toUpperCase()]?.trim() || undefined;
}

/** An entry is `*`, a domain, an address or a CIDR range. All but a range may have a port. */
function exempts(entry: string, hostname: string, port: number): boolean {
  const host = hostname.replace(/^\[|\]$|\.$/g, '');
  const [, bare = entry, only] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (only !== undefined && Number(only) !== port) return false;
  const [name = '', bits] = bare.replace(/^\*?\.|[[\]]|\.$/g, '').split('/');
  if (name === '*') return true;
  if (isIP(host) === 0) return host === name || host.endsWith(`.${name}`);
  if (isIP(name) !== isIP(host)) return false;
  const [family, size] = isIP(host) === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const);
  const range = new BlockList();
  orUndefined(() => range.addSubnet(name, Number(bits || size), family));
  return range.check(host, family);
}
