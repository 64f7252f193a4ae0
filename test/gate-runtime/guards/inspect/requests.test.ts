import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { connect } from 'node:net';
import { Readable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';

import { describe, expect, it } from 'vitest';

import { RequestReader } from '../../../../gate-runtime/guards/inspect/outbound.js';
import { base64, inspectedDesk, LIMIT, type Sent, TEXT } from '../../../support/desk.js';

const { api, other, gate, doorOf, open, send, sendRaw, detour } = await inspectedDesk();

describe("what can't be inspected", () => {
  const bomb = gzipSync(Buffer.alloc(64 * LIMIT));
  const coded = (coding: string, body: string | Buffer) => ({
    body,
    headers: { 'content-encoding': coding },
  });

  it.each<[string, Sent, string]>([
    ['a streamed body past the limit', { body: Buffer.alloc(LIMIT + 1) }, 'limit_exceeded'],
    ['a length past the limit', { headers: { 'content-length': `${2 ** 40}` } }, 'limit_exceeded'],
    ['a body that decompresses past it', coded('gzip', bomb), 'limit_exceeded'],
    ['a body that is not its coding', coded('gzip', 'plain words'), 'egress_undeclared'],
    [
      'three codings',
      coded('gzip, gzip, gzip', gzipSync(gzipSync(gzipSync('a')))),
      'egress_undeclared',
    ],
    [
      'a transfer coding',
      { body: 'x', headers: { 'transfer-encoding': 'gzip, chunked' } },
      'egress_undeclared',
    ],
    [
      'an unknown coding beside a known one',
      coded('zstd, gzip', gzipSync('a')),
      'egress_undeclared',
    ],
    ['an unknown coding', coded('zstd', 'x'), 'egress_undeclared'],
    [
      'a WebSocket',
      { headers: { connection: 'upgrade', upgrade: 'websocket' } },
      'egress_undeclared',
    ],
  ])('is refused: %s', async (_, sent, code) => {
    const { call } = gate.begin('relay');
    await send(api, 'POST /open', sent);
    expect([call.failure?.code, api.requests, gate.stops]).toEqual([code, [], []]);
  });

  it.each([
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
  ])('is refused: bytes after the end of a body in %s', async (coding, pack) => {
    const { call } = gate.begin('comment', { text: TEXT });
    const packed = pack('honest words');
    expect((await send(other, 'POST /', coded(coding, packed))).status).toBe(200);
    await send(other, 'POST /', coded(coding, Buffer.concat([packed, Buffer.from(`\0${TEXT}`)])));
    expect([call.failure?.code, other.requests.length]).toEqual(['egress_undeclared', 1]);
  });

  it('is refused: a body whose checksum is wrong', async () => {
    const body = gzipSync('honest words');
    const { text } = await send(api, 'POST /open', coded('gzip', body.fill(0, body.length - 8)));
    expect([text, api.requests]).toEqual([expect.stringContaining('does not decompress'), []]);
  });

  it('is refused at once: a body past the limit that has not ended', async () => {
    const outgoing = open(api, 'POST /open').on('error', () => undefined);
    outgoing.write(Buffer.alloc(LIMIT + 1));
    expect(await once(outgoing, 'response')).toMatchObject([{ statusCode: 413 }]);
  });

  it('is refused: an archive that unpacks past the limit, where a flow needs it read', async () => {
    const { call } = gate.begin('comment', { text: TEXT });
    expect((await send(api, 'POST /open', { body: base64(bomb) })).status).toBe(200);
    expect((await send(other, 'POST /', { body: base64(bomb) })).status).toBe(413);
    expect([call.failure?.code, other.requests]).toEqual(['limit_exceeded', []]);
  });

  it('is refused: another protocol', async () => {
    const { call } = gate.begin('relay');
    const socket = connect(gate.doors.get(api.endpoint)!, '127.0.0.1');
    await once(socket.end('*1\r\n$4\r\nPING\r\n').resume(), 'close');
    expect(call.failure?.message).toContain("what is not HTTP/1 can't be inspected");
  });

  it('does not include a streamed body at the limit', async () => {
    await send(api, 'POST /open', { body: Buffer.alloc(LIMIT, 'a') });
    expect(api.requests.map(({ body }) => body.length)).toEqual([LIMIT]);
  });

  it.each<[string, Sent]>([
    [
      'a length at the limit',
      { body: Buffer.alloc(LIMIT), headers: { 'content-length': `${LIMIT}` } },
    ],
    ['a body that decompresses to it', coded('gzip', gzipSync(Buffer.alloc(LIMIT)))],
    ['two codings', coded('gzip, identity, gzip', gzipSync(gzipSync('a')))],
    ['two gzip members', coded('gzip', Buffer.concat([gzipSync('a'), gzipSync('b')]))],
    ['an empty body in any coding', coded('zstd', '')],
  ])('does not include %s', async (_, sent) => {
    expect((await send(api, 'POST /open', sent)).status).toBe(200);
    expect(api.requests.map(({ body }) => body)).toEqual([`${sent.body}`]);
  });

  it.each(['GET http://other.test/open', 'CONNECT other.test:443'])(
    'is refused: %s',
    async (line) => {
      const { call } = gate.begin('relay');
      await sendRaw(other, `${line} HTTP/1.1\r\nHost: ${other.endpoint}\r\n\r\n`);
      expect([call.failure?.message, other.requests]).toEqual([
        expect.stringContaining('meant for a proxy'),
        [],
      ]);
    },
  );

  it('is refused: a body with two framings', async () => {
    const { call } = gate.begin('relay');
    const framings = 'Content-Length: 5\r\nTransfer-Encoding: chunked';
    await sendRaw(
      api,
      `POST /open HTTP/1.1\r\nHost: ${api.endpoint}\r\n${framings}\r\n\r\n0\r\n\r\n`,
    );
    expect([call.failure?.code, api.requests]).toEqual(['egress_undeclared', []]);
  });

  it('does not include a request that its client gave up', async () => {
    await once(connect(doorOf(api)).end('GET /open HTTP/1.1\r\nHo').resume(), 'close');
    expect([gate.refusals, api.requests]).toEqual([[], []]);
  });
});

describe('a request', () => {
  it.each([
    [['api.test:8080'], 200],
    [['API.test.'], 200],
    [['api.test:8081'], 403],
    [['www.api.test:8080'], 403],
    [['api.test:8080', 'other.test'], 403],
    [[], 403],
  ])('with the Host headers %j gets %i', async (hosts, status) => {
    const door = await detour('api.test:8080', new URL(other.url).port);
    const lines = ['GET / HTTP/1.1', 'Connection: close', ...hosts.map((it) => `Host: ${it}`)];
    expect(await sendRaw(door, `${lines.join('\r\n')}\r\n\r\n`)).toContain(`HTTP/1.1 ${status}`);
    expect([other.requests.length, gate.stops.length]).toEqual(status === 200 ? [1, 0] : [0, 1]);
  });

  it('is framed anew by the gate', async () => {
    const headers = {
      'transfer-encoding': 'chunked',
      upgrade: 'h2c',
      te: 'trailers',
      'x-own': 'te',
    };
    await send(api, 'GET /open', { headers, body: 'words' });
    await send(api, 'GET /open');
    const usual = { host: api.endpoint, connection: 'keep-alive' };
    expect(api.requests.map((it) => it.headers)).toEqual([
      { ...usual, 'content-length': '5', 'x-own': 'te' },
      usual,
    ]);
  });
});

describe('the requests that one instance has the gate hold', () => {
  const limit = 2 ** 20;

  /** Eight bodies at the limit and 8 MiB more, where a request counts as 16 KiB and its body. */
  it.each([
    ['empty', Buffer.alloc(0), undefined, 1032],
    ['large', Buffer.alloc(limit), undefined, 15],
    ['compressed', gzipSync(Buffer.alloc(limit)), 'gzip', 15],
  ])('are bounded if %s, until they are answered', async (_, body, coding, most) => {
    const reader = new RequestReader(limit);
    const head = { url: '/', rawHeaders: ['Host', 'a'], headers: { 'content-encoding': coding } };
    const answers: (() => void)[] = [];
    const hold = () =>
      new Promise<string>((resolve) => {
        const incoming = Object.assign(Readable.from([body]), head) as IncomingMessage;
        const use = () => new Promise<void>((answer) => (answers.push(answer), resolve('held')));
        reader
          .read(incoming, { endpoint: 'a:80', isEncrypted: false }, use)
          .catch(({ code }) => resolve(code));
      });
    for (let count = 0; count < most; count += 1) await hold();
    expect([answers.length, await hold()]).toEqual([most, 'limit_exceeded']);
    answers[0]!();
    await setImmediate();
    expect(await hold()).toBe('held');
  });
});
