import type { Socket } from 'node:net';

import { orUndefined } from '../../../src/core/errors/errors.js';
import { parseProxy, PROXY_VARIABLE, type ProxyVariables } from '../../../src/core/http/proxy.js';
import { normaliseEndpoint, splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { spellingsOf } from '../../sandbox/address.js';
import type { Routing } from './routing.js';

/*
 * A confined server never talks to a proxy. The gate takes the usual variables from it and follows
 * them itself. Where it is told of a proxy in another way, the gate answers in that proxy's place.
 * Either way, what is judged is the destination.
 */

const MAX_HEAD_BYTES = 16 * 1024;
const REQUEST_LINE = /^([A-Z]+) (\S+) (HTTP\/1\.[01])$/;

type Variables = Readonly<Record<string, string>>;

export function withoutProxies(env: Variables): Variables {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !PROXY_VARIABLE.test(name)));
}

/** The routing of a server that was given these variables and words. */
export function routingFor(routing: Routing, env: Variables, words: readonly string[]): Routing {
  const own = Object.entries(env).filter(([name]) => PROXY_VARIABLE.test(name));
  // In lower case, so that a server's own variable beats both spellings of acle's.
  const lowered = Object.fromEntries(own.map(([name, value]) => [name.toLowerCase(), value]));
  const variables = { ...process.env, ...lowered, ...Object.fromEntries(own) };
  const flags = words.map(
    (word, at) => /^(-[^=]+)=(.*)$/s.exec(word)?.slice(1) ?? [word, words[at + 1]],
  );
  const named = [...flags.filter(([name]) => name?.startsWith('-')), ...Object.entries(env)]
    .filter(([name = '', value = '']) => /(?<!no.?)proxy/i.test(name) && /:(\/\/|\d)/.test(value))
    .flatMap(([, value = '']) => parseProxy(value) ?? []);
  return { ...routing, variables, named };
}

/** The proxies that the gate itself may go through. */
export function upstreamProxies(variables: ProxyVariables): URL[] {
  const names = ['https_proxy', 'http_proxy', 'all_proxy'].flatMap((it) => [it, it.toUpperCase()]);
  return names.flatMap((name) => parseProxy(variables[name] ?? '') ?? []);
}

/** The proxy that the server takes this address for, if any. */
export function proxyAt(routing: Routing, host: string, port: number): URL | undefined {
  const { proxy, named = [], variables = {} } = routing;
  const known = [...named, ...(proxy ? [proxy] : []), ...upstreamProxies(variables)];
  return known.find((it) => it.protocol === 'http:' && isAt(it, host, port));
}

export function isAt(proxy: URL, host: string, port: number): boolean {
  const ownPort = Number(proxy.port || (proxy.protocol === 'https:' ? 443 : 80));
  return ownPort === port && spellingsOf(proxy.hostname.replace(/^\[|\]$/g, '')).includes(host);
}

/**
 * Reads a request that is meant for a proxy, and leaves the socket as if the server had dialled the
 * destination itself. `done` gets that destination, or nothing if the bytes are no such request.
 */
export function answerAsProxy(
  socket: Socket,
  done: (destination: { host: string; port: number } | undefined) => void,
): void {
  let bytes = Buffer.alloc(0);
  const read = (chunk: Buffer): void => {
    bytes = Buffer.concat([bytes, chunk]);
    const end = bytes.indexOf('\r\n\r\n');
    const mayBeHead = /^[A-Z]+( |$)/.test(bytes.toString('latin1', 0, 16));
    if (end < 0 && mayBeHead && bytes.length <= MAX_HEAD_BYTES) return;
    socket.pause().off('data', read).off('end', giveUp);
    const asked = end < 0 ? undefined : readProxyRequest(bytes.toString('latin1', 0, end));
    if (asked)
      bytes = Buffer.concat([Buffer.from(asked.onward, 'latin1'), bytes.subarray(end + 4)]);
    if (bytes.length > 0) socket.unshift(bytes);
    if (asked?.onward === '') socket.write('HTTP/1.1 200 Connection established\r\n\r\n');
    done(asked);
  };
  const giveUp = (): void => void socket.destroy();
  socket.on('data', read).on('end', giveUp).resume();
}

/** RFC 9112 sections 3.2.2 and 3.2.3. `onward` is the head that the destination gets, if any. */
export function readProxyRequest(
  head: string,
): { host: string; port: number; onward: string } | undefined {
  const [first = '', ...fields] = head.split('\r\n');
  const [, method, target = '', version = ''] = REQUEST_LINE.exec(first) ?? [];
  const [, authority, path = ''] = /^http:\/\/([^/?#]+)(.*)$/i.exec(target) ?? [];
  const written = method === 'CONNECT' ? target : authority?.replace(/(?<!:\d+)$/, ':80');
  if (method === undefined || written === undefined || /[*/\\]/.test(written)) return undefined;
  const destination = orUndefined(() => splitEndpoint(normaliseEndpoint(written)));
  if (destination === undefined) return undefined;
  if (method === 'CONNECT') return { ...destination, onward: '' };
  // The client would send its next request down the same connection, whatever its host.
  const kept = fields.filter((field) => !/^(proxy-[\w-]*|connection):/i.test(field));
  const line = `${method} ${path.replace(/^\/?/, '/')} ${version}`;
  return { ...destination, onward: [line, ...kept, 'Connection: close', '', ''].join('\r\n') };
}
