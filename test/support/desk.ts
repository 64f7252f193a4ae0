import { once } from 'node:events';
import { Agent, type IncomingMessage, request, type ServerResponse } from 'node:http';
import { type AddressInfo, connect, createServer } from 'node:net';
import { text } from 'node:stream/consumers';

import { afterEach, beforeEach, onTestFinished } from 'vitest';

import type { InspectorOptions } from '../../gate-runtime/guards/inspect/inspector.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { inspected } from './inspected.js';
import { loopback, type Reply } from './loopback.js';

export const [VALUE, PLACEHOLDER] = ['s3cret/Value+9f3Kq7', 'acle_0123456789abcdef0123'];
export const TEXT = 'Zoë said: "merge + close"';
export const LIMIT = 64 * 1024;
/** An endpoint of the secret's that exists only behind a `detour`. */
export const PUBLIC = 'api.desk.test:443';
export const base64 = (bytes: string | Buffer) => Buffer.from(bytes).toString('base64');

export interface Sent {
  headers?: Record<string, string>;
  body?: string | Buffer;
}

interface Site {
  endpoint: string;
  /** The door, if not the endpoint's usual one. */
  port?: number;
}

function manifestOf(api: string, other: string, free: string) {
  const effects = { comment: 1 };
  const rule = (match: string, more = {}) => ({ endpoint: api, match, ...more });
  const tool = { definition: {}, risk: 'high' as const, endpoints: [other] };
  return {
    ...{ format: 1, name: 'com.example/desk', version: '1' },
    server: {
      endpoints: [api, free],
      secrets: { KEY: { endpoints: [api, PUBLIC], query: ['key'] } },
      requests: [rule('* /open')],
      flows: { pii: [api, free] },
    },
    tools: {
      comment: {
        ...{ ...tool, effects, flows: { '/text': [api, free] } },
        requests: [rule('POST /issues/{issue}/comments', { effects }), rule('GET /issues/{issue}')],
      },
      profile: { ...tool, data: ['pii'] },
      relay: tool,
    },
  } satisfies Manifest;
}

/**
 * Gives each test a fresh inspector in front of three sites. `api` has a secret and rules, flows
 * leave `other` out, and `free` is a tunnel.
 */
export async function inspectedDesk() {
  let answer: (response: ServerResponse) => Reply;
  const sites = await Promise.all([0, 1, 2].map(() => loopback((_, response) => answer(response))));
  const [api, other, free] = sites.map((it) => ({ ...it, endpoint: new URL(it.url).host }));
  const manifest = manifestOf(api.endpoint, other.endpoint, free.endpoint);
  const { KEY } = manifest.server.secrets;
  const secrets = [{ ...KEY, name: 'KEY', value: VALUE, placeholder: PLACEHOLDER }];
  const gate = {} as Awaited<ReturnType<typeof inspected>>;
  let agent: Agent;

  /** Replaces the test's inspector with one that has these options. */
  async function inspectWith(options: Partial<InspectorOptions>) {
    await gate.close?.();
    const endpoints = [api, other, free].map(({ endpoint }) => endpoint);
    Object.assign(
      gate,
      await inspected({ manifest, secrets, limit: LIMIT, ...options }, endpoints),
    );
  }
  beforeEach(async () => {
    await inspectWith({});
    agent = new Agent({ keepAlive: true });
    answer = () => [200, 'ok'];
    for (const { requests } of sites) requests.splice(0);
  });
  afterEach(() => (agent.destroy(), gate.close()));

  const doorOf = ({ endpoint, port }: Site) => ({
    host: '127.0.0.1',
    port: port ?? gate.doors.get(endpoint)!,
  });

  function open(to: Site, line: string, headers = {}) {
    const [method, path] = line.split(' ');
    return request({
      ...doorOf(to),
      agent,
      method,
      path,
      headers: { host: to.endpoint, ...headers },
    });
  }

  async function send(to: Site, line: string, { headers, body }: Sent = {}) {
    const outgoing = open(to, line, headers);
    if (body) outgoing.write(body);
    const [reply] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
    return { status: reply.statusCode, headers: reply.headers, text: await text(reply) };
  }

  /** Sends what no HTTP client would, and gives all that comes back until the gate hangs up. */
  function sendRaw(to: Site, bytes: string) {
    const socket = connect(doorOf(to));
    socket.write(bytes);
    return text(socket);
  }

  /** A door for any endpoint, whose requests go on to the loopback `port` after `dialling`. */
  async function detour(endpoint: string, port: string, dialling = (): unknown => undefined) {
    const failures: unknown[] = [];
    const warden = {
      ...{ isOpen: () => true, moved: () => undefined, failed: (it: unknown) => failures.push(it) },
      async dial() {
        await dialling();
        const socket = connect(Number(port), '127.0.0.1');
        return once(socket, 'connect').then(() => socket);
      },
    };
    const door = createServer({ pauseOnConnect: true }, (socket) => {
      socket.on('error', () => undefined);
      if (!gate.inspector.takes(socket, endpoint, warden)) socket.destroy();
    });
    await once(door.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void door.close());
    return { endpoint, port: (door.address() as AddressInfo).port, failures };
  }

  const answerWith = (given: typeof answer) => void (answer = given);
  return { api, other, free, gate, inspectWith, answerWith, doorOf, open, send, sendRaw, detour };
}
