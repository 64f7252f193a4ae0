import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';

import { messageOf } from '../../../src/core/errors/errors.js';
import { proxyAdvice } from '../../../src/core/http/failure.js';
import {
  proxyFor,
  proxyLogin,
  type ProxyVariables,
  withProxy,
} from '../../../src/core/http/proxy.js';
import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { joinEndpoint, spaceOf } from '../../sandbox/address.js';
import { Refusal } from './refusal.js';
import { isAt, upstreamProxies } from './server-proxies.js';
import type { Routing } from './routing.js';

export type { Routing };

interface DirectRoute {
  readonly addresses: readonly string[];
  readonly port: number;
}

/** A checked way to an endpoint. */
export type Route =
  | DirectRoute
  | { readonly proxy: URL; readonly endpoint: string; readonly otherwise?: DirectRoute };

/**
 * Resolves an endpoint once, so that the addresses checked are the addresses dialled.
 * @throws {Refusal} if it leads somewhere that nobody named
 */
export async function findRoute(
  endpoint: string,
  isDeclared: boolean,
  routing: Routing,
): Promise<Route> {
  const { host, port } = splitEndpoint(endpoint);
  const variables = withProxy(routing.proxy?.href, routing.variables ?? {});
  if (upstreamProxies(variables).some((it) => isAt(it, host, port))) {
    throw new Refusal('a proxy, which leads to other hosts');
  }
  const mapped = routing.resolve.get(host);
  if (mapped !== undefined) return { addresses: [mapped.replace(/^\[(.*)\]$/, '$1')], port };
  if (host === 'localhost') return { addresses: ['127.0.0.1', '::1'], port };
  const space = isIP(host) === 0 ? undefined : spaceOf(host);
  if (space === 'special' && !isDeclared) throw new Refusal('a link-local or reserved address');
  if (space !== undefined && space !== 'public') return { addresses: [host], port };
  const proxy = await proxyTo(endpoint, variables, routing);
  const addresses = await addressesOf(host).catch((error: unknown) => {
    // Behind a proxy, outside names often resolve only there.
    if (proxy) return [];
    throw error;
  });
  const inside = addresses.find((address) => spaceOf(address) !== 'public');
  if (inside !== undefined) {
    throw new Refusal(`it resolves to ${inside}, which is not public and needs --resolve`);
  }
  if (proxy === undefined) return { addresses, port };
  // Proxies often tunnel only to port 443, and a database's client ignores their variables.
  const mayGoDirect = routing.proxy === undefined && port !== 443 && addresses.length > 0;
  return { proxy, endpoint, otherwise: mayGoDirect ? { addresses, port } : undefined };
}

/**
 * A proxy that only the server's own settings name is used if it is on a private network. An author
 * may have written those, and a public one would be sent all that the server sends.
 */
async function proxyTo(
  endpoint: string,
  variables: ProxyVariables,
  { asked, proxy }: Routing,
): Promise<URL | undefined> {
  if (asked && !proxy) {
    const addresses = await addressesOf(asked.hostname.replace(/^\[|\]$/g, ''));
    if (addresses.every((it) => ['private', 'loopback'].includes(spaceOf(it)))) return asked;
  }
  return proxyFor(
    new URL(`${endpoint.endsWith(':80') ? 'http' : 'https'}://${endpoint}`),
    variables,
  );
}

async function addressesOf(host: string): Promise<string[]> {
  if (isIP(host) !== 0) return [host];
  return (await lookup(host, { all: true })).map(({ address }) => address);
}

export async function dial(route: Route, signal: AbortSignal): Promise<Socket> {
  if ('proxy' in route) {
    return throughProxy(route.proxy, route.endpoint, signal).catch((error: unknown) => {
      if (route.otherwise) return dial(route.otherwise, signal);
      const why = messageOf(error);
      throw new Error(`${why}. ${proxyAdvice(why, route.proxy).slice(0, -1)}`);
    });
  }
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
  const login = proxyLogin(proxy);
  const headers = { host: endpoint, ...(login && { 'proxy-authorization': login }) };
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
