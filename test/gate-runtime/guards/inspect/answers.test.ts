import { once } from 'node:events';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';

import { describe, expect, it } from 'vitest';

import { Scrubber } from '../../../../gate-runtime/guards/inspect/secrets.js';
import { base64, inspectedDesk, PLACEHOLDER, VALUE } from '../../../support/desk.js';

const { api, gate, inspectWith, answerWith, open, send } = await inspectedDesk();

/** Has the site answer with these very bytes, after the protocol's name. */
const answerRaw = (rest: string) =>
  answerWith(({ socket }) => void socket!.end(`HTTP/1.1 ${rest}`));

describe('a secret', () => {
  it.each([
    ['identity', (plain: string) => Buffer.from(plain)],
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
    ['GZIP, br', (plain: string) => brotliCompressSync(gzipSync(plain))],
  ])('is taken out of an answer in %s', async (coding, pack) => {
    const shown = `a ${VALUE} b ${encodeURIComponent(VALUE)} c`;
    answerWith(() => [200, pack(shown), { 'content-encoding': coding, 'x-debug': VALUE }]);
    const reply = await send(api, 'GET /open', { headers: { 'accept-encoding': 'zstd, gzip' } });
    expect(reply.text).toBe(`a ${PLACEHOLDER} b ${PLACEHOLDER} c`);
    expect(reply.headers['x-debug']).toBe(PLACEHOLDER);
    expect(reply.headers['content-encoding']).toBeUndefined();
    expect(api.requests[0]!.headers['accept-encoding']).toBe('gzip');
  });

  it.each([1, 10_000])(
    'is taken out of an answer that has a length and %i of it',
    async (count) => {
      answerWith((response) => void response.end(`${VALUE} `.repeat(count)));
      const { text, headers } = await send(api, 'GET /open');
      expect(text).toBe(`${PLACEHOLDER} `.repeat(count));
      expect(headers['content-length']).toBe(count === 1 ? `${text.length}` : undefined);
    },
  );

  it('keeps back an answer in a coding that hides it', async () => {
    answerWith(() => [200, VALUE, { 'content-encoding': 'zstd' }]);
    expect(await send(api, 'GET /open')).toMatchObject({
      status: 502,
      text: expect.stringMatching(/^{.*a coding that the gate cannot read"}$/),
    });
  });

  it('does not delay an event stream', async () => {
    answerWith((response) => void response.write('data: first\n\n'));
    const [reply] = await once(open(api, 'GET /open').end(), 'response');
    expect(`${await once(reply, 'data')}`).toBe('data: first\n\n');
  });

  it('is taken out of a compressed answer that has a length', async () => {
    answerWith(
      (response) => void response.setHeader('content-encoding', 'gzip').end(gzipSync(VALUE)),
    );
    expect((await send(api, 'GET /open')).text).toBe(PLACEHOLDER);
  });

  it.each(['Content-Length: 0', 'Connection: close'])(
    'is taken out of the status line, with %s',
    async (header) => {
      answerRaw(`401 Bad ${VALUE}\r\n${header}\r\n\r\n`);
      const [reply] = await once(open(api, 'GET /open').end(), 'response');
      expect(reply.statusMessage).toBe(`Bad ${PLACEHOLDER}`);
    },
  );

  it.each([
    ['chunked', 200],
    ['gzip, chunked', 502],
  ])('in the transfer coding %s gives %i', async (coding, status) => {
    answerRaw(`200 OK\r\nTransfer-Encoding: ${coding}\r\n\r\n1\r\nx\r\n0\r\n\r\n`);
    expect((await send(api, 'GET /open')).status).toBe(status);
  });

  it.each([
    ['zstd', 'identity'],
    ['zstd, BR;q=0.5 , gzip', 'br;q=0.5 , gzip'],
  ])('makes the gate ask for %s as %s', async (accepted, asked) => {
    await send(api, 'GET /open', { headers: { 'accept-encoding': accepted, 'x-own': accepted } });
    expect(api.requests[0]!.headers).toMatchObject({ 'accept-encoding': asked, 'x-own': accepted });
  });
});

describe('the forms of a secret', () => {
  const scrubbed = (value: string, text: string) =>
    new Scrubber(
      [value, `${value}-longer`].map((it, at) => ({
        name: '',
        endpoints: [],
        value: it,
        placeholder: `acle_${at}`,
      })),
    ).text(text);

  it.each([
    ['é/k <y>', Buffer.from('é/k <y>').toString('latin1')],
    ['a/b"cdef', 'a\\/b\\"cdef'],
    ['é/k <y>', '\\u00e9/k <y>'],
    ['a&b<cdef', 'a\\u0026b\\u003ccdef'],
    ['a/b+cdef', 'a%2fb%2bcdef'],
    ['a/b+cdef', 'a/b%2Bcdef'],
    ['a b+cdef', 'a+b%2Bcdef'],
  ])('of %s include %s', (value, form) => {
    expect(scrubbed(value, `(${form})`)).toBe('(acle_0)');
    expect(scrubbed(value, form.slice(1))).toBe(form.slice(1));
  });

  it('include capital hex, and base64 as URLs and JSON write it', () => {
    const [value, usual] = ['???>>>', base64('???>>>')];
    expect(scrubbed(value, '3F3F3F3E3E3E')).toBe('0'.repeat(12));
    for (const form of [usual, 'Pz8_Pj4-', usual.replace('/', '\\/'), encodeURIComponent(usual)]) {
      expect(scrubbed(value, form)).toBe('A'.repeat(form.length));
    }
  });

  it.each([
    ['base64', 1],
    ['base64url', 2],
  ] as const)('include %s after %i other bytes', (encoding, count) => {
    const encoded = Buffer.from(`${'x'.repeat(count)}???>>>???>>>~ end`).toString(encoding);
    const left = Buffer.from(scrubbed('???>>>???>>>~', encoded), encoding).toString('latin1');
    expect(left).toMatch(/^x+.\0{11}. end$/s);
  });

  it('leave out an encoding so short that it turns up by chance', () => {
    const short = base64('.secret').slice(2, 9);
    expect(scrubbed('secret', short)).toBe(short);
  });

  it('leave nothing of a secret that begins with another', () => {
    expect(scrubbed('secret', 'secret-longer')).toBe('acle_1');
  });
});

describe('an answer', () => {
  it.each([
    ['HEAD', 200],
    ['GET', 204],
    ['GET', 304],
  ])('to %s with %i keeps its length and coding, since it has no body', async (method, status) => {
    const headers = { 'content-length': '7', 'content-encoding': 'zstd' };
    answerWith(() => [status, '', { ...headers, etag: VALUE }]);
    expect(await send(api, `${method} /open`)).toMatchObject({
      status,
      headers: { ...headers, etag: PLACEHOLDER },
    });
  });

  it.each([{}, { 'content-length': '6' }])(
    'is untouched if there are no secrets (%j)',
    async (sized) => {
      await inspectWith({ secrets: [] });
      const headers = { 'content-encoding': 'zstd', ...sized };
      answerWith(() => [200, 'packed', headers]);
      const reply = await send(api, 'GET /open', { headers: { 'accept-encoding': 'zstd' } });
      expect(reply).toMatchObject({ status: 200, text: 'packed', headers });
      expect(api.requests[0]!.headers['accept-encoding']).toBe('zstd');
    },
  );

  it.each(['gzip', 'br'])('may be empty and still name the coding %s', async (coding) => {
    answerWith(() => [200, '', { 'content-encoding': coding }]);
    expect(await send(api, 'GET /open')).toMatchObject({ status: 200, text: '' });
  });

  it('breaks off if it does not decompress', async () => {
    answerWith(() => [200, VALUE, { 'content-encoding': 'gzip' }]);
    await expect(send(api, 'GET /open')).rejects.toMatchObject({ code: 'ECONNRESET' });
    expect(gate.warnings).toEqual([expect.stringContaining('does not unpack')]);
  });

  it('is not held whole if it is long', async () => {
    answerRaw(`200 OK\r\nContent-Length: ${2 ** 30}\r\n\r\nfirst\n`);
    const [reply] = await once(open(api, 'GET /open').end(), 'response');
    expect(reply.statusCode).toBe(200);
  });

  it.each([
    ['before it begins', () => answerWith(({ socket }) => void socket!.destroy())],
    ['short of its length', () => answerRaw('200 OK\r\nContent-Length: 9\r\n\r\nshort')],
    ['between chunks', () => answerRaw('200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n')],
  ])('that breaks off %s breaks for the server too, and blames nobody', async (_, arrange) => {
    arrange();
    await expect(send(api, 'GET /open')).rejects.toMatchObject({ code: 'ECONNRESET' });
    expect([gate.refusals, gate.warnings]).toEqual([[], []]);
  });

  it.each(['200 \x01\x7f', '099 Low'])('with the status %j is kept back', async (status) => {
    answerRaw(`${status}\r\nContent-Length: 0\r\n\r\n`);
    const reply = await send(api, 'GET /open').catch(() => ({ status: 502 }));
    answerWith(() => [200, 'ok']);
    expect([reply.status, (await send(api, 'GET /open')).status]).toEqual([502, 200]);
  });
});
