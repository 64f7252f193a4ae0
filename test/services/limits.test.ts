import { once } from 'node:events';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { join } from 'node:path';

import { afterEach, beforeAll, describe, expect, test, vi } from 'vitest';

import type { Limits } from '../../src/core/mcp/limits.js';
import type { Agent } from '../support/agent.js';
import { ROOT, User } from '../support/cli.js';
import { serve } from '../support/serving.js';

const MB = 2 ** 20;
const user = new User();
const sockets: Socket[] = [];
afterEach(() => sockets.splice(0).forEach((socket) => socket.destroy()));

beforeAll(async () => {
  copyFileSync(join(ROOT, 'test/support/servers/bulk.mjs'), user.path('bulk.mjs'));
  await user.must(['manifest', 'init', '--name', 'com.example/bulk', '--', 'node', 'bulk.mjs']);
  await user.must(['manifest', 'sign', 'manifest.json']);
  // A gate that built what these tests send would die of this cap.
  user.env.NODE_OPTIONS = '--max-old-space-size=160';
});

async function gateWith(limits: Partial<Limits>) {
  const config = { format: 1, manifest: 'manifest.json', command: ['node', 'bulk.mjs'], limits };
  writeFileSync(user.path('acle.yaml'), JSON.stringify(config));
  const gate = await serve(user, ['--config', 'acle.yaml']);
  return {
    ...gate,
    ana: await gate.agent({ subject: 'ana' }),
    bo: await gate.agent({ subject: 'bo' }),
  };
}
let gate: Awaited<ReturnType<typeof gateWith>>;

const call = (agent: Agent, tool = 'ping', args = {}) => agent.present(tool, args, { key: null });
const past = (setting: keyof Limits) => ({
  code: 'limit_exceeded',
  message: expect.stringContaining(`limits.${setting}`),
});
const eventually = (check: () => Promise<void>) =>
  vi.waitFor(check, { timeout: 30_000, interval: 100 });
const serves = async (agent: Agent) => expect((await call(agent)).code).toBe('ok');

/** A call whose argument `rows` is this JSON text. */
function withRows(agent: Agent, rows: string) {
  const { headers, body } = agent.write('ping', { rows: 0 }, { key: null });
  return agent.send({ headers, body: body.replace('"rows":0', `"rows":${rows}`) });
}

async function open() {
  const socket = connect(Number(new URL(gate.url).port), '127.0.0.1');
  sockets.push(socket.on('error', () => undefined));
  await once(socket, 'connect');
  return socket;
}

/** Sends a request's head alone, so that any answer came before the body was read. */
async function begin(agent: Agent, framing: string) {
  const fields = [`Host: ${new URL(gate.url).host}`, `Authorization: Bearer ${agent.token}`];
  const head = ['POST /mcp HTTP/1.1', ...fields, 'Content-Type: application/json', framing];
  const socket = await open();
  socket.write(`${head.join('\r\n')}\r\n\r\n`);
  return socket;
}
const reply = async (socket: Socket) => `${(await once(socket, 'data'))[0]}`;

describe('with the default limits', () => {
  beforeAll(async () => void (gate = await gateWith({})));

  test('large and deep messages pass, both ways', async () => {
    expect((await call(gate.ana, 'ping', { text: 'a'.repeat(10 * MB) })).code).toBe('ok');
    expect((await withRows(gate.ana, `[${'{},'.repeat(100_000)}{}]`)).code).toBe('ok');
    expect((await call(gate.ana, 'nest', { depth: 200 })).code).toBe('ok');
  });

  test.each([
    ['nested more than 256 deep', () => '['.repeat(8 * MB) + ']'.repeat(8 * MB)],
    ['more than 1000000 keys and values', () => `[${'{},'.repeat(5 * MB)}{}]`],
  ])('a request that is %s is refused before it is built', async (words, rows) => {
    expect((await withRows(gate.ana, rows())).message).toContain(words);
    await serves(gate.ana);
  });

  test('a result that is too deep fails its own call', async () => {
    const message = expect.stringContaining('nested more than 256 deep');
    expect(await call(gate.ana, 'nest', { depth: 300 })).toMatchObject({ ran: true, message });
  });

  test('of many large bodies at once two are read, and another caller is served', async () => {
    const senders = [];
    for (let n = 0; n < 20; n += 1)
      senders.push(await begin(gate.ana, `Content-Length: ${60 * MB}`));
    const replies: string[] = [];
    for (const sender of senders) void reply(sender).then((text) => replies.push(text));
    await eventually(async () => expect(replies).toHaveLength(18));
    for (const text of replies) expect(text).toMatch(/^HTTP\/1.1 429.*limits\.bufferBytes/s);
    expect((await call(gate.bo, 'ping', { text: 'a'.repeat(MB) })).code).toBe('ok');
    expect(replies).toHaveLength(18);

    senders.forEach((sender) => sender.destroy());
    const large = { text: 'a'.repeat(10 * MB) };
    await eventually(async () => expect((await call(gate.ana, 'ping', large)).code).toBe('ok'));
  });

  test("a server's flood of lines lets other callers' calls through", async () => {
    let [isOver, served] = [false, 0];
    const flood = call(gate.ana, 'shout', { lines: 20_000 }).finally(() => (isOver = true));
    for (; !isOver; served += 1) await serves(gate.bo);
    expect((await flood).code).toBe('ok');
    expect(served).toBeGreaterThan(5);
  });

  test('through all of that, the gate stayed under 512 MB', () => {
    const [, kb] = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${gate.pid}/status`, 'utf8'))!;
    expect(Number(kb)).toBeLessThan(512 * 1024);
  });
});

describe('with low limits', () => {
  const limits = { messageBytes: MB, bufferBytes: 3 * MB, openRequests: 3, connections: 12 };
  beforeAll(async () => void (gate = await gateWith({ ...limits, requestSeconds: 3 })));

  test('messageBytes holds for a stated length, a chunked body and a result', async () => {
    const refused = /^HTTP\/1.1 413.*limits\.messageBytes/s;
    expect(await reply(await begin(gate.ana, `Content-Length: ${MB + 1}`))).toMatch(refused);
    const chunked = await begin(gate.ana, 'Transfer-Encoding: chunked');
    chunked.write(`ffffff\r\n${'a'.repeat(MB + 1)}`);
    expect(await reply(chunked)).toMatch(refused);
    expect(await call(gate.ana, 'say', { bytes: 2 * MB })).toMatchObject(past('messageBytes'));
    expect((await call(gate.ana, 'say', { bytes: MB / 2 })).code).toBe('ok');
  });

  test('bufferBytes counts what a small body becomes once parsed', async () => {
    const rows = `[${'{},'.repeat(30_000)}{}]`;
    expect(await withRows(gate.ana, rows)).toMatchObject(past('bufferBytes'));
    expect((await call(gate.ana, 'ping', { text: rows })).code).toBe('ok');
  });

  test('slow senders use up only their own openRequests, until requestSeconds', async () => {
    await serves(gate.bo);
    const slow = await Promise.all([1, 2, 3, 4].map(() => begin(gate.ana, 'Content-Length: 9')));
    const replies = slow.map(reply);
    expect(await Promise.race(replies)).toMatch(/^HTTP\/1.1 429.*limits\.openRequests/s);
    await serves(gate.bo);
    const late = /^HTTP\/1.1 408.*limits\.requestSeconds/s;
    expect((await Promise.all(replies)).filter((text) => late.test(text))).toHaveLength(3);
    await eventually(() => serves(gate.ana));
  });

  test('silent connections make room for a caller, and are told why', async () => {
    const first = reply(await open());
    for (let n = 0; n < limits.connections; n += 1) await open();
    expect(await first).toMatch(/^HTTP\/1.1 503.*limits\.connections/s);
    await serves(gate.bo);
  });
});

test('requestsPerSecond holds each caller apart', async () => {
  gate = await gateWith({ requestsPerSecond: 3 });
  const outcomes = await Promise.all(Array.from({ length: 40 }, () => call(gate.ana)));
  expect(outcomes).toContainEqual({ ...past('requestsPerSecond'), ran: false });
  await serves(gate.bo);
  await eventually(() => serves(gate.ana));
});

test('a server that lists too many tools is refused', async () => {
  gate = await gateWith({ tools: 3 });
  expect(await call(gate.ana)).toMatchObject({ ...past('tools'), ran: false });
});
