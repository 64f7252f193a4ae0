import { beforeEach, describe, expect, it } from 'vitest';

import {
  base64,
  inspectedDesk,
  LIMIT,
  PLACEHOLDER,
  PUBLIC,
  type Sent,
  VALUE,
} from '../../../support/desk.js';

const { api, other, free, gate, inspectWith, send, detour } = await inspectedDesk();

const WITH_KEY = { headers: { authorization: PLACEHOLDER } };

describe('a secret', () => {
  beforeEach(() => void gate.begin('relay'));

  it('goes into credential headers, Basic auth and a declared parameter', async () => {
    const headers = {
      'X-Api-Key': PLACEHOLDER,
      authorization: `Basic ${base64(`me:${PLACEHOLDER}`)}`,
    };
    await send(api, `GET /open?key=${PLACEHOLDER}&a=1`, { headers });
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
    ['a part of its parameter', `GET /open?key=x${PLACEHOLDER}`, {}],
    ['a path that looks like its parameter', `GET /open&key=${PLACEHOLDER}`, {}],
    ['an idempotency key', 'GET /open', { headers: { 'idempotency-key': PLACEHOLDER } }],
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

  it('leaves the rest of a query, and a login of another kind, as they were', async () => {
    const authorization = 'Basic bWU6b3du0';
    await send(api, `GET /open?a=%31&&key=own&key=${PLACEHOLDER}`, { headers: { authorization } });
    const [{ headers, url }] = api.requests;
    expect(url.search).toBe(`?a=%31&&key=own&key=${encodeURIComponent(VALUE)}`);
    expect(headers.authorization).toBe(authorization);
  });

  it('goes into each header that it names, and into no parameter if it names none', async () => {
    const named = { endpoints: [api.endpoint], headers: ['X-One', 'X-Two'] };
    await inspectWith({
      secrets: [{ ...named, name: 'KEY', value: VALUE, placeholder: PLACEHOLDER }],
    });
    gate.begin('relay');
    await send(api, 'GET /open?key=own', { headers: { 'x-two': PLACEHOLDER } });
    expect((await send(api, `GET /open?key=${PLACEHOLDER}`)).status).toBe(403);
    expect(api.requests).toMatchObject([{ headers: { 'x-two': VALUE } }]);
  });

  it('never goes to another inspected endpoint', async () => {
    expect((await send(other, 'GET /', { headers: { authorization: 'own' } })).status).toBe(200);
    expect((await send(other, 'GET /', WITH_KEY)).status).toBe(403);
    expect([other.requests.length, gate.stops.length]).toEqual([1, 1]);
  });
});

describe('the use of a secret', () => {
  const { port } = new URL(api.url);
  const heard = () => api.requests.map(({ headers }) => headers.authorization);

  it('takes a call that is wanted, and is noted there', async () => {
    expect((await send(api, 'GET /open', WITH_KEY)).status).toBe(403);
    const { call } = gate.begin('relay');
    await send(api, 'GET /open');
    expect(call.observed.secrets).toEqual([]);
    await send(api, 'GET /open', WITH_KEY);
    gate.inspector.windDown(call);
    expect((await send(api, 'GET /open', WITH_KEY)).status).toBe(403);
    expect([heard(), call.observed.secrets]).toEqual([[undefined, VALUE], ['KEY']]);
    expect([gate.stops, call.failure]).toEqual([[], undefined]);
  });

  it('opens no connection while no call runs', async () => {
    let dials = 0;
    const door = await detour(api.endpoint, port, () => (dials += 1));
    expect([(await send(door, 'GET /open', WITH_KEY)).status, dials]).toEqual([403, 0]);
    expect([(await send(door, 'GET /open')).status, dials]).toEqual([200, 1]);
  });

  it('is refused if the call ends while the gate connects', async () => {
    const door = await detour(api.endpoint, port, gate.begin('relay').end);
    expect([(await send(door, 'GET /open', WITH_KEY)).status, heard()]).toEqual([403, []]);
  });

  it.each([false, true])(
    'is refused in the clear on port 443 (observed: %s)',
    async (isObserved) => {
      const { call } = gate.begin('relay', {}, { isObserved });
      const door = await detour(PUBLIC, port);
      expect((await send(door, 'GET /')).status).toBe(200);
      expect((await send(door, 'GET /', WITH_KEY)).status).toBe(403);
      expect([heard(), gate.stops]).toEqual([[undefined], []]);
      expect(call.failure?.message).toContain('the secret KEY unencrypted');
    },
  );

  it('is not made of a placeholder that observe lets pass, in a request or a tunnel', async () => {
    gate.begin('relay', {}, { isObserved: true });
    for (const site of [other, free]) {
      await send(site, 'GET /', WITH_KEY);
      expect(site.requests).toMatchObject([WITH_KEY]);
    }
    expect(gate.refusals).toEqual(Array(2).fill(expect.stringContaining('violation observed')));
  });
});
