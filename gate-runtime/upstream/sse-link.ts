import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { HttpRequest } from '../../src/core/http/client.js';
import type { StreamableClient } from '../../src/core/mcp/http/client.js';
import { type Message, writeMessage } from '../../src/core/mcp/message.js';
import type { LinkEvents } from './link.js';
import { noAnswer } from './no-answer.js';
import type { Inbox } from './receive.js';

const OTHER_ORIGIN =
  "The server names another origin to post to. Give --url by that origin's name.";

/** The HTTP+SSE transport of 2024-11-05: one stream for all answers, and a URL to post to. */
export class SseLink {
  #ready: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly server: StreamableClient,
    private readonly postUrl: URL,
    private readonly events: LinkEvents,
  ) {}

  /** @throws `otherwise` if the server offers no such stream */
  static open(
    server: StreamableClient,
    events: LinkEvents,
    inbox: Inbox,
    otherwise: AcleError,
  ): Promise<SseLink> {
    return new Promise((resolve, reject) => {
      let link: SseLink | undefined;
      const end = (error: AcleError): void => (link ? events.closed(error) : reject(otherwise));
      const onEvent: HttpRequest['onEvent'] = ({ event = 'message', data }) => {
        if (event === 'message' && data !== '') inbox.take([Buffer.from(data)], events);
        if (event !== 'endpoint' || link) return;
        const url = URL.canParse(data, server.url.href) ? new URL(data, server.url) : undefined;
        // The operator's credentials go with every POST, so they must not be sent elsewhere.
        if (url?.origin === server.url.origin) resolve((link = new SseLink(server, url, events)));
        else reject(new AcleError('server_failed', OTHER_ORIGIN));
      };
      server
        .send({ method: 'GET', onEvent }, () => ({ accept: 'text/event-stream' }))
        .then(
          () => end(new AcleError('server_failed', 'The server closed its event stream.')),
          (error: unknown) => end(asAcleError(error)),
        );
    });
  }

  send(message: Message): void {
    const headers = { 'content-type': 'application/json' };
    const body = writeMessage(message);
    const sent = this.#ready
      .then(async () => {
        const request = { url: this.postUrl, method: 'POST', body };
        const response = await this.server.send(request, () => headers);
        if (response.status >= 300) throw noAnswer(this.server.url, response);
      })
      .catch((error: unknown) => {
        if (message.kind === 'request') this.events.failed(asAcleError(error), message.id);
      });
    // Two POSTs have no order, and a request must not overtake `initialized`.
    if (message.kind === 'notification') this.#ready = sent;
  }
}
