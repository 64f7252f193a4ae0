import { X509Certificate } from 'node:crypto';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createSecureContext, Server as TlsServer } from 'node:tls';

import { readUserFile } from '../../src/core/config/user-file.js';
import { AcleError, messageOf } from '../../src/core/errors/errors.js';
import {
  isLoopbackHost,
  listen,
  localSpellings,
  parseListenAddress,
} from '../../src/core/http/listen.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { quote } from '../../src/core/text/text.js';
import { Connections } from './connections.js';
import type { Settings } from './settings.js';

/** Longer than a proxy's usual 60 s, so that it is never the gate that closes a reused connection. */
const KEEP_ALIVE_MS = 75_000;
const HEADERS_MS = 10_000;

type TlsFiles = NonNullable<Settings['tls']>;

interface KeyPair {
  readonly cert: Buffer;
  readonly key: Buffer;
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

export async function openListener(
  address: string,
  tls: Settings['tls'],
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
  const bound = await listen(server, parseListenAddress(address), flag);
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

/** Access tokens and the admin credential may leave this machine only inside TLS. */
export function checkEncrypted({ listen, adminListen, tls, publicUrl = '' }: Settings): void {
  if (tls !== undefined) return;
  if (isExposed(listen) && !/^https:/i.test(publicUrl)) {
    const cause = `On ${String(listen)}, callers' tokens would cross the network unencrypted.`;
    const advice = 'Give --tls-cert and --tls-key, or an https --public-url if a proxy adds TLS.';
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  if (isExposed(adminListen)) {
    const cause = `On ${String(adminListen)}, the admin routes would be served unencrypted.`;
    const advice = 'Give --tls-cert and --tls-key, or keep --admin-listen on loopback.';
    throw new AcleError('usage', `${cause} ${advice}`);
  }
}

/** Whether other machines could connect to this listen address. */
export function isExposed(address: string | number = 0): boolean {
  return !isLoopbackHost(parseListenAddress(String(address)).host);
}

/** A server's URL, then its other spellings on this machine. */
export function urlsOf(
  name: string,
  origin: string,
  publicUrl: string | undefined,
): [string, ...string[]] {
  const route = name === '' ? '/mcp' : `/${name}/mcp`;
  const local = localSpellings(new URL(route, origin)).map(({ href }) => href);
  if (publicUrl === undefined) return [new URL(route, origin).href, ...local.slice(1)];
  const url = URL.canParse(publicUrl) ? new URL(publicUrl) : undefined;
  const base = url && /^https?:$/.test(url.protocol) && /^(.*)\/mcp\/?$/.exec(url.pathname)?.[1];
  if (url === undefined || typeof base !== 'string') {
    const advice = 'Write it like https://gate.example.com/mcp.';
    throw new AcleError(
      'usage',
      `--public-url ${quote(publicUrl)} must be an http or https URL that ends in /mcp. ${advice}`,
    );
  }
  return [url.origin + base + route, ...local];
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
  const cert = await readUserFile(tls.cert, 'TLS certificate');
  const key = await readUserFile(tls.key, 'TLS key');
  try {
    createSecureContext({ cert, key });
    return { cert, key };
  } catch (error) {
    const cause = `${tls.cert} and ${tls.key} are not a PEM certificate and its key (${messageOf(error)}).`;
    throw new AcleError('input_invalid', `${cause} Check --tls-cert and --tls-key.`);
  }
}
