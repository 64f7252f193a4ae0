import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import type { JSONRPCMessage } from '@modelcontextprotocol/sdk/types.js';

import { AcleError } from '../errors/errors.js';
import { silentLog } from '../errors/log.js';
import { Exchange, Session } from '../mcp/conversation.js';
import { type Message, parseMessage, writeMessage } from '../mcp/message.js';
import { Home } from '../storage/home.js';
import { parseGateUrl } from './connection.js';
import { HostConversation, openFront } from './conversation.js';
import type { Host } from './host.js';
import { openHost } from './open.js';

/** Long enough for a gate to restart. */
const RETRY_MS = 10_000;

export interface GateTransportOptions {
  /** The folder with the caller's keys, trusted signers and accepted manifests. Default: as the CLI. */
  readonly home?: string;
  /** An access token. Default: the one that `acle login` stored, or else one of the home's own. */
  readonly token?: string;
  /** The path of a Host policy. */
  readonly hostPolicy?: string;
}

/**
 * A transport for the official SDK's `Client` that does the Host's work on each call: boundary,
 * lease, proof and receipt. A refusal is JSON-RPC error -31001, with `data.code` and `data.ran`.
 */
export class GateTransport implements Transport {
  onclose?: () => void;
  onerror?: (error: Error) => void;
  onmessage?: (message: JSONRPCMessage) => void;

  readonly #url: URL;
  readonly #options: GateTransportOptions;
  #open: { host: Host; session: Session<void> } | undefined;

  constructor(url: string | URL, options: GateTransportOptions = {}) {
    this.#url = parseGateUrl(url.toString());
    this.#options = options;
  }

  /** What the gate says that it does not enforce on this server, once connected. */
  get caveats(): readonly string[] {
    return this.#open?.host.terms.caveats ?? [];
  }

  /** Checks the gate's manifest and keys against what the home trusts. `Client.connect` calls it. */
  async start(): Promise<void> {
    if (this.#open) throw new AcleError('usage', 'The transport has started. Make one per client.');
    const { home, token, hostPolicy: policy } = this.#options;
    const reach = { url: this.#url, log: silentLog, retryMs: RETRY_MS };
    const host = await openHost({ ...reach, home: await Home.open(home), token, policy });
    const channel = { send: this.#deliver, isListening: () => true };
    const conversation = new HostConversation(openFront(host, 'as-errors', silentLog), channel);
    this.#open = { host, session: new Session(conversation, silentLog) };
  }

  async send(sent: JSONRPCMessage): Promise<void> {
    const { session } = this.#open ?? {};
    if (!session) throw new AcleError('usage', 'The transport is not open. Connect a client.');
    const message = parseMessage(JSON.stringify(sent));
    if (message.kind !== 'request') return session.accept(message);
    void session.request(message, new Exchange(this.#deliver)).then(this.#deliver);
  }

  async close(): Promise<void> {
    const open = this.#open;
    if (!open) return;
    this.#open = undefined;
    await open.session.close().finally(() => open.host.close());
    this.onclose?.();
  }

  /** By way of text, so that numbers become JavaScript's as they do in the SDK's own transports. */
  readonly #deliver = (message: Message | undefined): void => {
    if (!message || !this.#open) return;
    try {
      this.onmessage?.(JSON.parse(writeMessage(message)) as JSONRPCMessage);
    } catch (error) {
      this.onerror?.(error instanceof Error ? error : new Error(String(error)));
    }
  };
}
