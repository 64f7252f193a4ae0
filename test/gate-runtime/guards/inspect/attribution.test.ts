import { once } from 'node:events';
import { request } from 'node:http';

import { afterEach, beforeEach, describe, expect, it } from 'vitest';

import type { Manifest } from '../../../../src/core/manifest/format.js';
import { inspected } from '../../../support/inspected.js';
import { loopback } from '../../../support/loopback.js';

const api = await loopback(() => [200, 'ok']);
const endpoint = new URL(api.url).host;
const effects = { comment: 1 };
const commenting = (cost: Record<string, number>) => ({
  ...{ definition: {}, risk: 'high' as const, effects: cost, flows: { '/note': [] } },
  requests: [{ endpoint, match: 'POST /issues/{issue}/comments', effects: cost }],
});
const manifest: Manifest = {
  ...{ format: 1, name: 'com.example/desk', version: '1', server: { endpoints: [endpoint] } },
  tools: { comment: commenting(effects), review: commenting({ review: 1 }) },
};

let gate: Awaited<ReturnType<typeof inspected>>;
beforeEach(async () => void (gate = await inspected({ manifest }, [endpoint])));
afterEach(() => gate.close());

async function post(path = '/issues/17/comments', headers = {}) {
  const to = { host: '127.0.0.1', port: gate.doors.get(endpoint), agent: false };
  const sent = request({ ...to, method: 'POST', path, headers: { host: endpoint, ...headers } });
  const [reply] = await once(sent.end(), 'response');
  return reply.resume().statusCode;
}
const begin = (issue = 17, tool = 'comment') => gate.begin(tool, { issue });

describe('calls on one object that run at once', () => {
  it('each get their request, though all connect together, and no more', async () => {
    const calls = [begin(), begin(), begin()];
    expect(await Promise.all(calls.map(() => post()))).toEqual([200, 200, 200]);
    expect(calls.map(({ call }) => call.observed.effects)).toEqual([effects, effects, effects]);
    expect(await post()).toBe(403);
  });

  it('each get their request when the later one is the quicker, and no more', async () => {
    const [slow, quick] = [begin(), begin()];
    await post();
    await quick.end();
    expect(await post()).toBe(200);
    expect([slow, quick].map(({ call }) => call.observed.effects)).toEqual([effects, effects]);
    expect(await post()).toBe(403);
  });

  it('each get their request when three overlap in turn', async () => {
    const [, second] = [begin(), begin()];
    await post();
    const third = begin();
    await post();
    await second.end();
    await third.end();
    expect([await post(), await post()]).toEqual([200, 403]);
  });

  it.each([
    ['another object', 18, 'comment'],
    ['other effects', 17, 'review'],
  ])('gain nothing from a call with %s', async (_, issue, tool) => {
    const [, , other] = [begin(), begin(), begin(issue, tool)];
    await post();
    await post();
    await other.end();
    expect([await post(), other.call.observed.effects]).toEqual([403, {}]);
  });

  it('take over no more than they may have, and no request twice', async () => {
    const [first, second] = [begin(), begin()];
    await post();
    await post();
    await second.end();
    expect([first, second].map(({ call }) => call.observed.effects)).toEqual([effects, effects]);

    const [slow, ...quick] = [begin(18), begin(18), begin(18)];
    await post('/issues/18/comments');
    for (const { end } of quick) await end();
    expect([slow, ...quick].map(({ call }) => call.observed.effects)).toEqual([{}, effects, {}]);
  });

  it('take over 64 requests at most', async () => {
    const [, quick] = [1, 2].map(() =>
      gate.begin('comment', { issue: 17 }, { effects: { comment: 99 } }),
    );
    for (let count = 0; count < 65; count += 1) await post();
    await quick.end();
    expect(quick.call.observed.effects).toEqual({ comment: 64 });
  });

  it('keep a request that only one of them could have made', async () => {
    const first = begin();
    await post();
    await begin().end();
    expect([first.call.observed.effects, await post()]).toEqual([effects, 403]);
  });
});

describe('a refusal', () => {
  it('names the request without its query, and the rules that it missed', async () => {
    begin();
    await post('/issues/18/comments?signature=private');
    expect(gate.stops).toEqual([
      expect.stringMatching(/"POST \/issues\/18\/comments\?…".*"POST \/issues\/{issue}\/comments"/),
    ]);
  });

  it('tells the operator of an observed request, unless its path broke a flow', async () => {
    const told: unknown[] = [];
    gate.close();
    const onRefusal = (_: unknown, __: unknown, line?: string) => void told.push(line);
    gate = await inspected({ manifest, onRefusal }, [endpoint]);
    gate.begin('comment', { issue: 'private-value', note: 'other-private' }, { isObserved: true });
    await post('/issues/18/comments');
    await post('/other-private');
    expect(told).toEqual(['"POST /issues/18/comments"', undefined, undefined]);
  });

  it('tells the operator of a request too many, and not of one that holds a value', async () => {
    const told: unknown[] = [];
    gate.close();
    const onRefusal = (_: unknown, __: unknown, line?: string) => void told.push(line);
    gate = await inspected({ manifest, onRefusal }, [endpoint]);
    const { call } = gate.begin('comment', { issue: 17, note: 'other-private' });
    expect([await post('/other-private'), await post(), await post()]).toEqual([403, 200, 403]);
    expect(told).toEqual([undefined, '"POST /issues/17/comments"']);
    expect(call.failure?.message).toContain('may go nowhere');
  });
});

it('takes no usual header for a restricted value', async () => {
  gate.begin('comment', { issue: 17, note: [endpoint, 'application/json', 'private-value'] });
  expect(await post(undefined, { 'content-type': 'application/json' })).toBe(200);
  await post(undefined, { 'content-type': 'application/json; a=private-value' });
  expect(gate.stops).toEqual([expect.stringContaining('the argument /note')]);
});
