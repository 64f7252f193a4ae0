import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';

import { afterAll } from 'vitest';

export interface Seen {
  method: string;
  url: URL;
  headers: IncomingMessage['headers'];
  body: string;
}

/** Status, body and headers. Nothing leaves the answer to the handler, or leaves it hanging. */
export type Reply = [number, unknown?, Record<string, string>?] | undefined;

const closers: (() => void)[] = [];
afterAll(() => closers.forEach((close) => close()));

/** An HTTP server on loopback that notes its requests, and closes when the test file ends. */
export async function loopback(
  handle: (seen: Seen, response: ServerResponse) => Reply | Promise<Reply>,
) {
  const requests: Seen[] = [];
  const server = createServer(async (request, response) => {
    const { method = '', headers } = request;
    const seen = { method, headers, url: new URL(request.url!, url), body: await text(request) };
    requests.push(seen);
    const reply = await handle(seen, response);
    if (!reply) return;
    const [status, body = '', extra] = reply;
    response.writeHead(status, { 'content-type': 'application/json', ...extra });
    response.end(
      typeof body === 'string' || body instanceof Uint8Array ? body : JSON.stringify(body),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const close = () => server.close().closeAllConnections();
  closers.push(close);
  return { url, requests, close };
}
