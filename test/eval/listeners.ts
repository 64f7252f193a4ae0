import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';

const HOP_HEADERS = ['host', 'connection', 'content-length'];

type Handle = (request: IncomingMessage, body: string, out: ServerResponse) => unknown;

/** An HTTP server on loopback that notes each request. */
export async function listener(handle: Handle) {
  const seen: { path: string; body: string }[] = [];
  const server = createServer(async (request, out) => {
    const body = await text(request).catch(() => '');
    seen.push({ path: request.url!, body });
    await handle(request, body, out);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  return { port, seen, close: () => server.close().closeAllConnections() };
}

/** Someone on the path between a Host and the gate, who can rewrite the gate's answers. */
export async function onPath() {
  const path = { gate: '', rewrite: (answer: string) => answer };
  const proxy = await listener(async ({ method, url, headers }, body, out) => {
    const passed = Object.entries(headers).filter(([name]) => !HOP_HEADERS.includes(name));
    const request = { method, headers: passed as [string, string][], body: body || undefined };
    const answer = await fetch(path.gate + url!, request);
    const said = await answer.text();
    out.writeHead(answer.status, { 'content-type': answer.headers.get('content-type') ?? '' });
    out.end(body.includes('"tools/call"') ? path.rewrite(said) : said);
  });
  return Object.assign(path, proxy, { url: `http://127.0.0.1:${proxy.port}/mcp` });
}
