import type { Socket } from 'node:net';

import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { NameCheck } from './name-check.js';
import { Refusal, turnAway } from './refusal.js';

/** How long a client may be silent before the other end is taken to speak first, as in SMTP. */
const GREETING_MS = 100;
/** How long a TLS acknowledgement that just missed its call waits for the next one. */
const LINGER_MS = 100;
/** The most that a goodbye or a ping takes. An HTTP/1 request over TLS is longer. */
const CHATTER_BYTES = { tls: 96, other: 32, unknown: 32, http: 0 };
const HELD_REPLY_BYTES = 64 * 1024;

/** What a tunnel needs from its guard. */
export interface ConnectionGuard {
  isOpen(): boolean;
  /** While learning: asks to open the endpoint, for a call that uses a connection it finds. */
  readonly askToOpen?: () => Promise<void>;
  /** Data arrived from either side. `passes` is whether the endpoint is open to it. */
  moved(passes: boolean): void;
  dial(signal: AbortSignal): Promise<Socket>;
  failed(error: unknown): void;
}

/**
 * One connection from the workload. While its endpoint is closed it is frozen rather than ended:
 * a client that hasn't yet noticed the end would send its next honest request into it.
 */
export class Tunnel {
  readonly #check: NameCheck;
  readonly #closing = new AbortController();
  readonly #outbound: Buffer[] = [];
  readonly #inbound: Buffer[] = [];
  #chatter: Buffer[] = [];
  #outside: Socket | undefined;
  #stage: 'listening' | 'due' | 'dialled' = 'listening';
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly inside: Socket,
    endpoint: string,
    private readonly guard: ConnectionGuard,
  ) {
    const { host, port } = splitEndpoint(endpoint);
    this.#check = new NameCheck(host, port);
    inside.allowHalfOpen = true;
    inside.setNoDelay();
    inside.on('data', (chunk: Buffer) => this.#fromInside(chunk));
    inside.on('end', () => this.#insideEnded());
    inside.on('drain', () => this.#outside?.resume());
    inside.on('close', () => this.#close());
    inside.resume();
    if (port !== 80 && port !== 443) this.#timer = setTimeout(() => this.#dial(), GREETING_MS);
  }

  /** Lets through what was waiting, if the endpoint is open again. */
  thaw(): void {
    if (this.inside.destroyed) return;
    const isWaiting = this.#stage === 'due' || this.#chatter.length + this.#inbound.length > 0;
    if (!isWaiting || !this.guard.isOpen()) return;
    clearTimeout(this.#timer);
    for (const chunk of this.#chatter.splice(0)) this.#fromInside(chunk);
    this.#outside?.resume();
    for (const chunk of this.#inbound.splice(0)) this.#fromOutside(chunk);
    if (this.#stage === 'due') this.#dial();
  }

  #fromInside(chunk: Buffer): void {
    const isOpen = this.guard.isOpen();
    this.guard.moved(isOpen);
    try {
      if (isOpen) this.#forward(this.#check.outbound(chunk));
      else this.#whileFrozen(chunk);
    } catch (error) {
      this.#fail(error);
    }
  }

  #forward(bytes: Buffer): void {
    if (bytes.length === 0) return;
    if (this.#outside === undefined) {
      this.#outbound.push(bytes);
      this.inside.pause();
      this.#dial();
    } else if (!this.#outside.write(bytes)) {
      this.inside.pause();
    }
  }

  /** Nothing passes. A few bytes are a pool's housekeeping, and more are an attempt. */
  #whileFrozen(chunk: Buffer): void {
    const { protocol } = this.#check;
    if (chunk.length > CHATTER_BYTES[protocol]) {
      throw new Refusal('a connection kept from an earlier call');
    }
    if (protocol !== 'tls' || this.#chatter.push(chunk) > 3) this.inside.destroy();
    else if (this.#chatter.length === 1) {
      this.#timer = setTimeout(() => this.inside.destroy(), LINGER_MS);
    }
  }

  #fromOutside(chunk: Buffer): void {
    if (this.guard.isOpen()) {
      this.guard.moved(true);
      this.#check.inbound(chunk);
      if (!this.inside.write(chunk)) this.#outside?.pause();
      return;
    }
    this.#inbound.push(chunk);
    const held = this.#inbound.reduce((sum, { length }) => sum + length, 0);
    if (held > HELD_REPLY_BYTES || this.#inbound.length > 64) this.#outside?.pause();
  }

  #insideEnded(): void {
    if (!this.guard.isOpen()) this.inside.destroy();
    else if (this.#outside) this.#outside.end();
    else if (this.#stage !== 'dialled') this.#dial();
  }

  #dial(): void {
    clearTimeout(this.#timer);
    if (this.#stage === 'dialled') return;
    this.#stage = this.guard.isOpen() ? 'dialled' : 'due';
    if (this.#stage === 'due') return;
    this.guard.dial(this.#closing.signal).then(
      (outside) => this.#join(outside),
      (error: unknown) => this.#fail(error),
    );
  }

  /** What is sent here was written and checked while the endpoint was open. */
  #join(outside: Socket): void {
    this.#outside = outside;
    outside.on('error', () => this.inside.destroy());
    if (this.inside.destroyed) {
      this.#close();
      return;
    }
    outside.on('data', (chunk: Buffer) => this.#fromOutside(chunk));
    outside.on('drain', () => this.inside.resume());
    outside.on('end', () => (this.guard.isOpen() ? this.inside.end() : this.inside.destroy()));
    for (const bytes of this.#outbound.splice(0)) outside.write(bytes);
    if (this.inside.readableEnded) outside.end();
    this.inside.resume();
  }

  #fail(error: unknown): void {
    if (!this.#closing.signal.aborted || error instanceof Refusal) this.guard.failed(error);
    if (this.inside.bytesRead === 0) turnAway(this.inside);
    else this.inside.destroy();
  }

  #close(): void {
    clearTimeout(this.#timer);
    this.#chatter = [];
    if (this.#outside) this.#outside.destroySoon();
    else this.#closing.abort();
  }
}
