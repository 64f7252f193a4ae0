import { describe, expect, it } from 'vitest';

import type { Outbound } from '../../../../gate-runtime/guards/inspect/outbound.js';
import { AcleError } from '../../../../src/core/errors/errors.js';
import { inspectedDesk, type Sent } from '../../../support/desk.js';

const { api, other, free, gate, inspectWith, send, detour } = await inspectedDesk();

const effects = { comment: 1 };
const post = (issue: number | string, sent?: Sent) =>
  send(api, `POST /issues/${issue}/comments`, sent).then(({ status }) => status);

describe('request rules', () => {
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
    ['17', { headers: { 'x-original-url': '/admin' } }],
    ['17', { headers: { host: 'other.test' } }],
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
    expect(call.observed.sent).toEqual([]);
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

  it("hold for the call's arguments, and count and charge what they let pass", async () => {
    const charged: unknown[] = [];
    const { call } = gate.begin(
      'comment',
      { issue: 17 },
      { charge: async (it) => void charged.push(it) },
    );
    for (const line of ['GET /issues/17', 'GET /issues/17', 'GET /open']) await send(api, line);
    expect([await post(17), await post('18/comments?text=private&')]).toEqual([200, 403]);
    expect(call.observed.sent).toMatchObject([
      { match: 'GET /issues/{issue}', count: 2 },
      { match: 'POST /issues/{issue}/comments', count: 1 },
    ]);
    expect([charged, api.requests.length]).toEqual([[effects], 4]);
    expect(gate.stops).toEqual([
      expect.stringMatching(/"POST \/issues\/18\/comments\?…" .* for this call's arguments/),
    ]);
  });

  it('hold only at their own endpoint', async () => {
    const rules = [{ endpoint: other.endpoint, match: 'GET /admin' }];
    gate.begin('comment', {}, { rules });
    expect([(await send(api, 'GET /admin')).status, api.requests]).toEqual([403, []]);
  });

  it('count an effect of several as several', async () => {
    const rules = [{ endpoint: api.endpoint, match: 'POST /**', effects: { comment: 2 } }];
    const { call } = gate.begin('comment', {}, { rules, effects: { comment: 3 } });
    expect([await post(1), await post(2)]).toEqual([200, 403]);
    expect(call.observed.effects).toEqual({ comment: 2 });
    expect(gate.stops).toEqual([expect.stringContaining('only 3 × "comment"')]);
  });

  it('open no connection for one effect too many', async () => {
    let dials = 0;
    const door = await detour(api.endpoint, new URL(api.url).port, () => (dials += 1));
    gate.begin('comment', { issue: 17 }, { effects: {} });
    expect([(await send(door, 'POST /issues/17/comments')).status, dials]).toEqual([403, 0]);
  });

  it('refuse a request whose call ends while the gate connects', async () => {
    const { call, end } = gate.begin('comment', { issue: 17 });
    const door = await detour(api.endpoint, new URL(api.url).port, end);
    expect((await send(door, 'POST /issues/17/comments')).status).toBe(403);
    expect([api.requests, call.observed.effects, gate.stops]).toEqual([[], {}, []]);
  });

  it('count nothing for a request that found no connection', async () => {
    const { call } = gate.begin('comment', { issue: 17 });
    const door = await detour(api.endpoint, '', () => Promise.reject(new Error('no route')));
    expect((await send(door, 'POST /issues/17/comments')).status).toBe(502);
    expect([call.observed.effects, door.failures.length, await post(17)]).toEqual([{}, 1, 200]);
  });

  it('serve a wanted call beside a cancelled one', async () => {
    gate.inspector.windDown(gate.begin('comment', { issue: 17 }).call);
    const { call } = gate.begin('comment', { issue: 17 });
    expect([await post(17), call.observed.effects]).toEqual([200, effects]);
  });

  it('give no grace to a call that is cancelled after its end', async () => {
    const { call, end } = gate.begin('comment', { issue: 17 });
    await end();
    gate.inspector.windDown(call);
    expect([await post(17), gate.stops.length]).toEqual([403, 1]);
  });

  it("keep a call's first failure, and 20 of its refusals", async () => {
    const { call } = gate.begin('comment', { issue: 0 });
    for (let issue = 1; issue <= 21; issue += 1) await post(issue);
    expect(call.failure?.message).toContain('/issues/1/');
    expect(call.observed.refused).toHaveLength(20);
  });
});

describe('observe', () => {
  it('is as policy says between calls, and as the running calls say', async () => {
    await inspectWith({ isObserved: () => true });
    expect(await post(18)).toBe(200);
    gate.begin('relay');
    expect(await post(18)).toBe(403);
    gate.begin('relay', {}, { isObserved: true });
    expect(await post(18)).toBe(200);
  });

  it('lets no request name another host', async () => {
    gate.begin('comment', { issue: 17 }, { isObserved: true });
    expect([await post(17, { headers: { host: 'other.test' } }), gate.stops.length]).toEqual([
      403, 1,
    ]);
  });
});

describe('learning', () => {
  it.each([false, true])('holds nothing to a rule, and sees tunnels if all is %s', async (all) => {
    const seen: Outbound[] = [];
    await inspectWith({ learning: { all, saw: (it) => seen.push(it) } });
    expect([await post(18), (await send(free, 'GET /')).status]).toEqual([200, 200]);
    expect(seen.map(({ target }) => target)).toEqual([
      '/issues/18/comments',
      ...(all ? ['/'] : []),
    ]);
  });
});
