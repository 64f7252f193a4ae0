import { AcleError } from '../../../src/core/errors/errors.js';
import { type JsonObject, objectOf } from '../../../src/core/json/json.js';
import type { Channel, Exchange, Outlet } from '../../../src/core/mcp/conversation.js';
import type { Answer, Notification, Request, Response } from '../../../src/core/mcp/message.js';
import type { ClientProfile } from '../../../src/core/mcp/revision.js';
import type { Arrival, GateConversation } from '../conversation.js';
import type { Members } from './names.js';

interface Link {
  /** It stays the same over a reload, unless the server was taken out. */
  readonly route: unknown;
  readonly conversation: GateConversation;
}

/** One client's conversations with the servers behind the combined endpoint. */
export class Links {
  /** From the client's `initialize`. */
  profile: ClientProfile | undefined;
  readonly #links = new Map<string, Link>();

  constructor(
    private readonly members: Members,
    private readonly channel: Channel | undefined,
    private readonly revision: string | undefined,
  ) {}

  async ask(
    server: string,
    request: Request,
    exchange: Exchange,
    arrival: Arrival,
  ): Promise<Answer> {
    const member = this.members.get(server);
    if (member === undefined) {
      throw new AcleError('unreachable', `The gate no longer serves ${server}.`, { ran: false });
    }
    const { gate } = member.served;
    let link = this.#links.get(server);
    if (link === undefined || link.route !== gate.route) {
      const { channel } = this;
      const own = channel && { ...channel, send: withOwnIds(server, channel.send) };
      link = { route: gate.route, conversation: gate.converse(own, this.revision) };
      if (this.profile) link.conversation.assume(this.profile);
      this.#links.set(server, link);
    }
    member.open += 1;
    try {
      const through = exchange.through(withOwnIds(server, exchange.emit));
      return await link.conversation.answer(request, through, arrival);
    } finally {
      member.open -= 1;
    }
  }

  /** A response goes to the server that asked. Of notifications, only one concerns every server. */
  async accept(message: Notification | Response): Promise<void> {
    if (message.kind === 'response') {
      const [, server = '', id] =
        /^(.+):(\d+)$/.exec(typeof message.id === 'string' ? message.id : '') ?? [];
      await this.#links.get(server)?.conversation.accept({ ...message, id: Number(id) });
    } else if (message.method === 'notifications/roots/list_changed') {
      for (const { conversation } of this.#links.values()) await conversation.accept(message);
    }
  }

  async close(): Promise<void> {
    for (const { conversation } of this.#links.values()) await conversation.close();
  }
}

/** Each server's gate counts its requests to the client from 1. */
function withOwnIds(server: string, send: Outlet): Outlet {
  const own = (id: JsonObject[string]): string => `${server}:${JSON.stringify(id)}`;
  return (message) => {
    const params = objectOf(message.params);
    if (message.kind === 'request') send({ ...message, id: own(message.id) });
    else if (message.method !== 'notifications/cancelled') send(message);
    else send({ ...message, params: { ...params, requestId: own(params['requestId']) } });
  };
}
