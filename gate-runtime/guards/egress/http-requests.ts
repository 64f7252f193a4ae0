import { Refusal } from './refusal.js';

export const HEAD_LIMIT = 128 * 1024;

const REQUEST_LINE = /^(?:\r\n)*([\w!#$%&'*+.^`|~-]+) ([^\0- ]+) HTTP\/1\.[01]$/;
const FIELD = /^([\w!#$%&'*+.^`|~-]+):([^\0\r\n]*)$/;
const CHUNK_SIZE = /^([\da-f]{1,12})(?:;[^\0\r\n]*)?$/i;

type Part = 'head' | 'chunk size' | 'chunk end' | 'trailer';

/**
 * Follows the requests on one HTTP/1 connection (RFC 9112), and holds each head back until its host
 * is checked. It refuses framing that two parsers could read differently, since a second request
 * could hide there. Node's own parser would do, but doesn't tell which bytes it has checked.
 */
export class HttpRequests {
  #held: Buffer = Buffer.alloc(0);
  #part: Part = 'head';
  #bodyLeft = 0;

  constructor(private readonly checkHost: (host: string) => void) {}

  /** The bytes that may now be forwarded. */
  push(chunk: Buffer): Buffer {
    const bytes = this.#held.length === 0 ? chunk : Buffer.concat([this.#held, chunk]);
    let at = 0;
    while (at < bytes.length) {
      const body = Math.min(this.#bodyLeft, bytes.length - at);
      this.#bodyLeft -= body;
      at += body;
      const delimiter = this.#part === 'head' ? '\r\n\r\n' : '\r\n';
      const end = bytes.indexOf(delimiter, at);
      if (end === -1) break;
      this.#part = this.#read(bytes.toString('latin1', at, end));
      at = end + delimiter.length;
    }
    this.#held = bytes.subarray(at);
    if (this.#held.length > HEAD_LIMIT || this.#held.includes('\n\n')) throw unclear();
    return bytes.subarray(0, at);
  }

  #read(text: string): Part {
    switch (this.#part) {
      case 'head':
        return this.#readHead(text);
      case 'chunk size':
        this.#bodyLeft = parseInt(CHUNK_SIZE.exec(text)?.[1] ?? '', 16);
        if (Number.isNaN(this.#bodyLeft)) throw unclear();
        return this.#bodyLeft === 0 ? 'trailer' : 'chunk end';
      case 'chunk end':
        if (text !== '') throw unclear();
        return 'chunk size';
      case 'trailer':
        if (text === '') return 'head';
        if (!FIELD.test(text) || /^host:/i.test(text)) throw unclear();
        return 'trailer';
    }
  }

  #readHead(head: string): Part {
    const [first = '', ...lines] = head.replace(/^(?:\r\n)+/, '').split('\r\n');
    const target = REQUEST_LINE.exec(first)?.[2];
    const fields = lines.map((line) => FIELD.exec(line));
    if (target === undefined || fields.includes(null)) throw unclear();
    const values = (name: string): string[] =>
      fields.flatMap((it) => (it?.[1]?.toLowerCase() === name ? [(it[2] ?? '').trim()] : []));

    const authorities = values('host');
    if (!/^[/*]/.test(target)) authorities.push(/^(?:\w+:\/\/)?([^/?]*)/.exec(target)?.[1] ?? '');
    for (const authority of authorities) this.checkHost(authority.replace(/:\d*$/, ''));

    const [lengths, codings] = [values('content-length'), values('transfer-encoding')];
    if (lengths.length + codings.length > 1) throw unclear();
    if (codings[0]?.toLowerCase() === 'chunked' && first.endsWith('1.1')) return 'chunk size';
    if (codings.length > 0 || !/^\d{1,15}$/.test(lengths[0] ?? '0')) throw unclear();
    this.#bodyLeft = Number(lengths[0] ?? 0);
    return 'head';
  }
}

function unclear(): Refusal {
  return new Refusal('an HTTP request that can be read in two ways');
}
