import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { scratch } from '../../support/cli.js';
import { gateFor, said, Script, until } from '../../support/script.js';
import { asking, calling, denialOf, HttpCaller } from '../../support/wire.js';

describe('a server on stdio', () => {
  it('may print what is not JSON-RPC, which is logged at a bounded rate', async () => {
    const script = new Script();
    const { initialize } = script.on;
    script.on.initialize = (received) => {
      received.write(`ready\r\n{"level":"info"}\n[1]\n\n${'chatter\n'.repeat(1000)}`);
      return initialize(received);
    };
    const { url, logged, manifest } = await gateFor(script);
    const { messages } = await new HttpCaller(url).post(calling('low', { a: 1 }));
    expect(messages).toMatchObject([{ result: said('{"a":1}') }]);
    expect(logged).toContain(`[${manifest.name}] ready`);
    expect(logged).toContain(`[${manifest.name}] {"level":"info"}`);
    expect(logged.length).toBeLessThan(500);
  });

  it('may send 5 MB in a line, and fails the waiting call on a line with no end', async () => {
    const script = new Script();
    const { url } = await gateFor(script, { limits: { messageBytes: 6_000_000 } });
    const caller = new HttpCaller(url);
    const large = said('é '.repeat(1_700_000));
    script.on['tools/call'] = () => large;
    expect((await caller.post(calling('low'))).result).toEqual(large);

    script.on['tools/call'] = ({ write }) => write('x'.repeat(6_100_000));
    const { error } = await caller.post(calling('low'));
    expect(error).toMatchObject({ data: { code: 'limit_exceeded', ran: true } });
    expect(error.message).toContain('limits.messageBytes');
    script.on.ping = ({ write }) => (write('\n'), {});
    expect((await caller.post(asking('ping'))).result).toEqual({});
  });

  it('that dies on initialize fails the request at once, with its status and last words', async () => {
    const script = new Script();
    const { url } = await gateFor(script);
    script.on.initialize = ({ exit }) => exit();
    const { error, headers } = await new HttpCaller(url).post(asking('initialize', {}));
    expect(error.message).toMatch(/status 1.*the script has ended/s);
    expect(error.data).toMatchObject({ code: 'server_failed', ran: false });
    expect(headers).not.toHaveProperty('mcp-session-id');
  });

  it('that dies in a call fails every waiting one, and is launched again', async () => {
    const script = new Script();
    const { url, logged } = await gateFor(script.hold());
    const caller = new HttpCaller(url);
    const waiting = [caller.post(calling('low')), caller.post(calling('low'))];
    (await script.got('tools/call', 2)).exit();
    for (const answer of await Promise.all(waiting)) {
      expect(denialOf(answer)).toMatchObject({ code: 'server_failed', ran: true });
    }
    expect(logged.join()).toContain('the script has ended');
    expect((await caller.post(asking('ping'))).result).toEqual({});
  });

  it('is stopped with all that its wrapper started, whatever they ignore', async () => {
    const script = new Script();
    const target = await script.launched();
    const pidFile = join(scratch(), 'pid');
    target.command!.push(pidFile);
    const wrapped = await gateFor(script, { target });
    await new HttpCaller(wrapped.url).post(asking('ping'));
    const state = () => {
      try {
        return readFileSync(`/proc/${readFileSync(pidFile, 'utf8')}/status`, 'utf8');
      } catch {
        return 'State:\tZ';
      }
    };
    expect(state()).not.toContain('State:\tZ');
    await wrapped.close();
    await until(() => state().includes('State:\tZ'));
  });

  it.each([
    ['a result that is no object', '"result":7'],
    ['both a result and an error', '"result":{},"error":{"code":1,"message":""}'],
    ['a key twice', '"result":{"content":[],"content":[1]}'],
    ['a look-alike key', '"result":{"content":[]},"Result":{}'],
  ])('that answers with %s fails that call alone', async (_name, members) => {
    const script = new Script();
    const caller = new HttpCaller((await gateFor(script.hold())).url);
    const good = caller.post(calling('low'));
    const first = await script.got('tools/call');
    const bad = caller.post(calling('low'));
    const { id, write } = await script.got('tools/call', 2);
    write(`{"jsonrpc":"2.0","id":${id},${members}}\n`);
    expect(denialOf(await bad)).toMatchObject({ code: 'output_invalid', ran: true });
    first.reply(said('fine'));
    expect((await good).result).toEqual(said('fine'));
  });

  it('is told when its own request is malformed, so that it does not wait', async () => {
    const script = new Script();
    await new HttpCaller((await gateFor(script)).url).initialize({ roots: {} });
    script.received[0].send({ id: 'r', method: 'roots/list', params: [] });
    expect(await script.got(undefined)).toMatchObject({ id: 'r', error: { code: -32602 } });
  });
});
