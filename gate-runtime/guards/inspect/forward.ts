import { once } from 'node:events';
import { Agent, type IncomingMessage, request, type ServerResponse } from 'node:http';
import { isIP, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { connect } from 'node:tls';

import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { decodableOf, decodersFor } from './codings.js';
import { endToEndHeaders, type Header, type Outbound } from './outbound.js';
import type { Head, Scrubber } from './secrets.js';

/** An answer up to this size goes back in one write, which costs less than a stream. */
const SMALL_BYTES = 64 * 1024;

/** A request that may leave. */
export interface Clearance extends Head {
  /** Called once there is a connection, so that what never left counts for nothing. */
  spend(): Promise<void>;
}

type Dialled = (error: Error | null, socket: Duplex) => void;

/** The gate's own connection to the real server, on behalf of one connection of the workload's. */
export class Onward extends Agent {
  constructor(
    private readonly to: Pick<Outbound, 'endpoint' | 'isEncrypted'>,
    private readonly dial: () => Promise<Socket>,
    private readonly scrubber: Scrubber | undefined,
  ) {
    super({ keepAlive: true, maxSockets: 1 });
  }

  override createConnection(_options: unknown, done?: Dialled): undefined {
    this.#connect().then(
      (socket) => done?.(null, socket),
      (error: unknown) => (done as ((error: unknown) => void) | undefined)?.(error),
    );
  }

  /** Gives the answer as soon as its head has come. */
  async send({ method, body }: Outbound, clearance: Clearance): Promise<IncomingMessage> {
    const outgoing = request({ agent: this, method, path: clearance.target, setHost: false });
    outgoing.on('error', () => undefined);
    try {
      for (const [name, value] of clearance.headers) {
        const isNarrowed = this.scrubber && name.toLowerCase() === 'accept-encoding';
        outgoing.appendHeader(name, isNarrowed ? decodableOf(value) : value);
      }
      if (body.length > 0) outgoing.setHeader('Content-Length', body.length);
      await once(outgoing, 'socket');
      await clearance.spend();
      if (outgoing.destroyed) throw new Error('the connection closed');
      const [answer] = (await once(outgoing.end(body), 'response')) as [IncomingMessage];
      return answer;
    } catch (error) {
      outgoing.destroy();
      throw error;
    }
  }

  /** Streams the answer back. With secrets to take out, it goes decompressed. */
  async relay(answer: IncomingMessage, reply: ServerResponse): Promise<void> {
    const { scrubber } = this;
    const { statusCode = 502, statusMessage = '', headers } = answer;
    const length = headers['content-length'];
    const sized: Header[] = length === undefined ? [] : [['Content-Length', length]];
    const isBare = reply.req.method === 'HEAD' || statusCode === 204 || statusCode === 304;
    const isScrubbed = scrubber !== undefined && !isBare;
    const decoders = isScrubbed ? decodersFor(headers['content-encoding']) : [];
    if (decoders === undefined || !/^chunked$/i.test(headers['transfer-encoding'] ?? 'chunked')) {
      answer.destroy();
      throw new Error('its answer is in a coding that the gate cannot read');
    }
    const kept = isScrubbed
      ? endToEndHeaders(answer).filter(([name]) => name.toLowerCase() !== 'content-encoding')
      : [...endToEndHeaders(answer), ...sized];
    const clean = (text: string): string => scrubber?.text(text) ?? text;
    const head = kept.flat().map(clean);
    if (decoders.length === 0 && !isBare && Number(length) <= SMALL_BYTES) {
      const body = Buffer.from(clean(await wholeText(answer)), 'latin1');
      const resized = isScrubbed ? ['Content-Length', `${body.length}`] : [];
      reply.writeHead(statusCode, clean(statusMessage), [...head, ...resized]).end(body);
      return;
    }
    reply.writeHead(statusCode, clean(statusMessage), head).flushHeaders();
    await pipeline([answer, ...decoders, ...(isScrubbed ? [scrubber.stream()] : []), reply]);
  }

  /** The name to verify is the endpoint's, whatever the workload's own hello said. */
  async #connect(): Promise<Socket> {
    const socket = await this.dial();
    socket.on('error', () => undefined).allowHalfOpen = false;
    if (!this.to.isEncrypted) return socket;
    const { host } = splitEndpoint(this.to.endpoint);
    const servername = isIP(host) === 0 ? host : undefined;
    // Said outright, so that NODE_TLS_REJECT_UNAUTHORIZED can't send a secret to a stranger.
    const checked = { rejectUnauthorized: true, ALPNProtocols: ['http/1.1'] };
    const secure = connect({ socket, host, servername, ...checked });
    secure.on('error', () => undefined);
    await once(secure, 'secureConnect');
    return secure;
  }
}

function wholeText(answer: IncomingMessage): Promise<string> {
  let text = '';
  return new Promise((resolve, reject) => {
    answer.on('data', (chunk: Buffer) => (text += chunk.toString('latin1')));
    answer.on('end', () => resolve(text)).on('error', reject);
  });
}
