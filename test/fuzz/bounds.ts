import assert from 'node:assert/strict';
import { posix } from 'node:path';
import { unescape } from 'node:querystring';

import fc from 'fast-check';

import { ExactNumber } from '../../src/core/json/exact-number.js';
import { coversEndpoint, normaliseEndpoint } from '../../src/core/manifest/endpoint.js';
import type { Bound } from '../../src/core/policy/format.js';
import { breachOf } from '../../src/core/policy/value-bound.js';
import { mutants, target, unlessRefused } from './target.js';

const WORDS = [
  ...['.', '..', '/', '/..', '../', '\\', '%2e', '%2f', '%25', '%', '2e', ';', '@', ':', '#', '?'],
  ...[' ', '\t', '\0', '。', '．', '／', '‥', '\u00ad', 'ß', '*', '*.', '[', ']', '0x', '0', '-'],
];
const ENDPOINTS = [
  ...['api.fx.test:443', 'https://API.fx.test./', '*.fx.test:443', 'bücher.test:80', '*:443'],
  ...['192.0.2.1:8080', '[2001:DB8:0::1]:443', 'xfx.test:443'],
];

/** The WHATWG URL parser must find the same host and port in what was typed. */
export const endpoints = () =>
  target(mutants(ENDPOINTS, WORDS), (typed) => {
    const endpoint = unlessRefused(() => normaliseEndpoint(typed));
    if (endpoint === undefined) return false;
    assert.equal(normaliseEndpoint(endpoint), endpoint);
    const [, host, port] = /^(\*|(?:\*\.)?[\w.-]+|\[[\da-f:]+\]):([1-9]\d*)$/.exec(endpoint) ?? [];
    assert(Number(port) < 65_536, `${endpoint} is no endpoint`);
    const [, scheme = '', rest] = /^(?:([\w+]+):\/\/)?(.*)$/s.exec(typed.trim())!;
    const hostname = new URL(`http://${rest}`).hostname.replace('%2A', '*');
    assert.equal(hostname.replace(/\.$/, ''), host);
    const usual = { http: '80', ws: '80', https: '443', wss: '443' }[scheme.toLowerCase()];
    assert.equal(new URL(`http://${rest}`).port || new URL(`ftp://${rest}`).port || usual, port);
    const labels = host.split('.');
    const below = labels.length > 2 && labels.slice(-2).join() === 'fx,test' && port === '443';
    assert.equal(coversEndpoint('*.fx.test:443', endpoint), below);
    return true;
  });

/** A path as servers take it: as it is, decoded once or twice, folded, or with Windows' slashes. */
function readings(path: string) {
  const decoded = [path, unescape(path), unescape(unescape(path))];
  const lax = [...decoded, path.normalize('NFKC'), path.replaceAll('\\', '/'), path.trim()];
  return [...lax, path.split('\0')[0]].map((it) => posix.resolve('/elsewhere', it));
}
const within = (folder: string, path: string) => `${path}/`.startsWith(`${folder}/`);
const allows = (bound: Bound, value: string | ExactNumber) =>
  breachOf(bound, { pointer: '/a', value }) === undefined;

const PATHS = ['/srv/notes/a/../b.txt', '/srv/notes/./x', '/srv/notes-x/a', '/srv/notes/a/../../x'];
function judgePath(path: string) {
  if (!allows({ under: '/srv/notes' }, path)) return false;
  for (const read of readings(path)) assert(within('/srv/notes', read), `It leads to ${read}`);
  return true;
}

const URLS = [
  'https://api.test/v1/a/b?c=/..',
  'https://api.test:443/v1/./x',
  'https://api.test/v1x',
];
function judgeUrl(text: string) {
  if (!allows({ url: 'https://api.test/v1' }, text)) return false;
  // RFC 3986, appendix B, which repairs nothing.
  const [, authority, path] = /^[^:/?#]+:\/\/([^/?#]*)([^?#]*)/.exec(text)!;
  assert.match(authority, /^api\.test(:0*443|:)?$/i);
  assert.equal(new URL(text).origin, 'https://api.test');
  const reads = [new URL(text).pathname, ...readings(path)];
  for (const read of reads) assert(within('/v1', read), `It leads to ${read}`);
  return true;
}

const NUMBERS = ['9007199254740992', '9007199254740993', '900719925474099.2e1', '0.1', '0.0999e0'];
const RANGE = { min: 0.1, max: 9007199254740992 };
function judgeNumber(text: string) {
  const [, whole, fraction = '', exponent = '0'] =
    /^(-?(?:0|[1-9]\d*))(?:\.(\d+))?(?:e([-+]?\d{1,2}))?$/i.exec(text) ?? [];
  if (whole === undefined) return allows(RANGE, text) && assert.fail('Text passed for a number');
  const scaled = BigInt(whole + fraction) * 10n ** BigInt(400 + Number(exponent) - fraction.length);
  const inside = scaled >= 10n ** 399n && scaled <= 9007199254740992n * 10n ** 400n;
  assert.equal(allows(RANGE, new ExactNumber(text)), inside);
  return inside;
}

const JUDGES = { path: judgePath, url: judgeUrl, number: judgeNumber };

export const bounds = () =>
  target(
    fc.oneof(
      fc.tuple(fc.constant('path' as const), mutants(PATHS, WORDS)),
      fc.tuple(fc.constant('url' as const), mutants(URLS, WORDS)),
      fc.tuple(fc.constant('number' as const), mutants(NUMBERS, [...'0019.e-'])),
    ),
    ([kind, text]) => JUDGES[kind](text),
  );
