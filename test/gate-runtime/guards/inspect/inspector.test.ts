import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Agent, type IncomingMessage, request, type ServerResponse } from 'node:http';
import { request as secureRequest } from 'node:https';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';

import { afterAll, afterEach, beforeEach, describe, expect, it } from 'vitest';

import { Authority } from '../../../../gate-runtime/guards/inspect/authority.js';
import { AcleError } from '../../../../src/core/base/errors.js';
import type { Manifest } from '../../../../src/core/manifest/format.js';
import { inspected } from '../../../support/inspected.js';
import { loopback, type Reply } from '../../../support/loopback.js';
import { standIn } from '../../../support/stand-in.js';

const [VALUE, PLACEHOLDER] = ['s3cret/Value+9f3Kq7', 'acle_0123456789abcdef0123'];
const TEXT = 'Zoë said: "merge + close"';
const LIMIT = 64 * 1024;
const base64 = (bytes: string | Buffer) => Buffer.from(bytes).toString('base64');

let answer: (response: ServerResponse) => Reply;
const sites = await Promise.all([0, 1, 2].map(() => loopback((_, response) => answer(response))));
const [api, other, free] = sites.map((it) => ({ ...it, endpoint: new URL(it.url).host }));
const stranger = await standIn('localhost', await Authority.create());
afterAll(stranger.close);

const endpoints = [api, other, free, stranger].map(({ endpoint }) => endpoint);
const secret = { endpoints: [api.endpoint, stranger.endpoint], query: ['key'] };
const effects = { comment: 1 };
const rule = (match: string, more = {}) => ({ endpoint: api.endpoint, match, ...more });
const tool = { definition: {}, risk: 'high' as const };
const manifest: Manifest = {
  ...{ format: 1, name: 'com.example/desk', version: '1' },
  server: {
    endpoints: [api.endpoint, free.endpoint, stranger.endpoint],
    secrets: { KEY: secret },
    requests: [rule('* /open')],
    flows: { pii: [api.endpoint, free.endpoint] },
  },
  tools: {
    comment: {
      ...{ ...tool, effects, endpoints: [other.endpoint] },
      requests: [rule('POST /issues/{issue}/comments', { effects })],
      flows: { '/text': [api.endpoint, free.endpoint] },
    },
    profile: { ...tool, data: ['pii'], endpoints: [other.endpoint] },
    relay: { ...tool, endpoints: [other.endpoint] },
  },
};

let gate: Awaited<ReturnType<typeof inspected>>;
let agent: Agent;
beforeEach(async () => {
  const secrets = [{ ...secret, name: 'KEY', value: VALUE, placeholder: PLACEHOLDER }];
  gate = await inspected({ manifest, secrets, limit: LIMIT }, endpoints);
  agent = new Agent({ keepAlive: true });
  answer = () => [200, 'ok'];
  for (const { requests } of sites) requests.splice(0);
});
afterEach(() => (agent.destroy(), gate.close()));

interface Sent {
  headers?: Record<string, string>;
  body?: string | Buffer;
}

function open({ endpoint }: { endpoint: string }, line: string, headers = {}) {
  const [method, path] = line.split(' ');
  const to = { host: '127.0.0.1', port: gate.doors.get(endpoint), agent };
  return request({ ...to, method, path, headers: { host: endpoint, ...headers } });
}

async function send(to: { endpoint: string }, line: string, { headers, body }: Sent = {}) {
  const outgoing = open(to, line, headers);
  if (body) outgoing.write(body);
  const [reply] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
  return { status: reply.statusCode, headers: reply.headers, text: await text(reply) };
}

describe('a secret', () => {
  beforeEach(() => void gate.begin('relay'));

  it('goes into credential headers, Basic auth and a declared parameter', async () => {
    const headers = {
      'X-Api-Key': PLACEHOLDER,
      authorization: `Basic ${base64(`me:${PLACEHOLDER}`)}`,
    };
    await send(api, `GET /open?a=1&key=${PLACEHOLDER}`, { headers });
    const [{ headers: heard, url }] = api.requests;
    expect(heard).toMatchObject({
      'x-api-key': VALUE,
      authorization: `Basic ${base64(`me:${VALUE}`)}`,
    });
    expect(url.searchParams.get('key')).toBe(VALUE);
  });

  it.each<[string, string, Sent]>([
    ['a body', 'POST /open', { body: PLACEHOLDER }],
    ['a path, however encoded', `GET /open?q=${base64(`${PLACEHOLDER}.`)}`, {}],
    ['another parameter', `GET /open?q=${PLACEHOLDER}`, {}],
    ['a header that is shown to others', 'GET /open', { headers: { 'user-agent': PLACEHOLDER } }],
  ])('never goes into %s', async (_, line, sent) => {
    expect((await send(api, line, sent)).status).toBe(403);
    expect([api.requests, gate.stops]).toEqual([
      [],
      [expect.stringContaining('placeholder of KEY')],
    ]);
  });

  it('is noticed on its way into a plain tunnel, which is otherwise untouched', async () => {
    expect((await send(free, 'POST /', { body: 'x'.repeat(2 * LIMIT) })).status).toBe(200);
    await expect(send(free, `GET /${PLACEHOLDER}`)).rejects.toThrow();
    expect(gate.stops).toEqual([expect.stringContaining('placeholder of KEY')]);
  });

  it.each([
    ['identity', (plain: string) => Buffer.from(plain)],
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
  ])('is taken out of an answer in %s', async (coding, pack) => {
    const shown = `a ${VALUE} b ${encodeURIComponent(VALUE)} c`;
    answer = () => [200, pack(shown), { 'content-encoding': coding, 'x-debug': VALUE }];
    const reply = await send(api, 'GET /open', { headers: { 'accept-encoding': 'zstd, gzip' } });
    expect(reply.text).toBe(`a ${PLACEHOLDER} b ${PLACEHOLDER} c`);
    expect(reply.headers['x-debug']).toBe(PLACEHOLDER);
    expect(api.requests[0]!.headers['accept-encoding']).toBe('gzip');
  });

  it.each([1, 10_000])(
    'is taken out of an answer that has a length and %i of it',
    async (count) => {
      answer = (response) => void response.end(`${VALUE} `.repeat(count));
      expect((await send(api, 'GET /open')).text).toBe(`${PLACEHOLDER} `.repeat(count));
    },
  );

  it('keeps back an answer in a coding that hides it', async () => {
    answer = () => [200, VALUE, { 'content-encoding': 'zstd' }];
    expect(await send(api, 'GET /open')).toMatchObject({
      status: 502,
      text: expect.not.stringContaining(VALUE),
    });
  });

  it('does not delay an event stream', async () => {
    answer = (response) => void response.write('data: first\n\n');
    const [reply] = await once(open(api, 'GET /open').end(), 'response');
    expect(`${await once(reply, 'data')}`).toBe('data: first\n\n');
  });

  it('is not sent to a server whose certificate does not verify', async () => {
    const to = { host: '127.0.0.1', port: gate.doors.get(stranger.endpoint), ca: gate.ca };
    const headers = { host: stranger.endpoint, authorization: PLACEHOLDER };
    const [reply] = await once(secureRequest({ ...to, headers, agent: false }).end(), 'response');
    expect([reply.statusCode, stranger.heard]).toEqual([502, []]);
    expect(gate.warnings.join()).toContain('UNABLE_TO_VERIFY_LEAF_SIGNATURE');
  });
});

describe('request rules', () => {
  const post = (issue: number | string, sent?: Sent) =>
    send(api, `POST /issues/${issue}/comments`, sent).then(({ status }) => status);

  it('hold only while their call runs', async () => {
    const { end } = gate.begin('comment', { issue: 17 });
    expect(await post(17)).toBe(200);
    await end();
    expect([await post(17), api.requests.length]).toEqual([403, 1]);
    expect(gate.stops).toEqual([
      expect.stringContaining('no request rule allows it between calls'),
    ]);
  });

  it.each<[string, Sent]>([
    ['17/../18', {}],
    ['17/comments?_method=DELETE&', {}],
    ['17', { headers: { 'x-http-method-override': 'DELETE' } }],
    ['17', { headers: { host: other.endpoint } }],
  ])('are not fooled by %s %j', async (issue, sent) => {
    gate.begin('comment', { issue: 17 });
    expect([await post(issue, sent), api.requests, gate.stops.length]).toEqual([403, [], 1]);
  });

  it('let only one of several requests at once have the last effect', async () => {
    gate.begin('comment', { issue: 17 });
    const statuses = await Promise.all([17, 17, 17, 17].map((issue) => post(issue)));
    expect([statuses.sort(), api.requests.length]).toEqual([[200, 403, 403, 403], 1]);
  });

  it('give each of two calls its own effect', async () => {
    const calls = [1, 2].map(() => gate.begin('comment', { issue: 17 }).call);
    expect([await post(17), await post(17)]).toEqual([200, 200]);
    expect(calls.map(({ observed }) => observed.effects)).toEqual([effects, effects]);
  });

  it('count nothing that the budget refused, and blame no server for it', async () => {
    const charge = () => Promise.reject(new AcleError('budget_exhausted', 'Spent.'));
    const { call } = gate.begin('comment', { issue: 17 }, { charge });
    expect([await post(17), api.requests, gate.stops]).toEqual([403, [], []]);
    expect([call.failure?.code, call.observed.effects]).toEqual(['budget_exhausted', {}]);
  });

  it('refuse what a cancelled call still sends, and end nothing', async () => {
    gate.inspector.windDown(gate.begin('comment', { issue: 17 }).call);
    expect([await post(17), api.requests, gate.stops]).toEqual([403, [], []]);
  });

  it('only record a breach under observe, where effects are still limited', async () => {
    const { call } = gate.begin('comment', { issue: 17 }, { isObserved: true });
    expect([await post(18), call.failure]).toEqual([200, undefined]);
    expect(call.observed.refused).toMatchObject([{ code: 'out_of_bounds', verdict: 'observed' }]);
    expect([await post(17), await post(17)]).toEqual([200, 403]);
  });

  it('do not keep an endpoint open through a kept connection', async () => {
    const { end } = gate.begin('relay');
    await send(other, 'GET /');
    await end();
    await send(other, 'GET /');
    expect([other.requests.length, gate.attempts]).toEqual([
      1,
      ['a connection kept from an earlier call'],
    ]);
  });
});

describe('a restricted argument', () => {
  const asciiJson = (value: string) => JSON.stringify({ value }).replace('ë', '\\u00eb');
  const FORMS: [string, (value: string) => Sent][] = [
    ['plain', (body) => ({ body })],
    ['a form', (value) => ({ body: `${new URLSearchParams({ value })}` })],
    ['JSON', (value) => ({ body: asciiJson(value) })],
    ['a header', (value) => ({ headers: { 'x-note': encodeURIComponent(value) } })],
    ['hex', (value) => ({ body: `a${Buffer.from(value).toString('hex')}` })],
    ['base64 of JSON', (value) => ({ body: `/x/${base64(asciiJson(value))}` })],
    ['base64 in lines', (value) => ({ body: base64(`!${value}`).replace(/.{8}/g, '$&\r\n') })],
    ['gzip in base64', (value) => ({ body: encodeURIComponent(base64(gzipSync(value))) })],
    ['unlabelled gzip', (value) => ({ body: gzipSync(value) })],
    [
      'brotli',
      (value) => ({ body: brotliCompressSync(value), headers: { 'content-encoding': 'br' } }),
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
    expect(gate.refusals.join()).toContain('pii data given to profile');
  });

  it('stays restricted in later calls, unless the caller itself sends it there', async () => {
    await gate.begin('comment', { text: TEXT }).end();
    const meant = gate.begin('relay', { message: `Fwd: ${TEXT}` });
    expect((await send(other, 'POST /', { body: TEXT })).status).toBe(200);
    await meant.end();
    gate.begin('relay');
    expect((await send(other, 'POST /', { body: TEXT })).status).toBe(403);
  });
});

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

  it.each(['200 \x01\x7f', '099 Low'])('includes the answer %j', async (status) => {
    answer = ({ socket }) => void socket!.end(`HTTP/1.1 ${status}\r\nContent-Length: 0\r\n\r\n`);
    const reply = await send(api, 'GET /open').catch(() => ({ status: 502 }));
    answer = () => [200, 'ok'];
    expect([reply.status, (await send(api, 'GET /open')).status]).toEqual([502, 200]);
  });

  it('does not include a streamed body at the limit', async () => {
    await send(api, 'POST /open', { body: Buffer.alloc(LIMIT, 'a') });
    expect(api.requests.map(({ body }) => body.length)).toEqual([LIMIT]);
  });
});
