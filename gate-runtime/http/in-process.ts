import { AcleError, asAcleError, cancellation } from '../../src/core/errors/errors.js';
import type { GateConnection, GateLink, LinkOptions } from '../../src/core/host/connection.js';
import { randomId } from '../../src/core/json/digest.js';
import type { Json } from '../../src/core/json/json.js';
import { type Channel, Exchange, Session } from '../../src/core/mcp/conversation.js';
import { Allowances } from '../../src/core/mcp/http/allowances.js';
import type { Visitor } from '../../src/core/mcp/http/endpoint.js';
import { HttpRefusal, tooLarge } from '../../src/core/mcp/http/incoming.js';
import { type Limits, MAX_WAITING, RECEIPT_ROOM_BYTES } from '../../src/core/mcp/limits.js';
import {
  type Answer,
  type Message,
  type Notification,
  parseMessage,
  type Request,
  response,
  type Response,
  toRpcError,
  writeMessage,
} from '../../src/core/mcp/message.js';
import { statelessProfile } from '../../src/core/mcp/revision.js';
import { type Arrival, GateConversation, type GateParts, visitorWith } from './conversation.js';

/**
 * The connection to a gate in the Host's own process. It needs no listener, and skips no check:
 * each message crosses as text, with its token and proof, and within the same limits as over HTTP.
 */
export class InProcessConnection implements GateConnection {
  readonly isInProcess = true;
  readonly #allowances: Allowances;
  readonly #sessions = new Set<Session<Arrival>>();
  #closed = false;

  constructor(
    readonly url: URL,
    private readonly parts: GateParts,
    private readonly limits: Limits,
    readonly document: (name: string) => Promise<Json>,
  ) {
    this.#allowances = new Allowances(limits);
  }

  link(options: LinkOptions): GateLink {
    return new InProcessLink(this, options);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#sessions].map((session) => this.end(session)));
  }

  /** With no channel, the session is for one request. */
  begin(channel: Channel | undefined, revision: string | undefined): Session<Arrival> {
    if (this.#closed) throw new AcleError('unreachable', 'The gate has stopped.', { ran: false });
    const conversation = new GateConversation(() => this.parts, channel, revision);
    const session = new Session(conversation, this.parts.log);
    this.#sessions.add(session);
    return session;
  }

  async end(session: Session<Arrival>): Promise<void> {
    if (this.#sessions.delete(session)) await session.close();
  }

  /** Authenticates and reads one message, as the HTTP endpoint does, and then has it served. */
  async toGate<M extends Message, T>(
    message: M,
    { credentials }: LinkOptions,
    serve: (read: M, arrival: Arrival) => Promise<T>,
  ): Promise<T> {
    const text = writeMessage(message);
    const authenticate = async (mayRetry: boolean): Promise<Visitor<Arrival>> => {
      const headers = await credentials.headers('POST', this.url, { message, body: text });
      const { authorization, dpop: proof } = headers;
      const shown = { method: 'POST', authorization, proof };
      return visitorWith(shown, this.parts.trust).catch((error: unknown) => {
        if (mayRetry && isRefusedToken(error) && credentials.rejected(headers))
          return authenticate(false);
        throw error;
      });
    };
    const visitor = await authenticate(true);
    const share = this.#allowances.enter(visitor.owner);
    try {
      const body = Buffer.from(text);
      if (body.length > this.limits.messageBytes) throw tooLarge(this.limits.messageBytes);
      share.hold(body.length);
      const read = (await share.read(body)) as M;
      return await serve(read, visitor.context(body));
    } finally {
      share.release();
    }
  }

  /** The Host's own copy of a message from the gate. */
  toHost<M extends Message>(message: M): M {
    const [text, maxBytes] = [writeMessage(message), this.limits.messageBytes + RECEIPT_ROOM_BYTES];
    if (Buffer.byteLength(text) <= maxBytes) return parseMessage(text) as M;
    const why = `A response is over ${maxBytes} bytes. Raise limits.messageBytes.`;
    throw new AcleError('limit_exceeded', why);
  }
}

class InProcessLink implements GateLink {
  session: string | undefined;
  revision: string | undefined;
  #kept: Session<Arrival> | undefined;

  constructor(
    private readonly gate: InProcessConnection,
    private readonly options: LinkOptions,
  ) {
    this.revision = options.revision;
  }

  request(request: Request, hosts?: Exchange): Promise<Answer> {
    return new Promise((resolve, reject) => {
      let isOpen = true;
      const abort = (reason: AcleError): void => {
        isOpen = false;
        reject(reason);
        exchange.cancel();
      };
      const fail = (error: unknown): void => abort(asAcleError(error).with({ ran: true }));
      const exchange = new Exchange((related) => {
        try {
          if (isOpen) hosts?.emit(this.gate.toHost(related));
        } catch (error) {
          fail(error);
        }
      });
      hosts?.onCancel(() => isOpen && abort(cancellation()));
      this.gate
        .toGate(request, this.options, (read, arrival) => this.#serve(read, exchange, arrival))
        .catch((error: unknown) => {
          const failure = error instanceof HttpRefusal ? error.failure : error;
          return response(request.id, { error: toRpcError(failure) });
        })
        .then((sent) => {
          isOpen = false;
          if (sent) return this.gate.toHost(sent).answer;
          throw new AcleError('unreachable', 'The gate stopped before it answered.');
        })
        .then(resolve, fail);
    });
  }

  async send(message: Exclude<Message, Request>): Promise<void> {
    const kept = this.#kept;
    if (kept === undefined) return;
    await this.gate
      .toGate(message, this.options, (read, arrival) => kept.accept(read, arrival))
      .catch(() => undefined);
  }

  async close(): Promise<void> {
    if (this.#kept) await this.gate.end(this.#kept);
  }

  async #serve(
    request: Request,
    exchange: Exchange,
    arrival: Arrival,
  ): Promise<Response | undefined> {
    const isStateless = statelessProfile(request.params) !== undefined;
    if (!isStateless && request.method === 'initialize')
      return this.#open(request, exchange, arrival);
    if (!isStateless && this.#kept) return this.#kept.request(request, exchange, arrival);
    const session = this.gate.begin(undefined, this.revision);
    return session.request(request, exchange, arrival).finally(() => this.gate.end(session));
  }

  /** What the server sends meanwhile waits until the client has its answer to `initialize`. */
  async #open(
    request: Request,
    exchange: Exchange,
    arrival: Arrival,
  ): Promise<Response | undefined> {
    const { unprompted } = this.options;
    const waiting: (Request | Notification)[] = [];
    let isListening = false;
    const send: Channel['send'] = (message) => {
      try {
        if (isListening && this.#kept === session) unprompted?.(this.gate.toHost(message));
        else if (unprompted && !isListening && waiting.push(message) > MAX_WAITING) waiting.shift();
      } catch {
        // No request is there to fail, so a message that is too large is dropped.
      }
    };
    const session = this.gate.begin({ send, isListening: () => isListening }, undefined);
    const sent = await session.request(request, exchange, arrival);
    const result = sent?.answer.result;
    if (result === undefined) return this.gate.end(session).then(() => sent);
    const replaced = this.#kept;
    [this.#kept, this.session] = [session, randomId()];
    if (typeof result['protocolVersion'] === 'string') this.revision = result['protocolVersion'];
    if (replaced && !replaced.busy) await this.gate.end(replaced);
    setImmediate(() => {
      isListening = unprompted !== undefined;
      waiting.splice(0).forEach(send);
    });
    return sent;
  }
}

function isRefusedToken(error: unknown): boolean {
  return error instanceof AcleError && error.exitStatus !== 4 && !('scope' in error.details);
}
