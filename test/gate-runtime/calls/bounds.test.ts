import { PassThrough } from 'node:stream';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

import { describe, expect, onTestFinished, test } from 'vitest';

import { silentLog } from '../../../src/core/errors/log.js';
import type { Channel } from '../../../src/core/mcp/conversation.js';
import { notification } from '../../../src/core/mcp/message.js';
import { serveStdio } from '../../../src/core/mcp/stdio.js';
import { gateFor, said, Script, until } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller } from '../../support/wire.js';

const MB = 2 ** 20;
const past = (what: string) => ({
  message: expect.stringContaining(what),
  data: { code: 'limit_exceeded' },
});
const session = (url: string, subject?: string) => new HttpCaller(url, subject).initialize();
const served = async (caller: HttpCaller) =>
  expect((await caller.post(calling('low'))).error).toBeUndefined();

describe('what a session keeps', () => {
  test('of a greeting is bounded, and large icons cost it nothing', async () => {
    const script = new Script();
    const { url } = await gateFor(script);
    const greet = (capabilities: object, src: string) => {
      const clientInfo = { name: 'editor', version: '1', icons: [{ src }] };
      return new HttpCaller(url).post(asking('initialize', { capabilities, clientInfo }));
    };
    await greet({ roots: {} }, 'small');
    await greet({ roots: {} }, 'a'.repeat(MB));
    const told = script.all('initialize').map(({ params }) => params.clientInfo);
    expect(told).toEqual([
      expect.objectContaining({ icons: [{ src: 'small' }] }),
      { name: 'editor', version: '1' },
    ]);
    expect((await greet({ more: Array(1000).fill({}) }, '')).error).toMatchObject(
      past('capabilities'),
    );
  });

  test('of subscriptions is bounded', async () => {
    const script = new Script();
    script.on['resources/subscribe'] = script.on['resources/unsubscribe'] = () => ({});
    const caller = await session((await gateFor(script)).url);
    const ask = (verb: string, name: string) =>
      caller.post(asking(`resources/${verb}`, { uri: name.repeat(100_000) }));
    expect((await ask('subscribe', 'a')).result).toEqual({});
    expect((await ask('subscribe', 'b')).error).toMatchObject(past('Unsubscribe'));
    await ask('unsubscribe', 'a');
    expect((await ask('subscribe', 'b')).result).toEqual({});
  });

  test('of messages for a client that does not listen is bounded, and the log says so', async () => {
    const script = new Script();
    const { url, logged } = await gateFor(script, { limits: { bufferBytes: 8 * MB } });
    const caller = await session(url);
    const { send } = await script.got('initialize');
    for (let n = 0; n < 20; n += 1)
      send({ method: 'notifications/message', params: { n, data: 'a '.repeat(MB / 8) } });
    await until(() => logged.some((line) => line.includes('no stream open')));
    const { seen } = caller.begin(undefined);
    await until(() => seen.text.includes('"n":19'));
    expect(seen.text).not.toContain('"n":0');
  });
});

test("open tasks count toward their caller's part of bufferBytes", async () => {
  const script = new Script();
  script.on['tools/call'] = ({ id }) => ({ task: { taskId: `${id}`, status: 'working' } });
  const { url } = await gateFor(script, { limits: { bufferBytes: 4 * MB } });
  const [ana, bo] = [await session(url, 'ana'), await session(url, 'bo')];
  const start = async (caller: HttpCaller) =>
    (await caller.post(calling('low', { text: 'a'.repeat(0.8 * MB) }, undefined, { task: {} })))
      .error;
  expect([await start(ana), await start(ana)]).toEqual([undefined, undefined]);
  expect(await start(ana)).toMatchObject(past('limits.bufferBytes'));
  expect(await start(bo)).toBeUndefined();
});

describe('on stdio', () => {
  test("a server's message past the limit fails only its own call", async () => {
    const script = new Script().hold();
    const caller = await session((await gateFor(script, { limits: { messageBytes: MB } })).url);
    const large = caller.post(calling('low'));
    const first = await script.got('tools/call');
    const small = caller.post(calling('low'));
    const second = await script.got('tools/call', 2);
    first.send({ method: 'notifications/message', params: { data: 'a'.repeat(MB) } });
    first.send({ result: said('a'.repeat(MB)), id: first.id });
    second.reply(said('fine'));
    expect((await large).error).toMatchObject(past('limits.messageBytes'));
    expect((await small).result).toEqual(said('fine'));
  });

  test("a client's message past the limit is answered under its own id", async () => {
    const client = await connectTo((await gateFor(new Script())).url);
    const answer = await client.ask(calling('low', { text: 'a'.repeat(17 * MB) }));
    expect(denialOf(answer)).toMatchObject({ code: 'limit_exceeded', ran: false });
  });

  test('notifications that the client does not read are dropped, and the log says so', async () => {
    const [input, output, warnings] = [new PassThrough(), new PassThrough(), new Array<string>()];
    const log = { ...silentLog, warn: (text: string) => void warnings.push(text) };
    const flood = ({ send }: Channel) => {
      for (let n = 0; n < 50; n += 1) send(notification('a', { text: 'a'.repeat(MB) }));
      return { close: async () => undefined } as never;
    };
    await serveStdio(flood, { input: input.end(), output, log, maxMessageBytes: MB });
    expect(Math.round(output.writableLength / MB)).toBe(32);
    expect(warnings).toEqual([expect.stringContaining('dropped')]);
  });
});

describe("an instance that holds a session's state", () => {
  const listen = (caller: HttpCaller) => {
    const { seen } = caller.begin(undefined);
    return until(() => seen.text !== '');
  };

  test('is not taken from a client that listens, unless its caller has more than its share', async () => {
    const { url } = await gateFor(new Script(), { limits: { instances: 2 } });
    const own = () => new HttpCaller(url, 'ana').initialize({ roots: {} });
    for (const caller of [await own(), await own()])
      await served(caller).then(() => listen(caller));
    const bo = await session(url, 'bo');
    await served(bo).then(() => listen(bo));
    expect((await new HttpCaller(url, 'cy').post(calling('low'))).error).toMatchObject(
      past('limits.instances'),
    );
  });

  test.each(['instances', 'idleSeconds'])(
    'goes past limits.%s, and the session is told once',
    async (limit) => {
      const script = new Script();
      const { url, servers } = await gateFor(script, { limits: { [limit]: 1 } });
      const ana = await session(url, 'ana');
      await served(ana);
      if (limit === 'instances') await session(url, 'bo');
      else await until(() => servers[0].pool.instances().length === 0);
      expect((await ana.post(calling('low'))).error).toMatchObject(past(`limits.${limit}`));
      expect(script.all('tools/call')).toHaveLength(1);
      await served(ana);
    },
  );
});

test('a server that lets a call time out is replaced only if it ignores a ping too', async () => {
  const script = new Script().hold();
  const { url, logged } = await gateFor(script, { limits: { silenceSeconds: 1 } });
  const caller = await session(url);
  await caller.post(calling('low'));
  await script.got('ping');
  script.hold('ping');
  await caller.post(calling('low'));
  expect((await script.got('tools/call', 2)).launch).toBe(0);
  await until(() => logged.some((line) => line.includes('ignored a ping')));
  script.on['tools/call'] = ({ launch }) => said(`${launch}`);
  expect((await caller.post(calling('low'))).result).toEqual(said('1'));
});

test('a server that hangs is replaced although its callers cancel before the limit', async () => {
  const script = new Script().hold();
  const { url, logged } = await gateFor(script, { limits: { silenceSeconds: 2 } });
  const giveUp = async (count: number) => {
    const { abort } = new HttpCaller(url).begin(calling('low'));
    const { launch } = await script.got('tools/call', count);
    abort();
    await script.got('ping', count);
    return launch;
  };
  await giveUp(1);
  await new Promise((resolve) => setTimeout(resolve, 2500));
  script.hold('ping');
  expect(await giveUp(2)).toBe(0);
  await until(() => logged.some((line) => line.includes('ignored a ping')));
  script.on['tools/call'] = ({ launch }) => said(`${launch}`);
  expect((await new HttpCaller(url).post(calling('low'))).result).toEqual(said('1'));
});

test('a session is told once if its server was replaced for hanging under another', async () => {
  const script = new Script();
  const { url, logged } = await gateFor(script, { limits: { silenceSeconds: 1 } });
  const [quiet, timedOut, cutOff] = [await session(url), await session(url), await session(url)];
  await served(quiet);
  script.hold().hold('ping');
  await timedOut.post(calling('low'));
  await new Promise((resolve) => setTimeout(resolve, 400));
  await cutOff.post(calling('low'));
  await until(() => logged.some((line) => line.includes('ignored a ping')));
  script.on['tools/call'] = () => said('anew');
  expect((await quiet.post(calling('low'))).error).toMatchObject(past('limits.silenceSeconds'));
  for (const caller of [quiet, timedOut, cutOff]) await served(caller);
});

test('a session that missed a crash is told once, and its call is served', async () => {
  const script = new Script();
  const { url, servers } = await gateFor(script);
  const [quiet, cutOff, unused] = [await session(url), await session(url), await session(url)];
  await served(quiet);
  script.on['tools/call'] = ({ exit }) => exit();
  const { error } = await cutOff.post(calling('low'));
  expect(error.message).toContain('The next call starts it again');
  await until(() => servers[0].pool.instances().length === 0);
  script.on['tools/call'] = () => said('anew');
  expect((await quiet.post(calling('low'))).result.content).toMatchObject([
    { text: 'anew' },
    { text: expect.stringContaining('What it kept in memory is gone') },
  ]);
  for (const caller of [quiet, cutOff, unused])
    expect((await caller.post(calling('low'))).result).toEqual(said('anew'));
});

test.each([true, false])(
  'the last instance is kept for others, if there are any: %s',
  async (isShared) => {
    const script = new Script();
    const { url } = await gateFor(script, { isolation: 'per-call', limits: { instances: 3 } });
    const [ana, bo] = [new HttpCaller(url, 'ana'), new HttpCaller(url, 'bo')];
    if (isShared) await served(bo);
    script.hold();
    const before = script.all('tools/call').length;
    for (let held = 1; held <= (isShared ? 2 : 3); held += 1) {
      const { abort } = ana.begin(calling('low'));
      onTestFinished(abort);
      await script.got('tools/call', before + held);
    }
    const { error } = await ana.post(calling('low'));
    expect(error).toMatchObject(past(isShared ? 'the last is for others' : 'All 3 instances'));
    script.on['tools/call'] = () => said('yours');
    if (isShared) await served(bo);
  },
);

test('an unused session keeps no ended instance in memory', async () => {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  const script = new Script();
  const { url, servers } = await gateFor(script);
  await served(await session(url));
  const instance = new WeakRef(servers[0].pool.instances()[0]);
  script.received[0].exit();
  await expect
    .poll(() => (collect(), instance.deref()?.id), { timeout: 30_000, interval: 500 })
    .toBeUndefined();
});
