import { describe, expect, it, onTestFinished, vi } from 'vitest';

import { silentLog } from '../../../src/core/errors/log.js';
import { HttpConnection } from '../../../src/core/host/http-connection.js';
import { type HostOptions, openHost } from '../../../src/core/host/open.js';
import { generateKey } from '../../../src/core/identity/keys.js';
import { ownRequest } from '../../../src/core/mcp/acle-meta.js';
import { Exchange } from '../../../src/core/mcp/conversation.js';
import type { ClientCredentials } from '../../../src/core/mcp/http/client.js';
import { gateFor, home, type Loose, said, Script, until } from '../../support/script.js';
import { calling, connectTo, denialOf, STATELESS, tokenFor } from '../../support/wire.js';

describe.each(['over HTTP', 'in the same process'])('a connection to a gate %s', (form) => {
  async function reach(script = new Script(), more: Parameters<typeof gateFor>[1] = {}) {
    const inProcessOnly = form !== 'over HTTP';
    const gate = await gateFor(script, { ...more, inProcessOnly });
    const connection = inProcessOnly
      ? await gate.servers[0].gate.connect()
      : new HttpConnection(new URL(gate.url));
    const client = (options?: Partial<HostOptions>) =>
      connectTo(gate.url, { connection, ...options });
    return { script, gate, connection, client };
  }

  /** A Host whose credentials pass through `alter` on their way to the gate. */
  async function tampering(alter: (honest: ClientCredentials) => ClientCredentials['headers']) {
    const { script, connection, client } = await reach();
    const link = connection.link.bind(connection);
    vi.spyOn(connection, 'link').mockImplementation(({ credentials, ...others }) =>
      link({ ...others, credentials: { ...credentials, headers: alter(credentials) } }),
    );
    const denial = denialOf(await (await client()).ask(calling('high', { n: 1 })));
    expect(script.all('tools/call')).toEqual([]);
    return denial;
  }

  it('carries a leased call and its receipt, outside a session, in one and stateless', async () => {
    const client = await (await reach(new Script().stateless())).client();
    const proved = { ...said('{"n":1}'), _meta: { 'acle/receipt': expect.any(String) } };
    expect((await client.ask(calling('high', { n: 1 }))).result).toMatchObject(proved);
    await client.initialize();
    expect((await client.ask(calling('high', { n: 1 }))).result).toMatchObject(proved);
    const stateless = calling('high', { n: 1 }, 1, { _meta: STATELESS });
    expect((await client.ask(stateless)).result).toMatchObject(proved);
  });

  it("refuses another gate's token, and takes its replacement", async () => {
    const { script, gate, client } = await reach();
    const tokens = [tokenFor('http://other.test/mcp'), tokenFor(gate.url)];
    const refused = await (await client({ token: tokens[0] })).ask(calling('low'));
    expect(denialOf(refused)).toMatchObject({ code: 'token_invalid', ran: false });
    expect(script.all('tools/call')).toEqual([]);
    const token = {
      token: async () => ({ value: tokens[0], scheme: 'Bearer' as const }),
      discard: () => void tokens.shift(),
    };
    expect((await (await client({ token })).ask(calling('low', {}))).result).toEqual(said('{}'));
  });

  it('refuses a request with no token', async () => {
    expect(await tampering(() => async () => ({}))).toMatchObject({ code: 'token_invalid' });
  });

  it('refuses a call whose proof is for another body', async () => {
    const denial = await tampering((honest) => (method, url, sent) => {
      const isCall = sent?.body.includes('"tools/call"');
      return honest.headers(method, url, isCall ? { ...sent!, body: '{}' } : sent);
    });
    expect(denial).toMatchObject({ code: 'sender_mismatch', ran: false });
  });

  it('refuses a high-risk call with no lease', async () => {
    const { host } = await (await reach()).client();
    const answer = await host.link(undefined).request(ownRequest('tools/call', { name: 'high' }));
    expect(denialOf(answer)).toMatchObject({ code: 'lease_required', ran: false });
  });

  it('gives the caller no result whose receipt does not verify', async () => {
    const { gate, connection } = await reach();
    const host = await openHost({ url: new URL(gate.url), connection, home, log: silentLog });
    onTestFinished(() => host.close());
    vi.spyOn(host.gateKeys, 'get').mockReturnValue(await generateKey());
    const caller = { link: host.link(undefined), exchange: new Exchange(() => undefined) };
    const call = host.call(ownRequest('tools/call', { name: 'high' }), caller);
    await expect(call).rejects.toMatchObject({ code: 'receipt_invalid', ran: true });
  });

  it('lets no task stand in for a result, unless the caller follows tasks', async () => {
    const { script, client } = await reach(new Script().stateless());
    script.on['tools/call'] = () => ({ resultType: 'task', taskId: 't', status: 'working' });
    const { host } = await client();
    const caller = { link: host.link(undefined), exchange: new Exchange(() => undefined) };
    const request = () => ownRequest('tools/call', { name: 'high', _meta: STATELESS });
    await expect(host.call(request(), caller)).rejects.toMatchObject({ code: 'receipt_invalid' });
    const { answer } = await host.call(request(), { ...caller, followsUp: true });
    expect(answer.result).toMatchObject({ resultType: 'task' });
  });

  it('holds a request to limits.messageBytes', async () => {
    const { script, client } = await reach(new Script(), { limits: { messageBytes: 20_000 } });
    const { ask } = await client();
    const denial = denialOf(await ask(calling('low', { text: 'x'.repeat(20_000) })));
    expect(denial).toMatchObject({ code: 'limit_exceeded', ran: false });
    expect(script.all('tools/call')).toEqual([]);
    expect(denialOf(await ask(calling('low', { text: 'x'.repeat(10_000) })))).toBeUndefined();
  });

  it('holds a caller to limits.openRequests', async () => {
    const { script, client } = await reach(new Script().hold(), { limits: { openRequests: 1 } });
    const { ask } = await client();
    const first = ask(calling('low'));
    const { reply } = await script.got('tools/call');
    expect(denialOf(await ask(calling('low')))).toMatchObject({ code: 'limit_exceeded' });
    reply(said('done'));
    expect((await first).result).toEqual(said('done'));
  });

  it('carries progress to the client, and a cancellation to the server', async () => {
    const { script, client: open } = await reach(new Script().hold());
    const client = await open();
    for (const count of [1, 2]) {
      client.send(calling('high', {}, 'c', { _meta: { progressToken: `p${count}` } }));
      const { id, params, send } = await script.got('tools/call', count);
      send({ method: 'notifications/progress', params: { ...params._meta, progress: 1 } });
      await until(() => client.heard.find((m: Loose) => m.params?.progressToken === `p${count}`));
      client.send({ method: 'notifications/cancelled', params: { requestId: 'c' } });
      expect((await script.got('notifications/cancelled', count)).params.requestId).toBe(id);
      await client.initialize();
    }
    expect(client.heard.filter(({ id }) => id === 'c')).toEqual([]);
  });

  it("carries a server's own request, and the client's reply", async () => {
    const { script, client: open } = await reach();
    const client = await open();
    await client.initialize({ roots: {} });
    script.received[0].send({ id: 'roots', method: 'roots/list' });
    client.send({ id: (await client.hears('roots/list')).id, result: { roots: [] } });
    expect(await script.got(undefined)).toMatchObject({ id: 'roots', result: { roots: [] } });
  });

  it('says that a call may have run if the connection closes under it', async () => {
    const { script, connection, client } = await reach(new Script().hold());
    const answer = (await client()).ask(calling('high'));
    await script.got('tools/call');
    await connection.close();
    expect(denialOf(await answer)).toMatchObject({ code: 'unreachable', ran: true });
  });
});
