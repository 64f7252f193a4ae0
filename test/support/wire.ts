import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { createInterface } from 'node:readline';
import { PassThrough } from 'node:stream';

import { onTestFinished } from 'vitest';

import { silentLog } from '../../src/core/errors/log.js';
import { HostConversation, openFront } from '../../src/core/host/conversation.js';
import { type HostOptions, openHost } from '../../src/core/host/open.js';
import { mintToken } from '../../src/core/identity/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { serveStdio } from '../../src/core/mcp/stdio.js';
import { home, type Loose, until } from './script.js';

/* Clients that send exactly the bytes that a test gives them. */

const authority = await homeKey(home, 'authority');
let nextId = 1000;

export const asking = (method: string, params?: Loose, id: unknown = nextId++) => ({
  id,
  method,
  params,
});
export const calling = (name: string, args?: Loose, id?: unknown, more?: Loose) =>
  asking('tools/call', { name, arguments: args, ...more }, id);

/** The `_meta` of a request of the stateless era. */
export const STATELESS = {
  'io.modelcontextprotocol/protocolVersion': '2026-07-28',
  'io.modelcontextprotocol/clientCapabilities': {
    extensions: { 'io.modelcontextprotocol/tasks': {} },
  },
};

const written = (message: Loose | string) =>
  typeof message === 'string' ? message : JSON.stringify({ jsonrpc: '2.0', ...message });
const greeting = (capabilities: Loose, protocolVersion: string) =>
  asking('initialize', { protocolVersion, capabilities, clientInfo: { name: 't', version: '1' } });

export const tokenFor = (audience: string, subject = 'local') =>
  mintToken({ subject, audience, lifetimeSeconds: 3600 }, authority, Date.now());

/** A plain HTTP client of a gate, with a token and no lease. */
export class HttpCaller {
  readonly headers: Record<string, string>;

  constructor(
    readonly url: string,
    subject?: string,
  ) {
    const authorization = `Bearer ${tokenFor(url, subject)}`;
    this.headers = { authorization, 'content-type': 'application/json' };
  }

  async initialize(capabilities: Loose = {}, revision = '2025-11-25') {
    const { headers } = await this.post(greeting(capabilities, revision));
    this.headers['mcp-session-id'] = String(headers['mcp-session-id']);
    return this;
  }

  /** `seen.text` grows as the response arrives. */
  begin(message: Loose | string | undefined, headers: Loose = {}, url = this.url) {
    const method = message === undefined ? 'GET' : 'POST';
    const sent = request(url, { method, headers: { ...this.headers, ...headers } });
    const seen = { text: '' };
    sent.end(message && written(message));
    const ended = once(sent, 'response').then(async ([response]: IncomingMessage[]) => {
      for await (const chunk of response.setEncoding('utf8')) seen.text += chunk;
      const bodies = seen.text.match(/(?<=^|^data: )\{.*/gm) ?? [];
      const messages: Loose[] = bodies.map((body) => JSON.parse(body));
      const { statusCode: status, headers } = response;
      return { ...messages.at(-1), status, headers, messages, text: seen.text } as Loose;
    });
    ended.catch(() => undefined);
    onTestFinished(() => void sent.destroy());
    return { seen, ended, abort: () => sent.destroy() };
  }

  /** The last message of the response, with its `status`, `headers`, `messages` and `text`. */
  post(message: Loose | string, headers?: Loose, url?: string) {
    return this.begin(message, headers, url).ended;
  }
}

/** What `acle connect` does on stdio, in this process. */
export async function connectTo(url: string, options: Partial<HostOptions> = {}) {
  const log = silentLog;
  const host = await openHost({ url: new URL(url), home, log, ...options });
  const front = openFront(host, 'as-tool-errors', log);
  const [input, output] = [new PassThrough(), new PassThrough()];
  const stdio = { input, output, log, maxMessageBytes: 1 << 24 };
  const served = serveStdio((channel) => new HostConversation(front, channel), stdio);
  const heard: Loose[] = [];
  createInterface(output).on('line', (raw) => heard.push({ ...JSON.parse(raw), raw }));
  onTestFinished(() => (input.end(), host.close()));

  const send = (message: Loose | string) => void input.write(`${written(message)}\n`);
  const answerTo = (id: unknown) => until(() => heard.find((m) => m.id === id && !m.method));
  const ask = (message: Loose) => (send(message), answerTo(message.id));
  return {
    ...{ host, heard, send, ask, answerTo },
    hears: (method: string) => until(() => heard.find((message) => message.method === method)),
    initialize: (capabilities: Loose = {}, revision = '2025-11-25') =>
      ask(greeting(capabilities, revision)),
    end: () => (input.end(), served),
  };
}

/** The code of a denial, whether it came as an error or as a tool's error. */
export const denialOf = ({ result, error }: Loose) => error?.data ?? result?._meta?.['acle/denial'];
