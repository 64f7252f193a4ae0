import type { IncomingMessage } from 'node:http';

import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { type Content, contentOf } from '../../../src/core/manifest/request-content.js';
import { spellingsOf } from '../../sandbox/address.js';
import { Breach, tooLarge, uninspectable } from './breach.js';
import { unpack } from './codings.js';

export type Header = readonly [name: string, value: string];

/** One whole request of the server's. Text is Latin-1, a character for each byte. */
export interface Outbound {
  readonly endpoint: string;
  readonly isEncrypted: boolean;
  readonly method: string;
  readonly target: string;
  readonly headers: readonly Header[];
  /** As it was sent, and with its content coding undone. */
  readonly body: Buffer;
  readonly content: Buffer;
}

/** The gate frames each message anew, so no parser beyond it can disagree with its own. */
const FRAMING =
  /^(?:connection|keep-alive|proxy-connection|te|trailer|transfer-encoding|upgrade|expect|content-length)$/i;
/** How many bodies of the largest size one instance may have the gate hold at once. */
const BODIES_HELD = 8;
const HEAD_BYTES = 16 * 1024;

export function endToEndHeaders({ rawHeaders }: IncomingMessage): Header[] {
  return rawHeaders.flatMap((name, at): Header[] =>
    at % 2 === 1 || FRAMING.test(name) ? [] : [[name, rawHeaders[at + 1] ?? '']],
  );
}

export function membersOf({ target, headers, content }: Outbound): Content {
  const types = headers.filter(([name]) => /^content[-_]type$/i.test(name));
  return contentOf(
    target,
    types.map(([, value]) => value),
    content,
  );
}

/** Reads the requests of one instance, within a limit for each and one for all. */
export class RequestReader {
  #held = 0;

  constructor(private readonly limit: number) {}

  /** The request counts as held until `use` settles. @throws {Breach} */
  async read(
    incoming: IncomingMessage,
    from: Pick<Outbound, 'endpoint' | 'isEncrypted'>,
    use: (request: Outbound) => Promise<void>,
  ): Promise<void> {
    let taken = 0;
    const take = (bytes: number): void => {
      taken += bytes;
      this.#held += bytes;
      if (this.#held > (this.limit + HEAD_BYTES) * BODIES_HELD + 2 ** 23)
        throw tooLarge(this.limit);
    };
    try {
      take(HEAD_BYTES);
      const { method = '', url: target = '' } = incoming;
      const headers = endToEndHeaders(incoming);
      checkHead(incoming, headers, from.endpoint);
      const body = await this.#body(incoming, take);
      const content = await unpack(body, incoming.headers['content-encoding'], this.limit);
      if (content !== body) take(content.length);
      await use({ ...from, method, target, headers, body, content });
    } finally {
      this.#held -= taken;
    }
  }

  async #body(incoming: IncomingMessage, take: (bytes: number) => void): Promise<Buffer> {
    if (Number(incoming.headers['content-length']) > this.limit) throw tooLarge(this.limit);
    const chunks: Buffer[] = [];
    let length = 0;
    for await (const chunk of incoming.iterator({ destroyOnReturn: false })) {
      const bytes = chunk as Buffer;
      if ((length += bytes.length) > this.limit) throw tooLarge(this.limit);
      take(bytes.length);
      chunks.push(bytes);
    }
    return Buffer.concat(chunks);
  }
}

function checkHead(incoming: IncomingMessage, headers: readonly Header[], endpoint: string): void {
  if (!incoming.url?.startsWith('/')) throw uninspectable('a request meant for a proxy');
  if (/websocket/i.test(incoming.headers.upgrade ?? '')) throw uninspectable('a WebSocket');
  if (!/^chunked$/i.test(incoming.headers['transfer-encoding'] ?? 'chunked')) {
    throw uninspectable('its transfer coding');
  }
  const named = headers.filter(([name]) => name.toLowerCase() === 'host');
  const { host, port } = splitEndpoint(endpoint);
  const [, name = '', given] = /^\[?(.*?)[.\]]?(?::(\d+))?$/.exec(named[0]?.[1] ?? '') ?? [];
  const isOwn = spellingsOf(host).includes(name.toLowerCase()) && Number(given ?? port) === port;
  if (named.length === 1 && isOwn) return;
  const reason = 'its Host header does not name that endpoint';
  throw new Breach('egress_undeclared', 'stop', reason, "Tell the server's author.");
}
