import { METHODS } from 'node:http';

import { quote } from '../../../src/core/text/text.js';
import { spellingsOf } from '../../sandbox/address.js';
import { serverNames, startsTls } from './client-hello.js';
import { HEAD_LIMIT, HttpRequests } from './http-requests.js';
import { Refusal } from './refusal.js';

const NOTHING = Buffer.alloc(0);

/** Both are as lax as the laxest web server, so that whatever one might serve is checked. */
const METHOD = /^(?:[\w!#$%&'*+.^`|~-]+(?:\s|$)|$)/;
const VERSION = /\sHTTP\//i;
/** Node's server also takes a request with no version, or with RTSP's, and reads its `Host`. */
const ANY_VERSION = RegExp(`^(?:CONNECT |(?:${METHODS.join('|')}) +(?:[/*]|\\w+://))`);
const RTSP_PORTS = [554, 8554];
/** PostgreSQL asks for TLS or GSSAPI in the clear, and its real opening follows. */
const POSTGRES_REQUESTS = ['0000000804d2162f', '0000000804d21630'];

export type Protocol = 'unknown' | 'tls' | 'http' | 'other';

/**
 * Holds the bytes that a workload sends to the host that it connected to. One address often serves
 * many sites, and the TLS server name or the HTTP `Host` picks among them.
 */
export class NameCheck {
  #protocol: Protocol = 'unknown';
  #opening: Buffer = NOTHING;
  /** How much of an unfinished first line went on before it was checked. */
  #early = 0;
  #hasReply = false;
  readonly #requests = new HttpRequests((name) => this.#check('HTTP Host', name));

  constructor(
    private readonly host: string,
    private readonly port: number,
  ) {}

  get protocol(): Protocol {
    return this.#protocol;
  }

  /**
   * The bytes that may now be forwarded.
   * @throws {Refusal}
   */
  outbound(chunk: Buffer): Buffer {
    if (this.#protocol === 'http') return this.#unsent(this.#requests.push(chunk));
    if (this.#protocol !== 'unknown') return chunk;
    const opening = Buffer.concat([this.#opening, chunk]);
    if (opening.length === 8 && POSTGRES_REQUESTS.includes(opening.toString('hex'))) return chunk;
    return startsTls(opening, this.port) ? this.#openTls(opening) : this.#openPlain(opening);
  }

  /** Only the first reply can switch protocols: later, an echoed body could pose as that reply. */
  inbound(chunk: Buffer): void {
    if (this.#hasReply) return;
    this.#hasReply = true;
    const switched = chunk.toString('latin1', 0, 12) === 'HTTP/1.1 101';
    if (this.#protocol === 'http' && switched) this.#protocol = 'other';
  }

  #openTls(opening: Buffer): Buffer {
    const names = serverNames(opening);
    if (names === 'incomplete' && opening.length <= HEAD_LIMIT) {
      this.#opening = opening;
      return NOTHING;
    }
    if (typeof names === 'string') throw new Refusal('a TLS hello that cannot be read');
    for (const name of names) this.#check('TLS server name', name);
    this.#protocol = 'tls';
    return opening;
  }

  #openPlain(opening: Buffer): Buffer {
    const [line = '', rest] = opening.toString('latin1').trimStart().split('\n', 2);
    const [mayBeHttp, isWhole] = [METHOD.test(line), rest !== undefined];
    if (mayBeHttp && isWhole && this.#startsRequest(line)) {
      this.#protocol = 'http';
      return this.#unsent(this.#requests.push(opening));
    }
    const fresh = opening.subarray(this.#early);
    this.#early = opening.length;
    if (!mayBeHttp || isWhole) this.#protocol = 'other';
    else if (opening.length > HEAD_LIMIT) throw new Refusal('a request line with no end');
    // An unfinished line goes on, since other protocols wait for an answer to one.
    else this.#opening = opening;
    return fresh;
  }

  #startsRequest(line: string): boolean {
    if (VERSION.test(line)) return line !== 'PRI * HTTP/2.0\r';
    return ANY_VERSION.test(line) && !RTSP_PORTS.includes(this.port);
  }

  #unsent(cleared: Buffer): Buffer {
    const sent = Math.min(this.#early, cleared.length);
    this.#early -= sent;
    return cleared.subarray(sent);
  }

  #check(what: string, name: string): void {
    const plain = name.toLowerCase().replace(/^\[(.*)\]$|\.$/, '$1');
    if (spellingsOf(this.host).includes(plain)) return;
    throw new Refusal(`its ${what} is ${quote(name, 80)}`);
  }
}
