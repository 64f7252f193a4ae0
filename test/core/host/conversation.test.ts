import { describe, expect, it, onTestFinished, vi } from 'vitest';

import { Session } from '../../../src/core/mcp/conversation.js';
import { Allowances } from '../../../src/core/mcp/http/allowances.js';
import { openListener } from '../../../src/core/mcp/http/listener.js';
import { DEFAULT_LIMITS } from '../../../src/core/mcp/limits.js';
import { gateFor, said, Script, until } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller, tokenFor } from '../../support/wire.js';

/** Holds a body with this word once the gate has read it, as a large one awaits its turn. */
function holdUp(word: string) {
  const held: (() => void)[] = [];
  const { enter } = Allowances.prototype;
  const spy = vi.spyOn(Allowances.prototype, 'enter');
  spy.mockImplementation(function (this: Allowances, owner) {
    const share = enter.call(this, owner);
    const read = async (body: Buffer) => {
      if (body.includes(word)) await new Promise<void>((resolve) => held.push(resolve));
      return share.read(body);
    };
    return { ...share, read };
  });
  onTestFinished(() => spy.mockRestore());
  return () => until(() => held[0]);
}

const cancelling = (requestId: unknown) => ({
  method: 'notifications/cancelled',
  params: { requestId },
});

describe('connect', () => {
  it('gives a denial to the model as a tool error that it can read', async () => {
    const rules = { tools: { high: { arguments: { '/n': { max: 5 } } } } };
    const client = await connectTo((await gateFor(new Script(), { rules })).url);
    const { result } = await client.ask(calling('high', { n: 6 }));
    expect(result.isError).toBe(true);
    expect(result.content[0].text).toMatch(/did not run \(out_of_bounds\).*\/n/);
    expect((await client.ask(calling('hihg'))).result.content[0].text).toContain('"high"');
  });

  it('reuses a lease, and renews it when its instance has gone', async () => {
    const script = new Script();
    const rules = { tools: { low: { risk: 'medium', receipt: true } } };
    const gate = await gateFor(script, { rules, edit: ({ tools }) => (tools.low.risk = 'medium') });
    const client = await connectTo(gate.url);
    const leaseOfCall = async () => {
      const [, claims] = (await client.ask(calling('low'))).result._meta['acle/receipt'].split('.');
      return JSON.parse(Buffer.from(claims, 'base64url').toString()).lease.id;
    };
    const first = await leaseOfCall();
    expect(await leaseOfCall()).toBe(first);
    script.received[0].exit();
    await until(() => gate.servers[0].pool.instances().length === 0);
    expect(await leaseOfCall()).not.toBe(first);
    expect(script.all('tools/call')).toHaveLength(3);
  });

  it('is not counted as denied when it learns that the provider raised a risk', async () => {
    const gate = await gateFor(new Script(), { rules: { tools: { low: { risk: 'high' } } } });
    const entries = vi.spyOn(gate.servers[0].audit, 'append');
    const events = () => entries.mock.calls.filter(([event]) => /denial|step_up/.test(event));
    const client = await connectTo(gate.url);
    expect((await client.ask(calling('low', {}))).result).toMatchObject(said('{}'));
    expect(events()).toMatchObject([['step_up', { subject: 'local', tool: 'low' }]]);
    expect(gate.logged.join()).not.toContain('Denied');

    // A caller that gets no lease is denied, and one that only says it will hides nothing else.
    const plain = new HttpCaller(gate.url);
    await plain.post(calling('low'));
    await plain.post(calling('other', {}, 1, { _meta: { 'acle/step-up': true } }));
    expect(events().slice(1)).toMatchObject([
      ['denial', { code: 'lease_required' }],
      ['denial', { code: 'tool_undeclared' }],
    ]);
  });

  it('gets another token when the gate refuses one', async () => {
    const { url } = await gateFor(new Script());
    const tokens = [tokenFor('http://other.test/mcp'), tokenFor(url)];
    const token = {
      token: async () => ({ value: tokens[0], scheme: 'Bearer' as const }),
      discard: () => void tokens.shift(),
    };
    const client = await connectTo(url, { token });
    expect((await client.ask(calling('high', {}))).result).toMatchObject(said('{}'));
  });

  it('waits out a restart of the gate, and restores what its client had asked for', async () => {
    const script = new Script();
    script.on['logging/setLevel'] = script.on['resources/subscribe'] = () => ({});
    const gate = await gateFor(script);
    const client = await connectTo(gate.url, { retryMs: 30_000 });
    await client.initialize({ roots: {} });
    await client.ask(asking('logging/setLevel', { level: 'error' }));
    await client.ask(asking('resources/subscribe', { uri: 'a:b' }));
    await gate.close();

    // A gate that is still measuring its server has its port, and tells callers to come back.
    const starting = await openListener(new URL(gate.url).host, undefined, DEFAULT_LIMITS);
    const answer = client.ask(calling('high', {}));
    await new Promise((resolve) => setTimeout(resolve, 500));
    starting.close();
    await gate.startAgain();
    expect((await answer).result).toMatchObject(said('{}'));
    const again = script.received.filter(({ launch }) => launch === 1);
    expect(again[0].params.capabilities).toEqual({ roots: {} });
    expect(again.map(({ params }) => params)).toEqual(
      expect.arrayContaining([{ level: 'error' }, { uri: 'a:b' }]),
    );
    again[0].send({ method: 'notifications/resources/updated', params: { uri: 'a:b' } });
    await client.hears('notifications/resources/updated');
  });

  it('does not repeat a call that was running when the gate stopped', async () => {
    const script = new Script();
    const gate = await gateFor(script.hold());
    const client = await connectTo(gate.url, { retryMs: 30_000 });
    await client.initialize();
    const answer = client.ask(calling('high'));
    await script.got('tools/call');
    await gate.close();
    await gate.startAgain();
    expect(denialOf(await answer)).toMatchObject({ code: 'unreachable', ran: true });
    expect((await client.ask(asking('ping'))).result).toEqual({});
    expect(script.all('tools/call')).toHaveLength(1);
  });

  it('carries a cancellation of id 0 to the server, in a session and outside one', async () => {
    const script = new Script();
    const client = await connectTo((await gateFor(script.hold())).url);
    for (const count of [1, 2]) {
      client.send(calling('high', {}, 0));
      const { id } = await script.got('tools/call', count);
      client.send(cancelling(0));
      expect((await script.got('notifications/cancelled', count)).params.requestId).toBe(id);
      await client.initialize();
    }
    expect(client.heard.filter(({ id }) => id === 0)).toEqual([]);
  });

  it.each(['in a session', 'outside one'])(
    'does not run a call that its cancellation overtook, %s',
    async (where) => {
      const script = new Script();
      const client = await connectTo((await gateFor(script)).url);
      if (where === 'in a session') await client.initialize();
      const held = holdUp('overtaken');
      const accepted = vi.spyOn(Session.prototype, 'accept');
      onTestFinished(() => accepted.mockRestore());
      client.send(calling('low', { n: 'overtaken' }, 7));
      const release = await held();
      client.send(cancelling(7));
      // The Host's session hears of it first, and then the gate's.
      if (where === 'in a session') await until(() => accepted.mock.calls.length === 2);
      await client.ask(asking('ping'));
      release();
      await client.ask(calling('low', { n: 'wanted' }, 7));
      expect(script.all('tools/call').map(({ params }) => params.arguments.n)).toEqual(['wanted']);
    },
  );

  it("carries a server's requests only to a client that declared them", async () => {
    const script = new Script();
    const client = await connectTo((await gateFor(script)).url);
    await client.initialize({ roots: { listChanged: true } });
    const [{ send }] = script.received;
    send({ id: 'sample', method: 'sampling/createMessage', params: {} });
    send({ id: 'roots', method: 'roots/list' });
    client.send({ id: (await client.hears('roots/list')).id, result: { roots: [] } });
    await script.got(undefined, 2);
    expect(script.all(undefined)).toMatchObject([
      { id: 'sample', error: { code: -32601 } },
      { id: 'roots', result: { roots: [] } },
    ]);
    client.send({ method: 'notifications/roots/list_changed' });
    await script.got('notifications/roots/list_changed');
  });

  it('answers, in one session, all that was piped in before its input ended', async () => {
    const script = new Script();
    const client = await connectTo((await gateFor(script)).url);
    void client.initialize({ roots: {} });
    client.send(calling('high', {}, 1));
    await client.end();
    expect((await client.answerTo(1)).result).toMatchObject(said('{}'));
    expect(script.launches).toBe(1);
  });
});
