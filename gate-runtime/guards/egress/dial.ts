import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';

import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { joinEndpoint, spaceOf } from '../../sandbox/address.js';
import { Refusal } from './refusal.js';

export interface Routing {
  /** From `--resolve NAME=ADDRESS`. */
  readonly resolve: ReadonlyMap<string, string>;
  /** The operator's HTTP proxy, for public destinations. */
  readonly proxy?: URL;
}

/** A checked way to an endpoint. */
export type Route =
  | { readonly addresses: readonly string[]; readonly port: number }
  | { readonly proxy: URL; readonly endpoint: string };

/**
 * Resolves an endpoint once, so that the addresses checked are the addresses dialled.
 * @throws {Refusal} if it leads somewhere that nobody named
 */
export async function findRoute(
  endpoint: string,
  isDeclared: boolean,
  { resolve, proxy }: Routing,
): Promise<Route> {
  const { host, port } = splitEndpoint(endpoint);
  const mapped = resolve.get(host);
  if (mapped !== undefined) return { addresses: [mapped.replace(/^\[(.*)\]$/, '$1')], port };
  if (host === 'localhost') return { addresses: ['127.0.0.1', '::1'], port };
  if (isIP(host) !== 0) {
    const space = spaceOf(host);
    if (space === 'special' && !isDeclared) throw new Refusal('a link-local or reserved address');
    return proxy && space === 'public' ? { proxy, endpoint } : { addresses: [host], port };
  }
  const found = await lookup(host, { all: true }).catch((error: unknown) => {
    // Behind a proxy, outside names often resolve only there.
    if (proxy) return [];
    throw error;
  });
  const addresses = found.map(({ address }) => address);
  const inside = addresses.find((address) => spaceOf(address) !== 'public');
  if (inside !== undefined) {
    throw new Refusal(`it resolves to ${inside}, which is not public and needs --resolve`);
  }
  return proxy ? { proxy, endpoint } : { addresses, port };
}

export async function dial(route: Route, signal: AbortSignal): Promise<Socket> {
  if ('proxy' in route) return throughProxy(route.proxy, route.endpoint, signal);
  const all = route.addresses.map((address) => ({ address, family: isIP(address) }));
  const socket = connect({
    host: 'checked.invalid',
    port: route.port,
    lookup: (_name, _options, done) => setImmediate(done, null, all),
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: 1000,
    allowHalfOpen: true,
    noDelay: true,
    signal,
  });
  await once(socket, 'connect');
  return socket;
}

async function throughProxy(proxy: URL, endpoint: string, signal: AbortSignal): Promise<Socket> {
  const { request } = await (proxy.protocol === 'https:'
    ? import('node:https')
    : import('node:http'));
  const login = decodeURIComponent(`${proxy.username}:${proxy.password}`);
  const basic = `Basic ${Buffer.from(login).toString('base64')}`;
  const headers = { host: endpoint, ...(login === ':' ? {} : { 'proxy-authorization': basic }) };
  const { host } = splitEndpoint(joinEndpoint(proxy.hostname, 0));
  const servername = isIP(host) === 0 ? host : '';
  const options = { method: 'CONNECT', path: endpoint, headers, agent: false, servername, signal };
  return new Promise((resolve, reject) => {
    request(proxy.origin, options)
      .on('error', reject)
      .on('connect', ({ statusCode = 0 }, socket, early) => {
        if (statusCode >= 200 && statusCode < 300) {
          if (early.length > 0) socket.unshift(early);
          resolve(socket.setNoDelay());
        } else {
          socket.destroy();
          reject(new Error(`the proxy answered ${statusCode}`));
        }
      })
      .end();
  });
}
