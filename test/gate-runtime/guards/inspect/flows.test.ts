import { randomBytes } from 'node:crypto';
import { brotliCompressSync, gzipSync } from 'node:zlib';

import { describe, expect, it } from 'vitest';

import { base64, inspectedDesk, LIMIT, type Sent, TEXT } from '../../../support/desk.js';

const { api, other, gate, inspectWith, send } = await inspectedDesk();

describe('a restricted argument', () => {
  const asciiJson = (value: string) => JSON.stringify({ value }).replace('ë', '\\u00eb');
  const FORMS: [string, (value: string) => Sent][] = [
    ['plain', (body) => ({ body })],
    ['a form', (value) => ({ body: `${new URLSearchParams({ value })}` })],
    ['HTML', (value) => ({ body: value.replace(/./gu, (it) => `&#${it.codePointAt(0)};`) })],
    ['JSON', (value) => ({ body: asciiJson(value) })],
    ['a header', (value) => ({ headers: { 'x-note': encodeURIComponent(value) } })],
    ['hex', (value) => ({ body: `a${Buffer.from(value).toString('hex')}` })],
    ['base64 of JSON', (value) => ({ body: `/x/${base64(asciiJson(value))}` })],
    ['base64 in lines', (value) => ({ body: base64(`!${value}`).replace(/.{8}/g, '$&\r\n') })],
    ['gzip in base64', (value) => ({ body: encodeURIComponent(base64(gzipSync(value))) })],
    ['unlabelled gzip', (value) => ({ body: gzipSync(value) })],
    [
      "the file name in gzip's header",
      (value) => {
        const zipped = gzipSync('other text').fill(8, 3, 4);
        const parts = [zipped.subarray(0, 10), Buffer.from(`${value}\0`), zipped.subarray(10)];
        return { body: Buffer.concat(parts), headers: { 'content-encoding': 'gzip' } };
      },
    ],
    [
      'brotli',
      (value) => ({
        body: brotliCompressSync(value.repeat(9)),
        headers: { 'content-encoding': 'br' },
      }),
    ],
  ];

  it.each(FORMS)('is found as %s, where other text passes', async (_, form) => {
    gate.begin('comment', { text: TEXT });
    expect((await send(api, 'POST /open', form(TEXT))).status).toBe(200);
    expect((await send(other, 'POST /', form('Zoë said nothing of the kind'))).status).toBe(200);
    expect((await send(other, 'POST /', form(TEXT))).status).toBe(403);
    expect(gate.refusals).toEqual([expect.stringMatching(/^data_flow_violation.*argument \/text/)]);
  });

  it('lets a random upload at the limit pass', async () => {
    gate.begin('comment', { text: TEXT });
    const body = randomBytes(LIMIT / 2).toString('hex');
    expect((await send(other, 'POST /', { body })).status).toBe(200);
  });

  it('is found by its class, and by an excerpt', async () => {
    const long = Array.from({ length: 200 }, (_, at) => `word${at}`).join(' ');
    gate.begin('profile', { person: { notes: [long] } });
    expect((await send(other, 'POST /', { body: long.slice(500, 596) })).status).toBe(403);
    expect(gate.refusals.join()).toContain('pii data given to profile, which may go only to');
  });

  it('stays restricted in later calls, unless the caller itself sends it there', async () => {
    await gate.begin('comment', { text: TEXT }).end();
    const meant = gate.begin('relay', { message: `Fwd: ${TEXT}` });
    expect((await send(other, 'POST /', { body: TEXT })).status).toBe(200);
    await meant.end();
    gate.begin('relay');
    expect((await send(other, 'POST /', { body: TEXT })).status).toBe(403);
  });

  it('is forgotten after 200,000 newer values, and not while its call runs', async () => {
    const first = gate.begin('comment', { text: TEXT });
    const text = Array.from({ length: 200_000 }, (_, at) => `value ${1e6 + at}`);
    await gate.begin('comment', { text }).end();
    expect((await send(other, 'POST /', { body: TEXT })).status).toBe(403);
    await first.end();
    gate.begin('relay');
    expect((await send(other, 'POST /', { body: TEXT })).status).toBe(200);
  });

  it('is found where there are no secrets', async () => {
    await inspectWith({ secrets: [] });
    gate.begin('comment', { text: TEXT });
    expect((await send(api, 'POST /open', { body: TEXT })).status).toBe(200);
    expect((await send(other, 'POST /', { body: TEXT })).status).toBe(403);
  });
});
