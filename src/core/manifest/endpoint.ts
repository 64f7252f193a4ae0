import { isIP } from 'node:net';
import { domainToASCII } from 'node:url';

import { AcleError } from '../errors/errors.js';
import { own } from '../json/json.js';
import { quote } from '../text/text.js';

/*
 * An endpoint is `HOST:PORT`. HOST is a lower-case name, an IPv4 address, an IPv6 address in
 * brackets, `*.name` (any name below it, but not the name itself) or `*` (any public host).
 */

const SCHEME_PORTS: Readonly<Record<string, string>> = {
  http: '80',
  ws: '80',
  https: '443',
  wss: '443',
  postgres: '5432',
  postgresql: '5432',
  mysql: '3306',
  redis: '6379',
  mongodb: '27017',
};
const PARTS = /^(?:([a-z][a-z\d+]*):\/\/)?(\[[^\]]*\]|[^:/?#]*)(?::(\d{1,5}))?([/?#].*)?$/is;
const NAME = /^[a-z\d_-]{1,63}(\.[a-z\d_-]{1,63})*$/;

/** The one spelling of an endpoint as people type it. What is ambiguous is refused. */
export function normaliseEndpoint(typed: string): string {
  if (typed.includes('@')) {
    throw new AcleError('input_invalid', 'An endpoint holds a user name. Write only HOST:PORT.');
  }
  const refuse = (why: string): AcleError =>
    new AcleError('input_invalid', `The endpoint ${quote(typed.split('?')[0] ?? '')} ${why}.`);
  const [, scheme, rawHost = '', rawPort, path = '/'] = PARTS.exec(typed.trim()) ?? [];
  const host = normaliseHost(rawHost);
  if (host === undefined) {
    throw refuse('has no valid host. Write api.example.com:443, *.example.com:443 or [::1]:8080');
  }
  const port = rawPort ?? own(SCHEME_PORTS, scheme?.toLowerCase() ?? '');
  if (port === undefined) throw refuse(`has no port. For HTTPS, write ${host}:443`);
  if (Number(port) < 1 || Number(port) > 65_535) throw refuse('needs a port from 1 to 65535');
  const endpoint = `${host}:${Number(port)}`;
  if (path !== '/') throw refuse(`has a path, but all of a host is opened. Write ${endpoint}`);
  return endpoint;
}

/** The host, without brackets, and the port of a normalised endpoint. */
export function splitEndpoint(endpoint: string): { host: string; port: number } {
  const colon = endpoint.lastIndexOf(':');
  const host = endpoint.slice(0, colon).replace(/^\[(.*)\]$/, '$1');
  return { host, port: Number(endpoint.slice(colon + 1)) };
}

/** Whether all that `inner` names is named by `outer`. It looks at names, not what they resolve to. */
export function coversEndpoint(outer: string, inner: string): boolean {
  const [wide, narrow] = [splitEndpoint(outer), splitEndpoint(inner)];
  if (wide.port !== narrow.port) return false;
  if (wide.host === '*' || wide.host === narrow.host) return true;
  return wide.host.startsWith('*.') && narrow.host.endsWith(wide.host.slice(1));
}

/** Exactly the endpoints that both lists allow. Two patterns are either nested or disjoint. */
export function intersectEndpoints(a: readonly string[], b: readonly string[]): string[] {
  const within = (list: readonly string[], other: readonly string[]): string[] =>
    list.filter((inner) => other.some((outer) => coversEndpoint(outer, inner)));
  return [...new Set([...within(a, b), ...within(b, a)])].sort();
}

function normaliseHost(raw: string): string | undefined {
  if (raw === '*') return raw;
  // A URL parser would cut the name at a backslash, drop white space and decode a percent sign.
  if (/[\\%\s]/.test(raw)) return undefined;
  if (raw.startsWith('[')) {
    return URL.canParse(`http://${raw}`) ? new URL(`http://${raw}`).hostname : undefined;
  }
  const wildcard = raw.startsWith('*.') ? '*.' : '';
  const bare = raw.slice(wildcard.length).replace(/\.$/, '');
  const name = domainToASCII(bare);
  // `0x7f.1` and `017700000001` are addresses to some resolvers and names to others.
  if (isIP(name) !== 0) return name === bare && wildcard === '' ? name : undefined;
  return NAME.test(name) && name.length <= 253 ? wildcard + name : undefined;
}
