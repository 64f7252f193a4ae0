import { AcleError } from '../errors/errors.js';
import type { Json } from '../json/json.js';
import type { Exchange, Outlet } from '../mcp/conversation.js';
import type { ClientCredentials } from '../mcp/http/client.js';
import type { InputSchemas } from '../mcp/http/headers.js';
import type { Answer, Message, Request } from '../mcp/message.js';
import { quote } from '../text/text.js';

/** How a Host reaches one gate: over HTTP, or in its own process. The gate checks both alike. */
export interface GateConnection {
  /** What tokens, proofs and leases name as their audience. */
  readonly url: URL;
  readonly isInProcess?: true;
  /** What the gate publishes. The caller must verify it. */
  document(name: 'manifest' | 'keys'): Promise<Json>;
  link(options: LinkOptions): GateLink;
  close(): Promise<void>;
}

export interface LinkOptions {
  readonly credentials: ClientCredentials;
  readonly schemas: InputSchemas;
  /** The client's revision, until `initialize` settles one. */
  readonly revision: string | undefined;
  /** Takes the messages that belong to no request. */
  readonly unprompted: Outlet | undefined;
}

/** One client's messages to a gate, and its session there. Nothing that it returns is checked. */
export interface GateLink {
  readonly session: string | undefined;
  readonly revision: string | undefined;
  /** @throws with `ran` true if the request may have arrived and has no answer */
  request(request: Request, exchange?: Exchange): Promise<Answer>;
  /** Sends a notification, or a response to the server. It never rejects. */
  send(message: Exclude<Message, Request>): Promise<void>;
  close(): Promise<void>;
}

/** The URL of a gate as a user typed it. A bare origin means its `/mcp`. */
export function parseGateUrl(typed: string): URL {
  const url = /^https?:\/\//i.test(typed) && URL.canParse(typed) ? new URL(typed) : undefined;
  if (url === undefined || url.username !== '' || url.password !== '') {
    const advice =
      'Give the URL that "acle gate serve" printed, such as http://127.0.0.1:8080/mcp.';
    throw new AcleError(
      'usage',
      `${quote(typed.replace(/\/\/.*@/, '//'))} is no gate's URL. ${advice}`,
    );
  }
  return new URL(url.origin + (url.pathname.replace(/\/+$/, '') || '/mcp'));
}
