import { isIP } from 'node:net';

import dns from 'dns-packet';
import { LRUCache } from 'lru-cache';

const NAME = /^[a-z\d_-]{1,63}(\.[a-z\d_-]{1,63})*$/;
const REVERSE = /^(?:(?:\d{1,3}\.){4}in-addr|(?:[\da-f]\.){32}ip6)\.arpa$/;
const NAME_ERROR = 3;

/**
 * Stand-in addresses come from 30.0.0.0/8. It counts as public, so a server's own SSRF check
 * accepts it, yet it hosts no public service. No packet to it leaves the sandbox.
 */
const FIRST_BYTE = 30;

export interface Answer {
  readonly reply: Buffer;
  /** The name that was asked for, unless the question is one that any program may ask. */
  readonly name?: string;
}

/** Gives each name an address of its own, so that a connection tells which name it is for. */
export class StubDns {
  readonly #addresses = new Map<string, string>();
  readonly #names = new LRUCache<string, string>({
    max: 8192,
    dispose: (name) => this.#addresses.delete(name),
  });
  #count = 0;

  /** The name that an address stands for, or else the address. */
  hostAt(address: string): string {
    return this.#names.get(address) ?? address;
  }

  /** Never asks a real resolver, so a lookup carries nothing out. Undefined if it is no query. */
  answer(query: Buffer): Answer | undefined {
    try {
      const { id, questions: [question] = [] } = dns.decode(query);
      if (question === undefined) return undefined;
      const name = question.name.toLowerCase();
      const isHost = NAME.test(name) && isIP(name) === 0 && !REVERSE.test(name);
      const flags = dns.RECURSION_DESIRED | dns.RECURSION_AVAILABLE | (isHost ? 0 : NAME_ERROR);
      const answers: dns.Answer[] =
        isHost && question.type === 'A'
          ? [{ type: 'A', name: question.name, ttl: 60, data: this.#addressOf(name) }]
          : [];
      const reply = dns.encode({ type: 'response', id, flags, questions: [question], answers });
      if (name === 'localhost' || REVERSE.test(name)) return { reply };
      return { reply, name: name.replace(/[^a-z\d_.-]/g, '?') };
    } catch {
      return undefined;
    }
  }

  #addressOf(name: string): string {
    if (name === 'localhost') return '127.0.0.1';
    const known = this.#addresses.get(name);
    if (known !== undefined) return known;
    const n = this.#count++;
    const address = [FIRST_BYTE, (n >> 15) & 255, (n >> 7) & 255, (n & 127) + 1].join('.');
    this.#names.set(address, name);
    this.#addresses.set(name, address);
    return address;
  }
}
