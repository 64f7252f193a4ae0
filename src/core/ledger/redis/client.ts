import { Cluster, Redis, type RedisOptions, SentinelConnector } from 'ioredis';

import type { Endpoint, RedisAddress } from './address.js';
import type { TlsFor } from './tls.js';

const retryMs = (attempt: number): number => Math.min(attempt * 50, 500);

export function clientFor(address: RedisAddress, tlsFor: TlsFor | undefined): Redis | Cluster {
  const { kind, endpoints, username, password, sentinelPassword, timeoutMs } = address;
  const options = {
    ...(tlsFor && { tls: tlsFor(kind === 'standalone' ? endpoints[0].host : undefined) }),
    ...(username && { username }),
    ...(password && { password }),
    connectTimeout: timeoutMs,
    commandTimeout: timeoutMs,
    // Ends a connection whose other side vanished without a word.
    socketTimeout: 2 * timeoutMs,
    disconnectTimeout: 100,
    maxRetriesPerRequest: 0,
    autoResendUnfulfilledCommands: false,
  } satisfies RedisOptions;
  if (kind === 'cluster') {
    const withTls = (node: Endpoint): Endpoint => ({
      ...node,
      ...(tlsFor && { tls: tlsFor(node.host) }),
    });
    return new Cluster(endpoints.map(withTls), {
      ...(tlsFor && { natMap: (key: string) => withTls(endpointIn(key)) }),
      redisOptions: options,
      enableOfflineQueue: false,
      clusterRetryStrategy: retryMs,
      slotsRefreshTimeout: timeoutMs,
      // A certificate names the host, not its address.
      dnsLookup: (host, found) => found(null, host),
    });
  }
  const sentinels = {
    sentinels: [...endpoints],
    name: address.primary,
    sentinelRetryStrategy: retryMs,
    sentinelCommandTimeout: timeoutMs,
    failoverDetector: true,
    ...(sentinelPassword && { sentinelPassword }),
    ...(address.sentinelUsername && { sentinelUsername: address.sentinelUsername }),
    ...(tlsFor && {
      enableTLSForSentinelMode: true,
      Connector: namingConnector(tlsFor),
      // What this gives for the primary goes to `tls.connect`.
      natMap: (key: string) => ({ ...endpointIn(key), ...tlsFor(endpointIn(key).host) }),
    }),
  };
  return new Redis({
    ...options,
    ...(kind === 'sentinel' ? sentinels : endpoints[0]),
    db: address.database,
    enableOfflineQueue: false,
    retryStrategy: retryMs,
    reconnectOnError: ({ message }) => message.startsWith('READONLY'),
  });
}

function endpointIn(key: string): Endpoint {
  const colon = key.lastIndexOf(':');
  return { host: key.slice(0, colon), port: Number(key.slice(colon + 1)) };
}

/** ioredis has one set of TLS options for all Sentinels, and each must be sent its own name. */
function namingConnector(tlsFor: TlsFor): RedisOptions['Connector'] {
  type Connect = (sentinel: Partial<Endpoint>, options?: RedisOptions) => unknown;
  return class extends SentinelConnector {
    constructor(options: unknown) {
      super(options as ConstructorParameters<typeof SentinelConnector>[0]);
      const own = this as unknown as { connectToSentinel: Connect };
      const connect = own.connectToSentinel.bind(this);
      own.connectToSentinel = (at, more) => connect(at, { ...more, tls: tlsFor(at.host) });
    }
  };
}
