import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { TLSSocket } from 'node:tls';

import { messageOf, systemCode } from '../../../src/core/errors/errors.js';
import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { Refusal } from '../egress/refusal.js';
import type { ConnectionGuard } from '../egress/tunnel.js';
import type { Authority } from './authority.js';
import { Breach, lineOf, uninspectable } from './breach.js';
import { type Clearance, Onward } from './forward.js';
import { type Outbound, RequestReader } from './outbound.js';
import type { Scrubber } from './secrets.js';

const TLS_HANDSHAKE = 0x16;
/** A client that waits this long for the other end to speak first is not speaking HTTP. */
const OPENING_MS = 10_000;
const UNKNOWN_AUTHORITY = /SELF_SIGNED|^UNABLE_TO_(?:GET_ISSUER|VERIFY_LEAF)/;
const TRUST_ADVICE = 'To trust a private authority, start acle with NODE_EXTRA_CA_CERTS';

export interface Examiner {
  /** @throws {Breach} */
  examine(request: Outbound): Clearance;
  /** `line` is the method and path, if there was a request. */
  refused(breach: Breach, endpoint: string, line?: string): void;
}

interface Connection {
  readonly endpoint: string;
  readonly isEncrypted: boolean;
  readonly guard: ConnectionGuard;
  readonly onward: Onward;
}

/** Plays the real server to the workload, and lets only whole, examined requests go on. */
export class Interceptor {
  readonly #connections = new WeakMap<Duplex, Connection>();
  readonly #reader: RequestReader;
  readonly #server = createServer({ requireHostHeader: false, insecureHTTPParser: false });

  constructor(
    private readonly authority: Authority,
    private readonly examiner: Examiner,
    private readonly scrubber: Scrubber | undefined,
    limit: number,
  ) {
    this.#reader = new RequestReader(limit);
    // Closing an idle connection would race with the client's next request on it.
    this.#server.keepAliveTimeout = 0;
    this.#server
      .on('request', (incoming, reply) => void this.#serve(incoming, reply))
      .on('connect', (_incoming, socket) => this.#drop(socket, 'a request meant for a proxy'))
      .on('clientError', (error, socket) => {
        const code = systemCode(error) ?? '';
        const isGarbled = code.startsWith('HPE_') && code !== 'HPE_INVALID_EOF_STATE';
        this.#drop(socket, isGarbled ? 'what is not HTTP/1' : undefined);
      });
  }

  async carry(socket: Socket, endpoint: string, guard: ConnectionGuard): Promise<void> {
    const closing = new AbortController();
    socket.once('close', () => closing.abort());
    try {
      const isEncrypted = (await firstByte(socket.setNoDelay(), closing.signal)) === TLS_HANDSHAKE;
      const inside = isEncrypted ? await this.#endTls(socket, endpoint, closing.signal) : socket;
      const to = { endpoint, isEncrypted };
      const onward = new Onward(to, () => guard.dial(closing.signal), this.scrubber);
      inside.once('close', () => onward.destroy());
      this.#connections.set(inside, { ...to, guard, onward });
      this.#server.emit('connection', inside);
      inside.resume();
    } catch (error) {
      if (!closing.signal.aborted || systemCode(error)?.startsWith('ERR_SSL')) {
        const advice = 'An inspected endpoint needs HTTP/1 and a client that trusts SSL_CERT_FILE';
        guard.failed(new Error(`${systemCode(error) ?? messageOf(error)}. ${advice}`));
      }
      socket.destroy();
    }
  }

  async #endTls(socket: Socket, endpoint: string, signal: AbortSignal): Promise<TLSSocket> {
    const secureContext = await this.authority.contextFor(splitEndpoint(endpoint).host);
    signal.throwIfAborted();
    const secure = new TLSSocket(socket, {
      isServer: true,
      secureContext,
      ALPNProtocols: ['http/1.1'],
    });
    secure.on('error', () => secure.destroy());
    await once(secure, 'secure', { signal });
    return secure;
  }

  async #serve(incoming: IncomingMessage, reply: ServerResponse): Promise<void> {
    const connection = this.#connections.get(incoming.socket);
    if (connection === undefined) return void reply.destroy();
    const { endpoint, isEncrypted, guard, onward } = connection;
    try {
      let answer: IncomingMessage | undefined;
      await this.#reader.read(incoming, { endpoint, isEncrypted }, async (request) => {
        if (guard.askToOpen && !guard.isOpen()) await guard.askToOpen();
        const isOpen = guard.isOpen();
        guard.moved(isOpen);
        if (!isOpen) throw new Refusal('a connection kept from an earlier call');
        answer = await onward.send(request, this.examiner.examine(request));
      });
      if (answer) await onward.relay(answer, reply);
    } catch (error) {
      this.#fail(error, connection, reply);
    }
  }

  #fail(error: unknown, { endpoint, guard }: Connection, reply: ServerResponse): void {
    const { method = '', url = '', socket } = reply.req;
    if (error instanceof Breach) {
      this.examiner.refused(error, endpoint, lineOf(method, url));
      refuse(reply, error.code === 'limit_exceeded' ? 413 : 403, error.reason);
      return;
    }
    // The client is left to meet a broken connection as it would without the gate, and to retry.
    const isBroken = reply.headersSent || socket.destroyed || systemCode(error) === 'ECONNRESET';
    if (isBroken && !(error instanceof Refusal)) {
      if (systemCode(error)?.startsWith('Z_'))
        guard.failed(new Error('its answer does not unpack'));
      return void socket.destroy();
    }
    const code = systemCode(error) ?? '';
    guard.failed(UNKNOWN_AUTHORITY.test(code) ? new Error(`${code}. ${TRUST_ADVICE}`) : error);
    refuse(reply, 502, systemCode(error) ?? messageOf(error));
  }

  #drop(socket: Duplex, what: string | undefined): void {
    const connection = this.#connections.get(socket);
    if (connection && what) this.examiner.refused(uninspectable(what), connection.endpoint);
    socket.destroy();
  }
}

async function firstByte(socket: Socket, signal: AbortSignal): Promise<number | undefined> {
  const silence = setTimeout(() => socket.destroy(new Error('nothing was sent')), OPENING_MS);
  await once(socket, 'readable', { signal }).finally(() => clearTimeout(silence));
  const opening = socket.read() as Buffer | null;
  if (opening !== null) socket.unshift(opening);
  return opening?.[0];
}

function refuse(reply: ServerResponse, status: number, reason: string): void {
  // The real server's own words for its status may be what could not be written.
  reply.writeHead(status, STATUS_CODES[status], {
    'Content-Type': 'application/json',
    Connection: 'close',
  });
  reply.end(JSON.stringify({ message: `acle did not pass this request on: ${reason}` }));
}
