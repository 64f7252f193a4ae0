import { Duplex } from 'node:stream';
import { connect } from 'node:tls';

import fc from 'fast-check';
import { describe, expect, it } from 'vitest';

import { NameCheck } from '../../../../gate-runtime/guards/egress/name-check.js';
import { Refusal } from '../../../../gate-runtime/guards/egress/refusal.js';

/** What Node's own TLS client sends first. */
function helloFor(servername: string) {
  return new Promise<Buffer>((write) => {
    connect({ socket: new Duplex({ read: () => undefined, write }), servername });
  });
}

/** All that is let through to a.test. */
function through(chunks: (string | Buffer)[], port = 443) {
  const check = new NameCheck('a.test', port);
  return Buffer.concat(chunks.map((chunk) => check.outbound(Buffer.from(chunk))));
}

const bytewise = (bytes: string | Buffer) => [...Buffer.from(bytes)].map((it) => Buffer.of(it));
const head = (...lines: string[]) => `${lines.join('\r\n')}\r\n\r\n`;
const [honest, lying] = [await helloFor('a.test'), await helloFor('b.test')];

describe('TLS', () => {
  const inTwoRecords = (hello: Buffer) =>
    [hello.subarray(5, 7), hello.subarray(7)].flatMap((part) => [
      Buffer.of(22, 3, 1, part.length >> 8, part.length & 255),
      part,
    ]);

  it.each([(hello: Buffer) => [hello], bytewise, inTwoRecords])(
    'is held to the name, however the hello is cut (%#)',
    (cut) => {
      expect(through(cut(honest))).toEqual(Buffer.concat(cut(honest)));
      expect(() => through(cut(lying))).toThrow(/TLS server name is .b\.test/);
    },
  );

  it('is not hidden by an alert in front, or by an odd record version', () => {
    expect(() => through([Buffer.of(21, 3, 1, 0, 2, 1, 90), lying])).toThrow(Refusal);
    expect(() => through([Buffer.of(22, 2, ...lying.subarray(2))])).toThrow(/b\.test/);
  });

  it("is checked after PostgreSQL's request for it", () => {
    const request = Buffer.from('0000000804d2162f', 'hex');
    expect(through([request, honest], 5432)).toEqual(Buffer.concat([request, honest]));
    expect(() => through([request, lying], 5432)).toThrow(/b\.test/);
  });

  it('passes or is refused when damaged, and never fails otherwise', () => {
    const damage = fc.array(fc.tuple(fc.nat(honest.length - 1), fc.nat(255)), { maxLength: 4 });
    const property = fc.property(damage, (edits) => {
      const hello = Buffer.from(honest);
      for (const [at, byte] of edits) hello[at] = byte;
      try {
        return [0, hello.length].includes(through([hello]).length);
      } catch (error) {
        return error instanceof Refusal;
      }
    });
    fc.assert(property, { numRuns: 500 });
  });
});

describe('HTTP', () => {
  const post = (...fields: string[]) => head('POST / HTTP/1.1', 'Host: A.test.:80', ...fields);
  const other = head('GET / HTTP/1.1', 'Host: b.test');

  it('passes whole, with bodies that look like requests', () => {
    const sized = post(`Content-Length: ${other.length}`) + other;
    const chunks = `${other.length.toString(16)}\r\n${other}\r\n0\r\n\r\n`;
    const requests = sized + post('Transfer-Encoding: chunked') + chunks + post();
    expect(through([requests]).toString()).toBe(requests);
    expect(through(bytewise(requests)).toString()).toBe(requests);
  });

  it.each([
    ['another Host', other],
    ['another Host after blank lines', `\r\n${other}`],
    ['another Host in a later request', post('Content-Length: 1') + 'x' + other],
    ['two Hosts', post('Host: b.test')],
    ['an absolute target', head('GET http://b.test/ HTTP/1.1', 'Host: a.test')],
    ['a user name in the target', head('GET http://a.test:80@b.test/ HTTP/1.1', 'Host: a.test')],
    ['two framings', post('Content-Length: 1', 'Transfer-Encoding: chunked')],
    ['a folded field', post(' b.test')],
    ['bare line feeds', 'GET / HTTP/1.1\nHost: b.test\n\n'],
    ['no version', head('GET /', 'Host: b.test')],
    ["RTSP's version", head('GET / RTSP/1.0', 'Host: b.test')],
    ['tabs for spaces', head('GET\t/\tHTTP/1.1', 'Host: b.test')],
  ])('is refused with %s', (_, bytes) => {
    expect(() => through([bytes])).toThrow(Refusal);
    expect(() => through(bytewise(bytes))).toThrow(Refusal);
  });

  it('is refused with a first line that never ends', () => {
    expect(() => through(Array(3).fill('GET HTTP/'.repeat(7000)))).toThrow(/no end/);
  });

  it('gives way to a WebSocket once the server agrees', () => {
    const check = new NameCheck('a.test', 80);
    check.outbound(Buffer.from(post('Upgrade: websocket')));
    check.inbound(Buffer.from(head('HTTP/1.1 101 Switching Protocols')));
    expect(check.outbound(Buffer.of(0x81, 0))).toEqual(Buffer.of(0x81, 0));
  });
});

it('lets RTSP pass on its own port', () => {
  const bytes = head('OPTIONS rtsp://a.test/ RTSP/1.0', 'CSeq: 1');
  expect(through([bytes], 554).toString()).toBe(bytes);
});

it.each([
  'GET key\r\n',
  '*1\r\n$4\r\nPING\r\n',
  'SSH-2.0-x\r\n',
  'EHLO me\r\n',
  '\x16\0\0\x01mysql',
])('lets another protocol pass: %j', (bytes) =>
  expect(through([bytes], 6379).toString()).toBe(bytes),
);
