import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { HostConversation, openFront } from '../../src/core/host/conversation.js';
import type { Host } from '../../src/core/host/host.js';
import { Exchange } from '../../src/core/mcp/conversation.js';
import {
  type Answer,
  denialIn,
  idKey,
  type Message,
  type Request,
  type RequestId,
  response,
  RpcError,
  toRpcError,
} from '../../src/core/mcp/message.js';
import { shownUrl } from '../../src/core/text/text.js';
import type { Link, LinkEvents } from './link.js';

/** The link to another acle gate, toward which this gate is a Host. */
class HopLink implements Link {
  readonly #conversation: HostConversation;
  readonly #open = new Map<string, Exchange>();

  constructor(
    private readonly host: Host,
    private readonly url: URL,
    private readonly events: LinkEvents,
    log: Log,
  ) {
    const channel = { send: (sent: Message) => events.message(sent), isListening: () => true };
    this.#conversation = new HostConversation(openFront(host, 'as-errors', log), channel);
  }

  send(message: Message, within: readonly string[] = []): void {
    if (message.kind !== 'request') {
      void this.#conversation.accept(message);
      return;
    }
    const { id } = message;
    const exchange = new Exchange((related) => this.events.message(related, id));
    this.#open.set(idKey(id), exchange);
    this.#ask(message, exchange, within)
      .then((answer) => this.events.message(response(id, answer)))
      .catch((error: unknown) => this.#fail(asAcleError(error), id))
      .finally(() => this.#open.delete(idKey(id)));
  }

  abandon(id: RequestId): boolean {
    this.#open.get(idKey(id))?.cancel();
    return true;
  }

  async close(): Promise<void> {
    await this.#conversation.close();
    await this.host.close();
  }

  async #ask(request: Request, exchange: Exchange, within: readonly string[]): Promise<Answer> {
    try {
      const answer = await this.#conversation.relay(request, exchange, within);
      const denial = denialIn(answer.error);
      if (denial) throw denial;
      return answer;
    } catch (error) {
      if (error instanceof RpcError) return { error: toRpcError(error) };
      throw error;
    }
  }

  #fail({ code, message, details }: AcleError, id: RequestId): void {
    const said = `At the upstream gate ${shownUrl(this.url)}: ${message}`;
    // This gate's caller would take the code to be about its own token.
    const failure =
      code === 'token_invalid'
        ? new AcleError('unreachable', `${said} That is this gate's token, not yours.`, NOT_RUN)
        : new AcleError(code, said, details);
    this.events.failed(failure, id);
    // A new link checks that gate's keys before any call, so no more tools run unproven.
    if (code === 'receipt_invalid') this.events.closed(new AcleError(code, said));
  }
}

const NOT_RUN = { ran: false };

export function hopLinks(host: Host, url: URL, log: Log): (events: LinkEvents) => Link {
  return (events) => new HopLink(host, url, events, log);
}
