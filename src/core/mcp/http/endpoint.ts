import type { IncomingMessage, ServerResponse } from 'node:http';

import type { Log } from '../../errors/log.js';
import { type JsonObject, objectOf } from '../../json/json.js';
import { type Channel, type Conversation, Exchange, Session } from '../conversation.js';
import type { Limits } from '../limits.js';
import type { Message, Request, Response } from '../message.js';
import * as rpc from '../message.js';
import { statelessProfile } from '../revision.js';
import { type AllowanceLimits, Allowances, type Share } from './allowances.js';
import { checkHeaders, type InputSchemas, REVISION_HEADER, SESSION_HEADER } from './headers.js';
import { readBody, refusal, sendFailure } from './incoming.js';
import { Reply } from './reply.js';
import { type HttpSession, Sessions } from './sessions.js';

/** An authenticated request. */
export interface Visitor<Context> {
  /** Sessions belong to this, so a refreshed token keeps them and a stranger's can't take them. */
  readonly owner: string;
  context(body: Buffer): Context;
}

export interface EndpointOptions<Context> {
  /** Runs before the body is read. @throws HttpRefusal */
  authenticate(request: IncomingMessage): Promise<Visitor<Context>>;
  /** With no channel, the conversation is one request, outside any session. */
  converse(channel: Channel | undefined, revision: string | undefined): Conversation<Context>;
  /** The `WWW-Authenticate` header for an error that more scopes would mend. */
  challenge?(error: JsonObject, request: IncomingMessage): string | undefined;
  readonly inputSchemas: InputSchemas;
  readonly limits: AllowanceLimits & Pick<Limits, 'sessions' | 'messageBytes'>;
  readonly log: Log;
  readonly newSessionId?: () => string;
}

/** The server's side of Streamable HTTP, for both eras. */
export class McpEndpoint<Context> {
  readonly #sessions: Sessions<Context>;
  readonly #allowances: Allowances;

  constructor(private readonly options: EndpointOptions<Context>) {
    this.#sessions = new Sessions(options.limits, options.log, options.newSessionId);
    this.#allowances = new Allowances(options.limits);
  }

  /** Never rejects. `read` is the body, if someone has read it already. */
  async handle(request: IncomingMessage, out: ServerResponse, read?: Buffer): Promise<void> {
    let message: Message | undefined;
    let share: Share | undefined;
    try {
      const visitor = await this.options.authenticate(request);
      share = this.#allowances.enter(visitor.owner);
      if (request.method !== 'POST') {
        await this.#handleSession(request, out, visitor.owner, share);
        return;
      }
      if (!/^application\/json\s*(;|$)/i.test(request.headers['content-type'] ?? '')) {
        throw refusal(415, 'Send the message with Content-Type: application/json.');
      }
      const body = read ?? (await readBody(request, this.options.limits.messageBytes, share.hold));
      message = await share.read(body);
      const context = visitor.context(body);
      if (message.kind === 'request') {
        await this.#answer(message, request, out, visitor.owner, context, share);
      } else {
        await this.#sessionOf(request, visitor.owner)?.session.accept(message, context);
        out.writeHead(202).end();
      }
    } catch (error) {
      sendFailure(out, error, message?.kind === 'request' ? message.id : null);
    } finally {
      if (share) releaseOnceSent(share, out);
    }
  }

  broadcast(message: rpc.Notification): void {
    this.#sessions.broadcast(message);
  }

  close(): Promise<void> {
    return this.#sessions.closeAll();
  }

  async #answer(
    message: Request,
    request: IncomingMessage,
    out: ServerResponse,
    owner: string,
    context: Context,
    share: Share,
  ): Promise<void> {
    checkHeaders(request.headers, message, this.options.inputSchemas);
    const stateless = statelessProfile(message.params) !== undefined;
    const revision = request.headers[REVISION_HEADER]?.toString();
    const begin = (channel?: Channel): Session<Context> =>
      new Session(this.options.converse(channel, revision), this.options.log);

    const opened =
      message.method === 'initialize' && !stateless ? this.#sessions.open(owner, begin) : undefined;
    if (opened) out.setHeader(SESSION_HEADER, opened.id);
    const kept = opened ?? (stateless ? undefined : this.#sessionOf(request, owner));
    const session = kept?.session ?? begin();

    const reply = new Reply(out, share.unread, this.options.log);
    const exchange = new Exchange((related) => reply.send(related));
    // In a session, a disconnect is no cancellation. Outside one, it is the only kind there is.
    const leave = (): void => (kept ? exchange.disconnect() : exchange.cancel());
    if (out.destroyed) leave();
    out.once('close', () => out.writableFinished || leave());
    const response = await session.request(message, exchange, context);
    if (opened && response?.answer.result === undefined) {
      if (!out.headersSent) out.removeHeader(SESSION_HEADER);
      await this.#sessions.close(opened);
    }
    const challenge =
      response?.answer.error && this.options.challenge?.(response.answer.error, request);
    if (challenge) reply.end(response, 403, { 'www-authenticate': challenge });
    else reply.end(response, stateless && response ? statelessStatus(response) : 200);
    if (!kept) await session.close();
  }

  async #handleSession(
    request: IncomingMessage,
    out: ServerResponse,
    owner: string,
    share: Share,
  ): Promise<void> {
    const kept = this.#sessionOf(request, owner);
    if (kept && request.method === 'GET') {
      const reply = new Reply(out, share.unread, this.options.log);
      out.once('close', kept.listen(reply));
    } else if (kept && request.method === 'DELETE') {
      await this.#sessions.close(kept);
      out.writeHead(200).end();
    } else {
      throw refusal(405, 'Outside a session, only POST is served.', { allow: 'POST' });
    }
  }

  #sessionOf(request: IncomingMessage, owner: string): HttpSession<Context> | undefined {
    const id = request.headers[SESSION_HEADER];
    if (id === undefined) return undefined;
    const kept = this.#sessions.find(id.toString(), owner);
    if (kept === undefined) throw refusal(404, 'There is no such session. Initialize again.');
    return kept;
  }
}

/** An open stream and an answer that the caller has not read still count against that caller. */
function releaseOnceSent(share: Share, out: ServerResponse): void {
  // A pipelined answer that is still queued hears nothing when its connection closes.
  const { socket } = out.req;
  if (out.writableFinished || socket.destroyed) {
    share.release();
    return;
  }
  share.unread(out.writableLength);
  const release = (): void => {
    out.off('finish', release);
    socket.off('close', release);
    share.release();
  };
  out.on('finish', release);
  socket.setMaxListeners(0).on('close', release);
}

const BAD_REQUEST = [rpc.HEADER_MISMATCH, rpc.MISSING_CAPABILITY, rpc.UNSUPPORTED_REVISION];

/** The stateless era ties some errors to a status, and a 400 tells a client to try the older era. */
function statelessStatus({ answer: { error } }: Response): number {
  if (error === undefined) return 200;
  if (error['code'] === rpc.METHOD_NOT_FOUND) return 404;
  if (BAD_REQUEST.some((code) => code === error['code'])) return 400;
  return objectOf(error['data'])['code'] === 'protocol_mismatch' ? 400 : 200;
}
