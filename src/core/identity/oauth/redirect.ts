import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';

import { AcleError, messageOf, systemCode } from '../../errors/errors.js';
import type { RedirectHost } from './login-file.js';

const HEADERS = { 'content-type': 'text/plain', connection: 'close' };

/** Where the browser comes back to: RFC 8252 section 7.3. */
export class RedirectListener {
  uri = '';
  readonly #servers: Server[] = [];
  #awaited: { state: string; resolve(query: URLSearchParams): void } | undefined;
  /** The browser's request, which waits until it is known whether there is another page. */
  #held: ServerResponse | undefined;

  static async open(port = 0, host: RedirectHost = '127.0.0.1'): Promise<RedirectListener> {
    const listener = new RedirectListener();
    try {
      const bound = await listener.#listen(port, '127.0.0.1');
      // A browser may take `localhost` for either address, so nobody else may hold the other.
      if (host === 'localhost') {
        await listener.#listen(bound, '::1').catch((error: unknown) => {
          if (systemCode(error) === 'EADDRINUSE') throw error;
        });
      }
      listener.uri = `http://${host}:${bound}/callback`;
      return listener;
    } catch (error) {
      await listener.close();
      const cause = `Can't listen for the browser: ${messageOf(error)}.`;
      throw new AcleError(
        'usage',
        `${cause} Choose another --redirect-port, or use --flow device.`,
      );
    }
  }

  /** The query of the first redirect that carries `state`. */
  answer(state: string, waitMs: number): Promise<URLSearchParams> {
    return new Promise((resolve, reject) => {
      this.#awaited = { state, resolve };
      const cause = `The browser did not come back in ${waitMs / 60_000} minutes.`;
      const advice = 'Try again, with --flow device if the browser is on another machine.';
      setTimeout(() => reject(new AcleError('timeout', `${cause} ${advice}`)), waitMs).unref();
    });
  }

  /** Sends the browser that came back to another page. */
  sendOn(page: URL): void {
    this.#held?.writeHead(302, { ...HEADERS, location: page.href }).end();
    this.#held = undefined;
  }

  async close(): Promise<void> {
    const held = this.#held;
    if (held && !held.destroyed) {
      const sent = once(held, 'close');
      held
        .writeHead(200, HEADERS)
        .end('You can close this page. Your terminal shows the outcome.\n');
      await sent;
    }
    for (const server of this.#servers) server.close().closeAllConnections();
  }

  async #listen(port: number, address: string): Promise<number> {
    const server = createServer((request, response) => this.#receive(request, response));
    await once(server.listen(port, address), 'listening');
    this.#servers.push(server);
    return (server.address() as AddressInfo).port;
  }

  #receive({ url = '' }: IncomingMessage, response: ServerResponse): void {
    const [, path, text] = /^([^?]*)\??(.*)$/s.exec(url) ?? [];
    const query = new URLSearchParams(text);
    // Any page can send the browser here, so a stray request must not end the login.
    if (path !== '/callback' || query.get('state') !== this.#awaited?.state) {
      response.writeHead(404, HEADERS).end();
      return;
    }
    this.#held = response;
    this.#awaited.resolve(query);
    this.#awaited = undefined;
  }
}
