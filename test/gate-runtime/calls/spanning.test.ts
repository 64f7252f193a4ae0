import { setTimeout as sleep } from 'node:timers/promises';

import { decodeJwt } from 'jose';
import { describe, expect, it, vi } from 'vitest';

import { ownRequest } from '../../../src/core/mcp/acle-meta.js';
import { Exchange } from '../../../src/core/mcp/conversation.js';
import { withMeta } from '../../../src/core/mcp/revision.js';
import { until } from '../../support/deployment.js';
import { gateFor, type Loose, Script, tool } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller, STATELESS } from '../../support/wire.js';

const outputSchema = { type: 'object', properties: { n: { type: 'number' } } };
const GOOD = { content: [], structuredContent: { n: 1 } };
const BAD = { content: [], structuredContent: { n: 1, smuggled: true } };
const receiptOf = (result: Loose) => decodeJwt(result._meta['acle/receipt']) as Loose;

async function shaped(more: Parameters<typeof gateFor>[1] = {}) {
  const script = new Script().stateless();
  script.tools = ['low', 'high'].map((name) => tool(name, { outputSchema }));
  const gate = await gateFor(script, more);
  return { script, gate, client: await connectTo(gate.url) };
}

describe('a streaming call', () => {
  const chatter = (data: string) => ({
    method: 'notifications/message',
    params: { level: 'info', data },
  });

  it('has what it streamed chained into its receipt, in order', async () => {
    const { script, client } = await shaped();
    const streams = [];
    for (const words of [[], ['a', 'b'], ['b', 'a'], ['a', 'b']]) {
      script.on['tools/call'] = ({ send }) => (words.map(chatter).forEach(send), GOOD);
      streams.push(receiptOf((await client.ask(calling('high'))).result).stream);
    }
    expect(streams).toEqual([undefined, streams[3], expect.any(String), streams[1]]);
    expect(streams[1]).not.toBe(streams[2]);
  });

  it('fails at the Host if part of the stream was lost on the way', async () => {
    const { script, client } = await shaped();
    script.on['tools/call'] = ({ send }) => (send(chatter('lost')), GOOD);
    const link = client.host.link(undefined);
    const request = link.request.bind(link);
    vi.spyOn(link, 'request').mockImplementation((message) => request(message));
    const caller = { link, exchange: new Exchange(() => undefined) };
    const call = client.host.call(ownRequest('tools/call', { name: 'high' }), caller);
    await expect(call).rejects.toThrow('another stream');
  });

  it('ends when the workload changes, and nothing after that is passed on', async () => {
    const { script, client, gate } = await shaped();
    script.hold();
    const answer = client.ask(calling('high'));
    const { send, reply } = await script.got('tools/call');
    send(chatter('before'));
    await client.hears('notifications/message');
    vi.spyOn(gate.servers[0].pool.instances()[0], 'isUnchanged').mockReturnValue(false);
    send(chatter('after'));
    reply(GOOD);
    expect(denialOf(await answer)).toMatchObject({ code: 'workload_mismatch', ran: true });
    expect(JSON.stringify(client.heard)).not.toMatch(/"after"|structuredContent/);
  });
});

describe('a call that asks for input', () => {
  const question = (requestState: string) => ({
    resultType: 'input_required',
    inputRequests: { q: { method: 'roots/list' } },
    requestState,
  });
  const round = (args: Loose, more?: Loose) =>
    calling('high', args, undefined, { _meta: STATELESS, ...more });
  const next = { requestState: 's', inputResponses: { q: { roots: [] } } };

  it('goes on under its one lease and budget, and has its questions in the receipt', async () => {
    const { script, client } = await shaped({
      rules: { tools: { high: { budget: { calls: 1, per: '1h' } } } },
    });
    script.on['tools/call'] = ({ params }) => (params.requestState ? GOOD : question('s'));
    expect((await client.ask(round({ a: 1 }))).result).toEqual(question('s'));
    const { result } = await client.ask(round({ a: 1 }, next));
    expect(receiptOf(result)).toMatchObject({ outcome: 'ok', stream: expect.any(String) });
    expect(denialOf(await client.ask(round({ a: 1 }))).code).toBe('budget_exhausted');
  });

  it('may be open twice with the same arguments and state', async () => {
    const { script, client } = await shaped();
    script.on['tools/call'] = ({ params }) => (params.requestState ? GOOD : question('s'));
    await Promise.all([client.ask(round({})), client.ask(round({}))]);
    const ends = await Promise.all([client.ask(round({}, next)), client.ask(round({}, next))]);
    expect(new Set(ends.map(({ result }) => receiptOf(result).lease.id)).size).toBe(2);
  });

  it("can't be widened, redirected, replayed or taken over at the gate", async () => {
    const { script, client, gate } = await shaped();
    script.on['tools/call'] = ({ params }) => (params.requestState ? GOOD : question('s'));
    const { host } = client;
    const exchange = new Exchange(() => undefined);
    const caller = { link: host.link(undefined), exchange, followsUp: true } as const;
    const first = round({ a: 1 }).params!;
    const [lease, another] = [await host.lease(first, caller), await host.lease(first, caller)];
    await host.callUnder(lease, ownRequest('tools/call', first), caller);
    const go = (changes: Loose) =>
      host.callUnder(lease, ownRequest('tools/call', { ...first, ...next, ...changes }), caller);

    for (const changes of [{ arguments: { a: 2 } }, { name: 'low' }, { requestState: 't' }]) {
      await expect(go(changes)).rejects.toMatchObject({ code: 'out_of_bounds' });
    }
    const underAnother = host.callUnder(
      another,
      ownRequest('tools/call', { ...first, ...next }),
      caller,
    );
    await expect(underAnother).rejects.toMatchObject({ code: 'out_of_bounds' });
    const stolen = asking(
      'tools/call',
      withMeta({ ...first, ...next }, { 'acle/lease': lease.jws }),
    );
    const mirror = {
      'mcp-protocol-version': '2026-07-28',
      'mcp-method': 'tools/call',
      'mcp-name': 'high',
    };
    expect(denialOf(await new HttpCaller(gate.url).post(stolen, mirror)).code).toBe(
      'sender_mismatch',
    );
    expect(script.all('tools/call')).toHaveLength(1);

    const last = await host.call(ownRequest('tools/call', { ...first, ...next }), caller);
    expect(last.answer.result).toMatchObject(GOOD);
    expect(last.receipt?.lease?.id).toBe(lease.claims.jti);
    await expect(go({})).rejects.toMatchObject({ code: 'out_of_bounds' });
  });

  it("can't carry a result in its question, or in the era that has none", async () => {
    const { script, client } = await shaped();
    script.on['tools/call'] = () => ({ ...question('s'), ...BAD });
    expect(denialOf(await client.ask(round({}))).code).toBe('output_invalid');
    expect(denialOf(await client.ask(calling('high'))).code).toBe('output_invalid');
  });
});

describe('a task of the session era', () => {
  const task = { taskId: 't', status: 'working' };
  const start = (name: string) =>
    calling(name, {}, undefined, { task: {}, _meta: { progressToken: 'p' } });

  it.each([
    [GOOD, undefined],
    [BAD, 'output_invalid'],
  ])('has its result guarded each time that it is fetched: %#', async (result, code) => {
    const { script, client } = await shaped();
    Object.assign(script.on, { 'tools/call': () => ({ task }), 'tasks/result': () => result });
    await client.initialize();
    expect((await client.ask(start('high'))).result).toEqual({ task });
    for (let fetch = 0; fetch < 2; fetch += 1) {
      const answer = await client.ask(asking('tasks/result', { taskId: 't' }));
      expect(denialOf(answer)?.code).toBe(code);
      if (!code) expect(receiptOf(answer.result).outcome).toBe('ok');
    }
  });

  it('still reports progress and status after its request has ended', async () => {
    const { script, client } = await shaped();
    Object.assign(script.on, { 'tools/call': () => ({ task }), 'tasks/result': () => GOOD });
    await client.initialize();
    await client.ask(start('high'));
    const [{ send, params }] = script.all('tools/call');
    send({ method: 'notifications/progress', params: { ...params._meta, progress: 1 } });
    send({ method: 'notifications/tasks/status', params: { ...task, status: 'completed' } });
    expect((await client.hears('notifications/tasks/status')).params.status).toBe('completed');
    expect(client.heard.at(-2)?.params).toEqual({ progressToken: 'p', progress: 1 });
    expect((await client.ask(asking('tasks/result', { taskId: 't' }))).result).toMatchObject(GOOD);
  });

  it('is hidden from another principal, and needs its lease', async () => {
    const { script, client, gate } = await shaped({ shareInstances: true });
    script.on['tools/call'] = () => ({ task });
    script.on['tasks/list'] = () => ({ tasks: [{ ...task, result: BAD }] });
    await client.ask(start('high'));
    const [owner, other] = [new HttpCaller(gate.url), new HttpCaller(gate.url, 'other')];
    expect((await owner.post(asking('tasks/list'))).result.tasks).toEqual([task]);
    expect((await other.post(asking('tasks/list'))).result.tasks).toEqual([]);
    const fetch = asking('tasks/result', { taskId: 't' });
    expect((await other.post(fetch)).error.code).toBe(-32602);
    expect(denialOf(await owner.post(fetch)).code).toMatch(/^lease_/);
    expect(script.all('tasks/result')).toEqual([]);
  });
});

describe('a reload that replaces the server', () => {
  const replacing = async () => {
    const made = await shaped({ limits: { drainSeconds: 0.05 } });
    const { lifecycle, settings, logged, servers } = made.gate;
    const reload = async () => {
      await lifecycle.reload(() => Promise.resolve({ ...settings, shareInstances: true }));
      expect(logged.join()).toContain('runs on its new terms');
      // Well past the time that a call with a request gets.
      await sleep(300);
    };
    const oldOneEnds = () => until(() => servers[0].pool.instances().length === 0);
    return { ...made, reload, oldOneEnds };
  };

  it('lets a task be fetched, and then ends the old server', async () => {
    const { script, client, reload, oldOneEnds } = await replacing();
    script.on['tools/call'] = () => ({ task: { taskId: 't', status: 'working' } });
    script.on['tasks/result'] = () => GOOD;
    await client.initialize();
    await client.ask(calling('high', {}, undefined, { task: {} }));
    await reload();
    const { result } = await client.ask(asking('tasks/result', { taskId: 't' }));
    expect(receiptOf(result).outcome).toBe('ok');
    await oldOneEnds();
  });

  it('lets a call have its next round', async () => {
    const { script, client, reload, oldOneEnds } = await replacing();
    script.on['tools/call'] = ({ params }) =>
      params.requestState ? GOOD : { resultType: 'input_required', requestState: 's' };
    const round = (more: Loose) =>
      client.ask(asking('tools/call', { name: 'high', ...more, _meta: STATELESS }));
    const { requestState } = (await round({})).result;
    await reload();
    expect(receiptOf((await round({ requestState })).result).outcome).toBe('ok');
    await oldOneEnds();
  });
});

describe('a task of the stateless era', () => {
  const stateless = (method: string, params?: Loose) =>
    asking(method, { ...params, _meta: STATELESS });

  it.each([
    [GOOD, 'completed'],
    [BAD, 'failed'],
  ])('has its result guarded in a notification and in tasks/get: %#', async (result, status) => {
    const { script, client } = await shaped();
    const done = { taskId: 't', status: 'completed', result };
    script.on['tools/call'] = () => ({ resultType: 'task', taskId: 't', status: 'working' });
    script.hold('subscriptions/listen').on['tasks/get'] = () => done;
    await client.ask(stateless('tools/call', { name: 'high' }));
    client.send({ ...stateless('subscriptions/listen', { notifications: {} }), id: 'sub' });
    const { id, send } = await script.got('subscriptions/listen');
    const tagged = (value: unknown) => ({ 'io.modelcontextprotocol/subscriptionId': value });
    send({ method: 'notifications/tasks', params: { ...done, _meta: tagged(id) } });

    const { params } = await client.hears('notifications/tasks');
    expect(params).toMatchObject({ status, _meta: tagged('sub') });
    const got = (await client.ask(stateless('tasks/get', { taskId: 't' }))).result;
    expect(got.status).toBe(status);
    if (status === 'completed') expect(receiptOf(got.result).outcome).toBe('ok');
    expect(JSON.stringify(client.heard)).not.toContain('"smuggled":true');

    await client.end();
    expect((await script.got('notifications/cancelled')).params.requestId).toBe(id);
  });
});
