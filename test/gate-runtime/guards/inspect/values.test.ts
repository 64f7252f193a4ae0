import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';

import fc from 'fast-check';
import { describe, expect, it } from 'vitest';

import { Marks, piecesOf } from '../../../../gate-runtime/guards/inspect/marks.js';
import { asBytes, readingsOf } from '../../../../gate-runtime/guards/inspect/readings.js';
import {
  mayBeUnencrypted,
  Scrubber,
  withSecrets,
} from '../../../../gate-runtime/guards/inspect/secrets.js';

const secret = {
  name: 'KEY',
  endpoints: ['a.test:443'],
  value: 'k/9+$&"f3Kq7Lm',
  placeholder: 'acle_0',
};

describe('the scrubber', () => {
  const scrubber = new Scrubber([secret]);

  it('finds a secret wherever the stream is cut', async () => {
    const whole = `k/k/9${secret.value}${secret.value}k/9`;
    await fc.assert(
      fc.asyncProperty(fc.integer({ min: 1, max: whole.length }), async (size) => {
        const chunks = whole.match(new RegExp(`.{1,${size}}`, 'g'))!.map((it) => Buffer.from(it));
        expect(await text(Readable.from(chunks).pipe(scrubber.stream()))).toBe(
          'k/k/9acle_0acle_0k/9',
        );
      }),
    );
  });

  it.each(['', 'a', 'me', 'me:'])('finds it in base64 after %j, which still decodes', (lead) => {
    const encoded = Buffer.from(`${lead}${secret.value} end`).toString('base64');
    const decoded = Buffer.from(scrubber.text(encoded), 'base64').toString('latin1');
    expect(decoded).toMatch(new RegExp(`^${lead}.\\0{12}. end$`, 's'));
  });

  it('holds back as much of a right guess as of a wrong one', () => {
    const passed = (guess: string) => {
      const stream = scrubber.stream();
      stream.write(`${'-'.repeat(99)}${guess}`);
      return stream.read().length;
    };
    expect(passed('k/9')).toBe(passed('k/8'));
  });

  it.each([
    ['JSON within JSON', 'pass"word', 'pass\\\\\\"word'],
    ['HTML', "<pass&word'", '&lt;pass&amp;word&#39;'],
    ['the words of a server that read it as Latin-1', 'pässword', 'pÃ¤ssword'],
  ])('finds it in %s', (_, value, echoed) => {
    expect(new Scrubber([{ ...secret, value }]).text(asBytes(echoed))).toBe('acle_0');
  });

  it('finds it in JSON and in hex', () => {
    expect(scrubber.text(JSON.stringify([secret.value]))).toBe('["acle_0"]');
    expect(scrubber.text(Buffer.from(secret.value).toString('hex'))).toMatch(/^0+$/);
  });
});

describe('a secret', () => {
  const headers = [['Authorization', 'acle_0'] as const, ['X-Pass', 'acle_0'] as const];
  const filled = (endpoint: string, more = {}) =>
    withSecrets(
      { endpoint, target: '/', headers },
      [{ ...secret, ...more }],
      (it) => it.value,
    ).headers.map(([, value]) => value);

  it('goes only to its endpoints, and only into the headers that it names', () => {
    expect(filled('a.test:443')).toEqual([secret.value, 'acle_0']);
    expect(filled('a.test:443', { headers: ['x-pass'] })).toEqual(['acle_0', secret.value]);
    expect(filled('b.test:443')).toEqual(['acle_0', 'acle_0']);
  });

  it.each([
    ['api.example.com:443', false],
    ['api.example.com:8443', false],
    ['inner.test:443', false],
    ['8.8.8.8:8080', false],
    ['api.example.com:80', true],
    ['inner.test:8080', true],
    ['localhost:3000', true],
  ])('may go unencrypted to %s: %s', (endpoint, may) => {
    expect(mayBeUnencrypted(endpoint, { resolve: new Map([['inner.test', '10.0.0.1']]) })).toBe(
      may,
    );
  });
});

describe('the search for values', () => {
  const ENCODINGS = [
    encodeURIComponent,
    (value: string) => JSON.stringify(value),
    // As Python writes JSON, and as a form is sent.
    (value: string) =>
      JSON.stringify(value).replace(
        /[^ -~]/g,
        (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
      ),
    (value: string) => new URLSearchParams({ value }).toString(),
    ...(['base64', 'base64url', 'hex'] as const).map(
      (encoding) => (value: string) => Buffer.from(value).toString(encoding),
    ),
  ];

  it('finds any value under any three encodings, among other text', () => {
    const values = fc.string({ unit: 'grapheme', minLength: 8, maxLength: 12 });
    const layers = fc.array(fc.constantFrom(...ENCODINGS), { maxLength: 3 });
    fc.assert(
      fc.property(values, layers, fc.stringMatching(/^[a-z]{0,5}$/), (value, encodings, lead) => {
        const marks = new Marks<string>();
        for (const piece of piecesOf(value)) marks.add(piece, 'label');
        const sent = encodings.reduce((inner, encode) => lead + encode(inner), value);
        return [...readingsOf(Buffer.from(sent), 2 ** 20)].some((it) => marks.find(it).size > 0);
      }),
      { seed: 8, numRuns: 300 },
    );
  });

  it('finds the pieces that a plain search finds, at every alignment', () => {
    const text = (minLength: number, maxLength: number) =>
      fc.string({ unit: fc.constantFrom(...'a +'), minLength, maxLength, size: 'max' });
    fc.assert(
      fc.property(fc.array(text(8, 10)), text(0, 200), (values, sent) => {
        const [marks, pieces] = [new Marks<string>(), values.flatMap(piecesOf)];
        for (const piece of pieces) marks.add(piece, 'label');
        expect(new Set(marks.find(Buffer.from(sent)).keys())).toEqual(
          new Set(pieces.filter((piece) => sent.replaceAll('+', ' ').includes(piece))),
        );
      }),
    );
  });

  const zipped = gzipSync('a private value');
  const withHeader = (flags: number, fields: string) =>
    `\x1f\x8b\x08${String.fromCharCode(flags)}\0\0\0\0\0\0${fields}${zipped.toString('latin1', 10)}`;

  it.each([
    ['a part of a form', `--b\r\n\r\n${zipped.toString('latin1')}\r\n--b--`],
    ['base64 before other base64', `"${zipped.toString('base64')}", "${'more'.repeat(9)}"`],
    ['a file with a name', withHeader(8, 'a.txt\0')],
    ['a file with every field', withHeader(2 + 4 + 8 + 16, '\x02\0\0\0a.txt\0note\0..')],
  ])('unpacks gzip as %s', (_, sent) => {
    const readings = [...readingsOf(Buffer.from(sent, 'latin1'), 2 ** 20)];
    expect(readings.map(String)).toContain('a private value');
  });

  it('leaves out short values and padding', () => {
    expect([piecesOf('1234567'), piecesOf('-'.repeat(200))]).toEqual([[], []]);
  });

  it('forgets the oldest pieces first', () => {
    const marks = new Marks<string>();
    for (const piece of ['first one', 'second one', 'first one']) marks.add(piece, 'label');
    marks.keepNewest(1);
    expect([...marks.find(Buffer.from('first one, second one')).keys()]).toEqual(['first one']);
  });

  it('gives up on a body of nothing but gzip headers', () => {
    expect(() => [...readingsOf(Buffer.alloc(300_000, '1f8b08', 'hex'), 2 ** 20)]).toThrow(
      'more than can be',
    );
  });
});
