import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { Duplex } from 'node:stream';
import { createSecureContext, TLSSocket } from 'node:tls';

import fc from 'fast-check';

import { NameCheck } from '../../gate-runtime/guards/egress/name-check.js';
import { Refusal } from '../../gate-runtime/guards/egress/refusal.js';
import { readProxyRequest } from '../../gate-runtime/guards/egress/server-proxies.js';
import { anyNumber, byteMutants, mutants, pieces, target, unlessRefused } from './target.js';

const [OURS, OTHER] = ['api.test', 'other.test'];
const isOurs = (name: string) => /^(api\.test\.?|\[api\.test\])(:\d*)?$/i.test(name.trim());

/** What the guard lets through to a server, up to its first refusal. */
function forwarded(bytes: Buffer, cut: number) {
  const [check, sent] = [new NameCheck(OURS, 443), [] as Buffer[]];
  const whole = unlessRefused(
    () => pieces(bytes, cut).map((piece) => sent.push(check.outbound(piece))),
    Refusal,
  );
  return { sent: Buffer.concat(sent), protocol: whole && check.protocol };
}

const { HTTPParser } = createRequire(import.meta.url)('_http_common');

type Head = [major: number, minor: number, fields?: string[], method?: number, url?: string];

/** The hosts that llhttp, the parser of Node's own server, finds requests for. */
export function hostsServed(bytes: Buffer) {
  const [parser, hosts] = [new HTTPParser(), [] as string[]];
  parser.initialize(HTTPParser.REQUEST, {});
  parser[HTTPParser.kOnHeadersComplete] = (...[, , fields = [], , url = '']: Head) => {
    hosts.push(
      ...fields.filter((_: string, at: number) => /^host$/i.test(fields[at - 1]) && at % 2),
    );
    if (/^\w+:\/\//.test(url) && URL.canParse(url)) hosts.push(new URL(url).host);
    return 0;
  };
  parser.execute(bytes);
  parser.close();
  return hosts;
}

const HIDDEN = `GET / HTTP/1.1\r\nHost: ${OTHER}\r\n\r\n`;
const POST = `POST /a HTTP/1.1\r\nHost: ${OURS}\r\n`;
const REQUESTS = [
  `GET http://${OURS}/ HTTP/1.1\r\nHost: ${OURS}:443\r\nX-Host: ${OTHER}\r\n\r\n`,
  `${POST}Content-Length: ${HIDDEN.length}\r\n\r\n${HIDDEN}`,
  `${POST}Transfer-Encoding: chunked\r\n\r\n${HIDDEN.length.toString(16)};a=b\r\n${HIDDEN}\r\n0\r\nA: b\r\n\r\n`,
  `${POST}\r\n${HIDDEN}`,
  HIDDEN,
].map((text) => Buffer.from(text));
const HTTP_WORDS = [
  ...['\r\n', '\n', '\r', ' ', '\t', '\0', '\xa0', ':', ';', '"', '0', '+', '@', '0\r\n\r\n'],
  ...['Content-Length: 0\r\n', 'Transfer-Encoding: chunked\r\n', `Host: ${OTHER}\r\n`, HIDDEN],
];

export const httpRequests = () =>
  target(fc.tuple(byteMutants(REQUESTS, HTTP_WORDS), anyNumber), ([bytes, cut]) => {
    const { sent, protocol } = forwarded(bytes, cut);
    assert(sent.equals(bytes.subarray(0, sent.length)), 'The bytes were changed');
    const others = hostsServed(sent).filter((host) => !isOurs(host));
    assert.deepEqual(others, [], `llhttp served ${JSON.stringify(sent.toString('latin1'))}`);
    return protocol === 'http' && sent.length > 0;
  });

const secureContext = createSecureContext();

/** The name that OpenSSL takes from a hello. It runs on a stream in memory. */
export async function nameServed(bytes: Buffer) {
  let name: string | undefined;
  const wire = new Duplex({ read() {}, write: (_bytes, _encoding, done) => done() });
  const SNICallback = (given: string) => void (name = given);
  const socket = new TLSSocket(wire, { isServer: true, secureContext, SNICallback });
  socket.on('error', () => undefined);
  wire.push(bytes);
  await new Promise(setImmediate);
  socket.destroy();
  return name;
}

const hex = (text: string) => Buffer.from(text).toString('hex');
const vector = (width: number, body: string) =>
  (body.length / 2).toString(16).padStart(2 * width, '0') + body;
const serverName = (name: string) => `0000${vector(2, vector(2, `00${vector(2, hex(name))}`))}`;
const padding = (body: string) => `0015${vector(2, body)}`;

/** A TLS 1.2 ClientHello, in one record or cut in two. */
export function hello(name: string, more = '', cut = Infinity) {
  const start = `0303${'07'.repeat(32)}00${vector(2, 'c02bc02f')}0100`;
  const message = `01${vector(3, start + vector(2, more + serverName(name)))}`;
  const records = [message.slice(0, cut), message.slice(cut)].filter(Boolean);
  return Buffer.from(records.map((part) => `160301${vector(2, part)}`).join(''), 'hex');
}

const HELLOS = [
  ...[hello(OURS), hello(OURS, padding(serverName(OTHER))), hello(OURS, '', 6)],
  ...[hello(OTHER), hello(OTHER, padding(serverName(OURS)), 120)],
];
const TLS_WORDS = ['00', '0000', 'ff', '1603010000', '15030100020100', serverName(OTHER)].map(
  (word) => Buffer.from(word, 'hex').toString('latin1'),
);

export const tlsHello = () => {
  const known = new Map<string, string | undefined>();
  return target(fc.tuple(byteMutants(HELLOS, TLS_WORDS), anyNumber), async ([bytes, cut]) => {
    const { sent, protocol } = forwarded(bytes, cut);
    if (sent.length === 0) return false;
    const key = sent.toString('latin1');
    const name = known.has(key) ? known.get(key) : await nameServed(sent);
    if (known.size < 100_000) known.set(key, name);
    assert(!name || isOurs(name), `OpenSSL read ${name} in ${sent.toString('hex')}`);
    return protocol === 'tls';
  });
};

const PROXY_HEADS = [
  `CONNECT ${OURS}:443 HTTP/1.1\r\nHost: ${OURS}:443`,
  'CONNECT [2001:db8::1]:8443 HTTP/1.0',
  `GET http://${OURS}/a?b HTTP/1.1\r\nHost: ${OURS}\r\nProxy-Authorization: Basic eDp5`,
  `POST http://${OURS}:8080 HTTP/1.1\r\nConnection: keep-alive`,
];

/** The destination is one host and port, and is the one that a URL parser finds in the target. */
export const proxyRequests = () =>
  target(mutants(PROXY_HEADS, ['@', '*', ':0', '/', '\\', ' ', OTHER, '\r\n']), (head) => {
    const asked = readProxyRequest(head);
    if (asked === undefined) return false;
    const { host, port, onward } = asked;
    assert(/^[\w.:-]+$/.test(host) && port > 0 && port < 65_536, JSON.stringify(asked));
    assert(!/\r\nproxy-authorization:/i.test(onward), onward);
    const url = URL.parse(head.split(' ')[1].replace(/^(http:\/\/)?/i, 'http://'));
    const bare = (name: string) => name.replace(/^\[|\]$|\.$/g, '');
    if (url && !host.includes(':') && !url.hostname.startsWith('['))
      assert.equal(bare(url.hostname), host);
    return true;
  });
