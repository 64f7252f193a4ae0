import { isIP } from 'node:net';
import { Transform } from 'node:stream';

import { splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import type { Secret } from '../../../src/core/manifest/format.js';
import { isAmong } from '../../../src/core/manifest/inspection.js';
import { escapedForms } from '../../../src/core/text/escaped-forms.js';
import { spaceOf } from '../../sandbox/address.js';
import type { Routing } from '../egress/dial.js';
import type { Header, Outbound } from './outbound.js';
import { asBytes } from './readings.js';

/** An idempotency key is stored and shown again, so it is no place for a credential. */
const CREDENTIAL_HEADER = /^(?!.*idempotency)(?:cookie$|.*(?:auth|token|key|secret|credential))/i;
const BASIC = /^(Basic +)([A-Za-z\d+/]+=*)$/i;

/** A secret of the manifest's, with its value and what the server has in its place. */
export interface HeldSecret extends Secret {
  readonly name: string;
  /** For a secret that is each caller's own, it is set in the copy that the caller's instance has. */
  value: string;
  readonly placeholder: string;
}

export type Head = Pick<Outbound, 'target' | 'headers'>;

/** The head with `fill` in place of each placeholder that is where its secret may be. */
export function withSecrets(
  request: Pick<Outbound, 'endpoint'> & Head,
  secrets: readonly HeldSecret[],
  fill: (secret: HeldSecret) => string,
): Head {
  let { target, headers } = request;
  for (const secret of secrets.filter(({ endpoints }) => isAmong(request.endpoint, endpoints))) {
    headers = headers.map((header) => inHeader(header, secret, fill));
    target = inQuery(target, secret, fill);
  }
  return { target, headers };
}

/**
 * The server chooses whether to speak TLS, so it could have a secret cross the network in the
 * clear. That is taken as meant only on port 80, or for an address that is not public.
 */
export function mayBeUnencrypted(endpoint: string, { resolve }: Routing): boolean {
  const { host, port } = splitEndpoint(endpoint);
  const address = resolve.get(host) ?? (host === 'localhost' ? '127.0.0.1' : host);
  return port === 80 || (port !== 443 && isIP(address) !== 0 && spaceOf(address) !== 'public');
}

function inHeader(header: Header, secret: HeldSecret, fill: (it: HeldSecret) => string): Header {
  const [name, value] = header;
  const isCredential =
    secret.headers?.some((it) => it.toLowerCase() === name.toLowerCase()) ??
    CREDENTIAL_HEADER.test(name);
  if (!isCredential) return header;
  const filled = (text: string): string =>
    text.replaceAll(secret.placeholder, () => asBytes(fill(secret)));
  const [, scheme, encoded = ''] = BASIC.exec(value) ?? [];
  const login = Buffer.from(encoded, 'base64').toString('latin1');
  if (!login.includes(secret.placeholder)) return [name, filled(value)];
  return [name, `${scheme}${Buffer.from(filled(login), 'latin1').toString('base64')}`];
}

function inQuery(target: string, secret: HeldSecret, fill: (it: HeldSecret) => string): string {
  const start = target.indexOf('?') + 1;
  if (start === 0 || secret.query === undefined) return target;
  const pairs = target
    .slice(start)
    .split('&')
    .map((pair) => {
      const [[name, value] = ['', '']] = new URLSearchParams(pair);
      if (!secret.query?.includes(name) || value !== secret.placeholder) return pair;
      return pair.replace(secret.placeholder, () => encodeURIComponent(fill(secret)));
    });
  return target.slice(0, start) + pairs.join('&');
}

/** An encoded form that is shorter turns up by chance. */
const SHORTEST_ENCODED = 8;

/** Takes secrets out of what comes back. Text is Latin-1, a character for each byte. */
export class Scrubber {
  readonly #values = new Set<string>();
  #known: readonly (readonly [form: string, standIn: string])[] = [];

  constructor(private readonly secrets: readonly HeldSecret[]) {}

  /** Each form of each value that a secret has had, longest first, with what stands in for it. */
  get #forms(): readonly (readonly [form: string, standIn: string])[] {
    const added = this.secrets.filter(({ value }) => !this.#values.has(value));
    if (added.length === 0) return this.#known;
    for (const { value } of added) this.#values.add(value);
    const forms = new Map([...this.#known, ...added.flatMap(formsOf)]);
    return (this.#known = [...forms].sort(([a], [b]) => b.length - a.length));
  }

  text(text: string): string {
    return this.#forms.reduce((rest, [form, standIn]) => rest.replaceAll(form, standIn), text);
  }

  /**
   * Holds back the end of an unfinished line, since no secret spans two. Holding only what starts
   * like a secret would let whoever feeds the stream guess one a character at a time.
   */
  stream(): Transform {
    let held = '';
    return new Transform({
      transform: (chunk: Buffer, _encoding, done) => {
        const text = this.text(held + chunk.toString('latin1'));
        const longest = this.#forms[0]?.[0].length ?? 0;
        const cut = Math.max(text.lastIndexOf('\n') + 1, text.length - longest);
        held = text.slice(cut);
        done(null, Buffer.from(text.slice(0, cut), 'latin1'));
      },
      flush: (done) => done(null, Buffer.from(held, 'latin1')),
    });
  }
}

function formsOf({ value, placeholder }: HeldSecret): [string, string][] {
  // The value is sent as UTF-8, and many servers read a header as Latin-1.
  const plain = [value, asBytes(value)].flatMap(escapedForms);
  const hex = Buffer.from(value).toString('hex');
  const base64 = [0, 1, 2].flatMap((offset) => base64Forms(value, offset));
  const blanked = (forms: string[], blank: string): [string, string][] =>
    forms
      .filter(({ length }) => length >= SHORTEST_ENCODED)
      .map((form) => [form, blank.repeat(form.length)]);
  return [
    ...plain.map((form): [string, string] => [asBytes(form), placeholder]),
    ...blanked([hex, hex.toUpperCase()], '0'),
    ...blanked(base64, 'A'),
  ];
}

/** The characters that the value alone decides, when `offset` bytes come before it. */
function base64Forms(value: string, offset: number): string[] {
  const bytes = Buffer.concat([Buffer.alloc(offset), Buffer.from(value)]);
  const [from, to] = [Math.ceil((offset * 4) / 3), Math.floor((bytes.length * 4) / 3)];
  const usual = bytes.toString('base64').slice(from, to);
  const inUrl = bytes.toString('base64url').slice(from, to);
  return [usual, inUrl, usual.replaceAll('/', '\\/'), encodeURIComponent(usual)];
}
