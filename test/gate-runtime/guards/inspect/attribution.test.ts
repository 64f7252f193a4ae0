import { once } from 'node:events';
import { request } from 'node:http';

import fc from 'fast-check';
import { afterEach, beforeEach, describe, expect, it } from 'vitest';

import { Attribution } from '../../../../gate-runtime/guards/inspect/attribution.js';
import type { Outbound } from '../../../../gate-runtime/guards/inspect/outbound.js';
import { type Claim, RunningCall } from '../../../../gate-runtime/guards/inspect/running-call.js';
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

const LIVES = {
  plain: ['resume', 'send', 'pause', 'end'],
  asking: ['resume', 'pause', 'resume', 'send', 'pause', 'end'],
  cancelled: ['resume', 'send', 'windDown', 'end', 'pause'],
} as const;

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

  it('each get their request and its record, in any order of events', async () => {
    const sent = { endpoint, method: 'POST', target: '/issues/17/comments', headers: [] };
    const { requests: rules = [] } = manifest.tools.comment!;
    const terms = { tool: 'comment', arguments: { issue: 17 }, rules, effects, isObserved: false };
    const kinds = fc.array(fc.constantFrom('plain', 'asking', 'cancelled'), { maxLength: 8 });
    const turns = fc.infiniteStream(fc.nat());
    const property = fc.asyncProperty(kinds, turns, async (kinds, turns) => {
      const calls = new Attribution(manifest);
      const running = kinds.map(() => new RunningCall({ ...terms, charge: async () => undefined }));
      const lives = running.map((call, at) => {
        let claim: Claim | undefined;
        const sending = [
          () => (claim = calls.claim(sent as unknown as Outbound)),
          () => calls.spend(claim!),
        ];
        return LIVES[kinds[at]].flatMap((step) =>
          step === 'send' ? sending : () => calls[step](call),
        );
      });
      for (let left; (left = lives.filter(({ length }) => length > 0)).length > 0;) {
        await left[turns.next().value % left.length].shift()!();
      }
      expect(running.map((call) => call.observed.effects)).toEqual(kinds.map(() => effects));
    });
    await fc.assert(property, { numRuns: 2000 });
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

  it('get no request on the strength of a call that only waits', async () => {
    gate.inspector.pause(begin().call);
    begin(18);
    expect(await post()).toBe(403);
  });

  it('keep a request that only one of them could have made', async () => {
    const first = begin();
    await post();
    await begin().end();
    expect([first.call.observed.effects, await post()]).toEqual([effects, 403]);
  });
});

it("refuses a cancelled call's late request, and stops nothing for it", async () => {
  const [cancelled, other] = [begin(17), begin(18)];
  gate.inspector.windDown(cancelled.call);
  await cancelled.end();
  expect([await post(), gate.stops, other.call.failure]).toEqual([403, [], undefined]);
  await post('/issues/19/comments');
  expect(gate.stops).toHaveLength(1);
});

it.each([
  ['as a form does', 'Ana\n12 High St\nLeeds', 'Ana%0D%0A12+High+St%0D%0ALeeds'],
  ['as a text file does', 'Ana\r\n12 High St\r\nLeeds', 'Ana%0A12+High+St%0ALeeds'],
])('finds a value whose line breaks were changed %s', async (_, note, sent) => {
  gate.begin('comment', { issue: 17, note });
  await post(`/issues/17/comments?a=${sent}`);
  expect(gate.stops).toEqual([expect.stringContaining('the argument /note')]);
});

describe('a refusal', () => {
  it('names the request without its query, and the rules that it missed', async () => {
    begin();
    await post('/issues/18/comments?signature=private');
    expect(gate.stops).toEqual([
      expect.stringMatching(/"POST \/issues\/18\/comments\?…".*"POST \/issues\/{issue}\/comments"/),
    ]);
  });

  it('tells the operator of an observed request, unless its path holds a restricted value', async () => {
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
