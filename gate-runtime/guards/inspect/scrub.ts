import { Transform } from 'node:stream';

import { escapedForms } from '../../../src/core/text/escaped-forms.js';
import { asBytes } from './readings.js';
import type { HeldSecret } from './secrets.js';

/** An encoded form that is shorter turns up by chance. */
const SHORTEST_ENCODED = 8;

/** Takes secrets out of what comes back. Text is Latin-1, a character for each byte. */
export class Scrubber {
  /** Each form of each secret, longest first, with what stands in for it. */
  readonly #forms: readonly (readonly [form: string, standIn: string])[];

  constructor(secrets: readonly HeldSecret[]) {
    this.#forms = [...new Map(secrets.flatMap(formsOf))].sort(([a], [b]) => b.length - a.length);
  }

  text(text: string): string {
    return this.#forms.reduce((rest, [form, standIn]) => rest.replaceAll(form, standIn), text);
  }

  /**
   * Holds back the end of an unfinished line, since no secret spans two. Holding only what starts
   * like a secret would let whoever feeds the stream guess one a character at a time.
   */
  stream(): Transform {
    const longest = this.#forms[0]?.[0].length ?? 0;
    let held = '';
    return new Transform({
      transform: (chunk: Buffer, _encoding, done) => {
        const text = this.text(held + chunk.toString('latin1'));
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
