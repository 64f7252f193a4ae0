import { setTimeout as sleep } from 'node:timers/promises';

import { describe, expect, it, onTestFinished, vi } from 'vitest';

import { gateFor, said, Script, until } from '../../support/script.js';
import { asking, calling, denialOf, HttpCaller, tokenFor } from '../../support/wire.js';

const withProgress = (progressToken: unknown) => ({ _meta: { progressToken } });
const progress = (progressToken: unknown, message?: string) => ({
  method: 'notifications/progress',
  params: { progressToken, progress: 1, message },
});

describe('clients of one gate', () => {
  it('keep their own ids and progress tokens on a server that is greeted once', async () => {
    const script = new Script();
    const { url } = await gateFor(script.hold(), { shareInstances: true });
    const callers = await Promise.all(
      ['a', 'b'].map((who) => new HttpCaller(url, who).initialize()),
    );
    const answers = callers.map((caller, n) =>
      caller.post(calling('low', { n }, 1, withProgress(1))),
    );
    await script.got('tools/call', 2);
    for (const { params, send, reply } of script.all('tools/call').reverse()) {
      send(progress(params._meta.progressToken, `for ${params.arguments.n}`));
      send({ method: 'notifications/message', params: { level: 'info', data: 'whose?' } });
      reply(said(`to ${params.arguments.n}`));
    }
    for (const [n, { messages }] of (await Promise.all(answers)).entries()) {
      expect(messages).toMatchObject([progress(1, `for ${n}`), { id: 1, result: said(`to ${n}`) }]);
    }
    expect(script.all('initialize')).toHaveLength(1);
  });

  it('share no process between principals, or with a client that can be asked things', async () => {
    const script = new Script();
    script.on['tools/call'] = ({ launch }) => said(String(launch));
    const { url } = await gateFor(script);
    const launches = [];
    for (const [who, capabilities] of [['a'], ['b'], ['a'], ['a', { sampling: {} }]] as const) {
      const caller = await new HttpCaller(url, who).initialize(capabilities);
      launches.push((await caller.post(calling('low'))).result.content[0].text);
    }
    expect(launches).toEqual(['0', '1', '0', '2']);
  });

  it('are refused an id that is still open, where 7 is not "7"', async () => {
    const script = new Script();
    const caller = await new HttpCaller((await gateFor(script.hold())).url).initialize();
    const number = caller.post(calling('low', {}, 7));
    const first = await script.got('tools/call');
    expect((await caller.post(calling('low', {}, 7))).error.code).toBe(-32600);
    const text = caller.post(calling('low', {}, '7'));
    (await script.got('tools/call', 2)).reply(said('text'));
    first.reply(said('number'));
    expect(await number).toMatchObject({ id: 7, result: said('number') });
    expect(await text).toMatchObject({ id: '7', result: said('text') });
  });

  it("keep a session with a refreshed token, and can't take another's", async () => {
    const { url } = await gateFor(new Script());
    const caller = await new HttpCaller(url, 'a').initialize();
    const pingAs = (who: string) =>
      caller.post(asking('ping'), { authorization: `Bearer ${tokenFor(url, who)}` });
    expect((await pingAs('b')).status).toBe(404);
    expect((await pingAs('a')).result).toEqual({});
  });

  it("can't carry a session or a token to another route", async () => {
    const script = new Script();
    const { settings } = await gateFor(script);
    const servers = { strict: settings, open: settings };
    const blank = { manifest: undefined, command: undefined, servers };
    const { origin } = await gateFor(script, blank);
    const strict = await new HttpCaller(`${origin}/strict/mcp`).initialize();
    const open = new HttpCaller(`${origin}/open/mcp`);
    const { authorization, 'mcp-session-id': session } = strict.headers;
    expect((await open.post(asking('ping'), { 'mcp-session-id': session })).status).toBe(404);
    expect((await open.post(asking('ping'), { authorization })).status).toBe(401);
    expect((await open.post(asking('ping'))).status).toBe(200);
  });
});

describe('a slow call', () => {
  it('with id 0 is cancelled at the server under its own id, and by no other session', async () => {
    const script = new Script();
    const { url } = await gateFor(script.hold());
    const [caller, other] = await Promise.all([1, 2].map(() => new HttpCaller(url).initialize()));
    const answer = caller.post(calling('low', {}, 0));
    const { id } = await script.got('tools/call');
    const cancel = { method: 'notifications/cancelled', params: { requestId: 0 } };
    await other.post(cancel);
    await other.post(asking('ping'));
    expect(script.all(cancel.method)).toEqual([]);
    await caller.post(cancel);
    expect((await script.got(cancel.method)).params.requestId).toBe(id);
    expect((await answer).messages).toEqual([]);

    // A cancellation that comes too late does no harm to a client that uses the id again.
    await caller.post(cancel);
    expect((await caller.post(asking('ping', {}, 0))).result).toEqual({});
  });

  it('outlives its connection in a session, and its late answer is dropped', async () => {
    const script = new Script();
    const caller = await new HttpCaller((await gateFor(script.hold())).url).initialize();
    const { abort } = caller.begin(calling('low'));
    const { reply } = await script.got('tools/call');
    abort();
    await caller.post(asking('ping'));
    reply(said('late'));
    expect((await caller.post(asking('ping'))).messages).toMatchObject([{ result: {} }]);
    expect(script.all('notifications/cancelled')).toEqual([]);
  });

  it('ends with its connection outside a session, where nothing else could cancel it', async () => {
    const script = new Script();
    const { abort } = new HttpCaller((await gateFor(script.hold())).url).begin(calling('low'));
    const { id } = await script.got('tools/call');
    abort();
    expect((await script.got('notifications/cancelled')).params.requestId).toBe(id);
  });

  it('is kept alive by progress, up to a ceiling, and then cancelled', async () => {
    const script = new Script();
    const { url } = await gateFor(script.hold(), {
      limits: { silenceSeconds: 30, callSeconds: 100 },
    });
    const caller = new HttpCaller(url);
    const talking = caller.begin(calling('low', {}, 1, withProgress('p')));
    const { params, send } = await script.got('tools/call');
    const silent = caller.post(calling('low'));
    await script.got('tools/call', 2);

    const now = vi.spyOn(performance, 'now');
    onTestFinished(() => now.mockRestore());
    const start = performance.now();
    const talkAt = async (seconds: number) => {
      now.mockReturnValue(start + seconds * 1000);
      send(progress(params._meta.progressToken, `at ${seconds}`));
      await until(() => talking.seen.text.includes(`at ${seconds}`));
    };
    for (const seconds of [20, 45]) await talkAt(seconds);
    expect((await silent).error.message).toContain('limits.silenceSeconds');
    for (const seconds of [70, 95]) await talkAt(seconds);
    now.mockReturnValue(start + 101_000);
    expect((await talking.ended).error.message).toContain('limits.callSeconds');
    expect(denialOf(await talking.ended)).toMatchObject({ code: 'timeout', ran: true });
    await script.got('notifications/cancelled', 2);
  });

  it('and a silent stream both get keep-alive comments', async () => {
    const script = new Script();
    const caller = await new HttpCaller((await gateFor(script.hold())).url).initialize();
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
    onTestFinished(() => void vi.useRealTimers());
    const streams = [caller.begin(undefined), caller.begin(calling('low'))];
    const { reply } = await script.got('tools/call');
    await until(() => streams[0].seen.text !== '');
    await sleep(0, vi.advanceTimersByTime(30_000));
    await until(() => streams.every(({ seen }) => seen.text.includes(': keep-alive')));
    reply(said('at last'));
    expect((await streams[1].ended).result).toEqual(said('at last'));
  });
});
