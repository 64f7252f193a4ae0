import { X509Certificate } from 'node:crypto';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createSecureContext, Server as TlsServer } from 'node:tls';

import { readUserText } from '../../config/user-file.js';
import { AcleError, messageOf } from '../../errors/errors.js';
import { listen, type ListenAddress, parseListenAddress } from '../../http/listen.js';
import type { Limits } from '../limits.js';
import { Connections } from './connections.js';

/** Longer than a proxy's usual 60 s, so that it is never the gate that closes a reused connection. */
const KEEP_ALIVE_MS = 75_000;
const HEADERS_MS = 10_000;

/** The paths of two PEM files. */
export interface TlsFiles {
  readonly cert: string;
  readonly key: string;
}

interface KeyPair {
  readonly cert: string;
  readonly key: string;
}

export type Handler = (request: IncomingMessage, out: ServerResponse) => void;

export interface Listener {
  /** What was bound, as `http://HOST:PORT`. */
  readonly origin: string;
  /** The PEM certificate that it shows now, if it speaks TLS. */
  certificate(): string | undefined;
  /** Until this is called, requests are told to come back. */
  serve(handler: Handler): void;
  /** For new connections. @throws if the files are no good, and the old certificate stays */
  renewCertificate(tls: TlsFiles): Promise<void>;
  /** Takes no new connections. Each open one ends with its next response. */
  stopAccepting(): void;
  close(): void;
}

/** The listener of every HTTP service. It limits connections, and the time to send a request. */
export async function openListener(
  address: string | ListenAddress,
  tls: TlsFiles | undefined,
  limits: Limits,
  flag = '--listen',
): Promise<Listener> {
  let handler: Handler = (_request, out) => out.writeHead(503, { 'retry-after': '1' }).end();
  let pair = tls && (await readCertificate(tls));
  const server = await makeServer(pair, limits);
  const connections = new Connections(server, limits);
  server.on('request', (request, out) => {
    if (!connections.begin(request, out)) return;
    if (!server.listening) out.shouldKeepAlive = false;
    handler(request, out);
  });
  const at = typeof address === 'string' ? parseListenAddress(address) : address;
  const bound = await listen(server, at, flag);
  return {
    origin: `${tls ? 'https' : 'http'}://${bound}`,
    certificate: () => pair && new X509Certificate(pair.cert).toString(),
    serve: (given) => (handler = given),
    async renewCertificate(files) {
      if (!(server instanceof TlsServer)) return;
      pair = await readCertificate(files);
      server.setSecureContext(pair);
    },
    stopAccepting: () => server.close(),
    close: () => server.close().closeAllConnections(),
  };
}

async function makeServer(pair: KeyPair | undefined, { requestSeconds }: Limits): Promise<Server> {
  const requestTimeout = requestSeconds * 1000;
  const options = {
    requestTimeout,
    headersTimeout: Math.min(HEADERS_MS, requestTimeout),
    connectionsCheckingInterval: 1000,
    keepAliveTimeout: KEEP_ALIVE_MS,
  };
  if (pair === undefined) return createServer(options);
  const https = await import('node:https');
  return https.createServer({ ...options, ...pair, handshakeTimeout: HEADERS_MS });
}

async function readCertificate(tls: TlsFiles): Promise<KeyPair> {
  const cert = await readUserText(tls.cert, 'TLS certificate');
  const key = await readUserText(tls.key, 'TLS key');
  try {
    if ([cert, key].some((pem) => pem.trim() === '')) throw new Error('a file is empty');
    createSecureContext({ cert, key });
    return { cert, key };
  } catch (error) {
    const cause = `${tls.cert} and ${tls.key} are not a PEM certificate and its key (${messageOf(error)}).`;
    const advice = 'Check --tls-cert and --tls-key. The key must have no password.';
    throw new AcleError('input_invalid', `${cause} ${advice}`);
  }
}
