// The least that an OAuth-only proxy can do: verify each request's token with jose, and pass its
// body to a stdio server. Usage: oauth-proxy.mjs PORT PUBLIC_JWK COMMAND...
// With "null" for the key it checks nothing, and is the least that any bridge can do.
import { spawn } from 'node:child_process';
import { createServer } from 'node:http';
import { createInterface } from 'node:readline';

import { importJWK, jwtVerify } from 'jose';

const [port, jwk, command, ...args] = process.argv.slice(2);
const key = JSON.parse(jwk) && (await importJWK(JSON.parse(jwk), 'ES256'));
const audience = `http://127.0.0.1:${port}/mcp`;
const server = spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'] });
const waiting = new Map();
let nextId = 0;

createInterface({ input: server.stdout }).on('line', (line) => {
  const answer = JSON.parse(line);
  const { id, out } = waiting.get(answer.id);
  waiting.delete(answer.id);
  out.setHeader('content-type', 'application/json').end(JSON.stringify({ ...answer, id }));
});

async function pass({ headers }, body, out) {
  if (key) await jwtVerify(headers.authorization.slice('Bearer '.length), key, { audience });
  const message = JSON.parse(body);
  if (message.id === undefined) return out.writeHead(202).end();
  waiting.set((nextId += 1), { id: message.id, out });
  server.stdin.write(`${JSON.stringify({ ...message, id: nextId })}\n`);
}

createServer({ keepAliveTimeout: 600_000 }, (request, out) => {
  let body = '';
  request.on('data', (chunk) => (body += chunk));
  request.on('end', () => pass(request, body, out).catch(() => out.writeHead(401).end()));
}).listen(Number(port), '127.0.0.1');
