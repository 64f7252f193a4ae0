import { X509Certificate } from 'node:crypto';
import {
  createServer,
  type IncomingMessage,
  type Server,
  type ServerResponse,
  STATUS_CODES,
} from 'node:http';
import type { Duplex } from 'node:stream';
import { createSecureContext, Server as TlsServer } from 'node:tls';

import { readUserText } from '../../config/user-file.js';
import { AcleError, messageOf, systemCode } from '../../errors/errors.js';
import { listen, type ListenAddress, parseListenAddress } from '../../http/listen.js';
import type { Limits } from '../limits.js';
import { response, toRpcError, writeMessage } from '../message.js';

/** Longer than a proxy's usual 60 s, so that it is never the gate that closes a reused connection. */
const KEEP_ALIVE_MS = 75_000;
const HEADERS_MS = 10_000;

/** The paths of two PEM files. */
export interface TlsFiles {
  readonly cert: string;
  readonly key: string;
}

/** What those files hold. */
type KeyPair = TlsFiles;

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

/** Closing over unread input resets a connection, which could lose the refusal. */
const LINGER_MS = 1000;

/**
 * Holds a server to `limits.connections`, and names the setting to a sender that is too slow. At
 * the limit, the connection that has gone longest without a request makes room, so connections
 * that say nothing can't keep callers out.
 */
class Connections {
  readonly #open = new Set<Duplex>();
  /** Those with no request under way, oldest first. */
  readonly #waiting = new Set<Duplex>();
  readonly #latest = new WeakMap<Duplex, ServerResponse>();

  constructor(
    private readonly server: Server,
    private readonly limits: Pick<Limits, 'connections' | 'requestSeconds'>,
  ) {
    // The rest is for those that are being told of the limit, or are in a TLS handshake.
    server.maxConnections = 2 * limits.connections;
    const event = server instanceof TlsServer ? 'secureConnection' : 'connection';
    server.on(event, (socket: Duplex) => this.#accept(socket));
    server.on('clientError', (error, socket) => this.#fail(error, socket));
  }

  /** False if the request's connection was turned away, and it must not be served. */
  begin({ socket }: IncomingMessage, out: ServerResponse): boolean {
    if (!this.#open.has(socket)) return false;
    this.#waiting.delete(socket);
    this.#latest.set(socket, out);
    out.on('finish', () => {
      if (this.#latest.get(socket) === out && this.#open.has(socket)) this.#waiting.add(socket);
    });
    return true;
  }

  #accept(socket: Duplex): void {
    this.#open.add(socket);
    this.#waiting.add(socket);
    socket.once('close', () => this.#forget(socket));
    const { connections } = this.limits;
    if (this.#open.size <= connections) return;
    const [oldest = socket] = this.#waiting;
    const why = `${connections} connections are open. Try again, or raise limits.connections.`;
    this.#turnAway(oldest, 503, new AcleError('limit_exceeded', why));
  }

  #fail(error: Error, socket: Duplex): void {
    const code = systemCode(error);
    if (code === 'ERR_HTTP_REQUEST_TIMEOUT') {
      const [all, head] = [this.limits.requestSeconds, this.server.headersTimeout / 1000];
      const cause = `A request has ${all} s to arrive, and its headers ${head} s.`;
      const why = `${cause} Send it faster, or raise limits.requestSeconds.`;
      this.#turnAway(socket, 408, new AcleError('limit_exceeded', why));
    } else if (code === 'HPE_HEADER_OVERFLOW') {
      const why = "The headers are over Node's --max-http-header-size. Send less, or raise it.";
      this.#turnAway(socket, 431, new AcleError('limit_exceeded', why));
    } else if (code?.startsWith('HPE_')) {
      this.#turnAway(socket, 400, new AcleError('input_invalid', 'The request is not HTTP/1.1.'));
    } else {
      socket.destroy();
    }
  }

  #turnAway(socket: Duplex, status: number, error: AcleError): void {
    if (!this.#forget(socket)) return;
    const out = this.#latest.get(socket);
    // The refusal says that nothing ran, so it must not pass for the answer to a whole request.
    const isUnanswered = out && !out.writableFinished && (out.headersSent || out.req.complete);
    if (isUnanswered || !socket.writable) {
      socket.destroy();
      return;
    }
    const body = writeMessage(response(null, { error: toRpcError(error) }));
    const head = [
      `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}`,
      'connection: close',
      'content-type: application/json',
      `content-length: ${Buffer.byteLength(body)}`,
    ];
    // Nor may the rest of a slow request still be served.
    out?.req.removeAllListeners('end').pause();
    socket.end(`${head.join('\r\n')}\r\n\r\n${body}`);
    setTimeout(() => socket.destroy(), LINGER_MS).unref();
  }

  #forget(socket: Duplex): boolean {
    this.#waiting.delete(socket);
    return this.#open.delete(socket);
  }
}
