import { once } from 'node:events';
import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo, Server } from 'node:net';
import { buffer } from 'node:stream/consumers';

import type { Authority } from '../../gate-runtime/guards/inspect/authority.js';

export interface Heard {
  method: string;
  url: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

/** Like many real APIs on an error, it repeats the credential that it was sent. */
const echo = ({ headers }: Heard, response: ServerResponse) =>
  response.end(`you sent ${headers.authorization ?? 'nothing'}`);

/** A TLS stand-in on loopback for the API at `host`, with a certificate from `authority`. */
export async function standIn(
  host: string,
  authority: Authority,
  answer: (heard: Heard, response: ServerResponse) => unknown = echo,
  listener?: Server,
) {
  const heard: Heard[] = [];
  const context = await authority.contextFor(host);
  const server = createServer(
    { SNICallback: (_name, done) => done(null, context), noDelay: true },
    (request, response) => {
      const { method = '', url = '', headers } = request;
      buffer(request).then(
        (body) => answer(heard[heard.push({ method, url, headers, body }) - 1]!, response),
        () => undefined,
      );
    },
  );
  await once(server.listen(listener ?? { host: '127.0.0.1', port: 0 }), 'listening');
  const endpoint = `${host}:${(server.address() as AddressInfo).port}`;
  const close = () => server.close().closeAllConnections();
  return { heard, endpoint, url: `https://${endpoint}`, resolve: `${host}=127.0.0.1`, close };
}
