import { once } from 'node:events';
import { createServer } from 'node:http';

import * as oauth from 'oauth4webapi';

import { AcleError, messageOf } from '../../errors/errors.js';

const WAIT_MS = 10 * 60_000;

/** Where the browser comes back to: RFC 8252 section 7.3. */
export interface RedirectListener {
  readonly uri: string;
  readonly state: string;
  /** The query of the first redirect that carries `state`. */
  answer(): Promise<URLSearchParams>;
  close(): void;
}

export async function listenForRedirect(port: number): Promise<RedirectListener> {
  const state = oauth.generateRandomState();
  const server = createServer((request, response) => {
    const [, path, query] = /^([^?]*)\??(.*)$/s.exec(request.url ?? '') ?? [];
    const parameters = new URLSearchParams(query);
    // Any page can send the browser here, so a stray request must not end the login.
    const ours = path === '/callback' && parameters.get('state') === state;
    response.writeHead(ours ? 200 : 404, { 'content-type': 'text/plain', connection: 'close' });
    if (ours) response.once('close', () => server.emit('redirect', parameters));
    response.end(ours ? 'You can close this page. Your terminal shows the outcome.\n' : '');
  });
  const redirected = new Promise<URLSearchParams>((resolve) => server.once('redirect', resolve));
  await once(server.listen(port, '127.0.0.1'), 'listening').catch((error: unknown) => {
    const cause = `Can't listen for the browser: ${messageOf(error)}.`;
    throw new AcleError('usage', `${cause} Choose another --redirect-port, or use --flow device.`);
  });
  const address = server.address();
  return {
    uri: `http://127.0.0.1:${typeof address === 'object' && address ? address.port : port}/callback`,
    state,
    answer: () => Promise.race([redirected, giveUp()]),
    close() {
      server.close().closeAllConnections();
    },
  };
}

async function giveUp(): Promise<never> {
  await new Promise((resolve) => setTimeout(resolve, WAIT_MS).unref());
  const advice = 'Try again, with --flow device if the browser is on another machine.';
  throw new AcleError('timeout', `The browser did not come back in ten minutes. ${advice}`);
}
