import { unescape } from 'node:querystring';

import { quote } from '../text/text.js';
import { type Breach, doubtful, outside } from './boundary.js';

/** Scheme, authority and path as they were written, before any parser has repaired them. */
const PARTS = /^([a-z][a-z\d+.-]*):\/\/([^/?#]+)([^?#]*)/i;

/** What would let two URL parsers disagree on where this leads, if anything would. */
export function urlAmbiguity(text: string): string | undefined {
  const [, scheme, authority = '', path = ''] = PARTS.exec(text) ?? [];
  if (scheme === undefined || !URL.canParse(text)) return 'is not an absolute URL';
  if (/\p{Cc}/u.test(text) || /[\\\s]/.test(authority) || /\\|\s$/.test(path)) {
    return 'holds a backslash, a stray space or a control character';
  }
  if (authority.includes('@')) return 'holds a user name or password';
  if (authority.replace(/:\d*$/, '').toLowerCase() !== new URL(text).hostname.toLowerCase()) {
    return 'spells its host in a way that parsers read differently';
  }
  return undefined;
}

export function urlBreach(prefixes: readonly string[], text: string): Breach | undefined {
  const wanted = (): string => `at or below ${prefixes.map((url) => quote(url)).join(' or ')}`;
  const ambiguity = urlAmbiguity(text);
  if (ambiguity !== undefined) return doubtful(`${ambiguity}, so it may not be ${wanted()}`);
  if (prefixes.some((prefix) => isBelow(prefix, text))) return undefined;
  // Another scheme, port, case or encoding on the same host often leads to the same place.
  const near = prefixes.some((prefix) => {
    if (hostOf(prefix) !== hostOf(text)) return false;
    const path = looseSegments(text);
    return hasUnclearPath(text) || looseSegments(prefix).every((part, at) => part === path[at]);
  });
  if (near && hasUnclearPath(text)) {
    return doubtful(`holds a dot segment or an encoded separator, so it may not be ${wanted()}`);
  }
  return (near ? doubtful : outside)(`is not ${wanted()}`);
}

/** Same scheme, host and port, and the prefix's path by whole segments. The query is free. */
export function isBelow(prefix: string, text: string): boolean {
  const [wide, narrow] = [new URL(prefix), new URL(text)];
  if (wide.protocol !== narrow.protocol || wide.host !== narrow.host) return false;
  const root = wide.pathname.replace(/\/$/, '');
  if (root === '') return true;
  return !hasUnclearPath(text) && `${narrow.pathname}/`.startsWith(`${root}/`);
}

/**
 * Proxies and servers decode and resolve these at different stages. `..;` is Tomcat's `..`, and a
 * server that folds Unicode makes a dot of `．`.
 */
export function hasUnclearPath(text: string): boolean {
  const path = PARTS.exec(text)?.[3] ?? '';
  const unclear = /%(25)*(2e|2f|5c|00)|\/\.\.?($|[/;]|%(3b|20|09|0a|0d))/i;
  return unclear.test(path) || unclear.test(unescape(path).normalize('NFKC'));
}

function hostOf(url: string): string {
  return new URL(url).hostname.toLowerCase().replace(/\.$/, '');
}

function looseSegments(url: string): string[] {
  return new URL(url).pathname
    .replace(/%([2-7][\da-f])/gi, (_, hex: string) => String.fromCharCode(parseInt(hex, 16)))
    .toLowerCase()
    .split('/')
    .map((segment) => segment.split(';')[0] ?? '')
    .filter((segment) => segment !== '');
}
