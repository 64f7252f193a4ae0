import { expect, test } from 'vitest';

import { silentLog } from '../../../src/core/errors/log.js';
import { Session } from '../../../src/core/mcp/conversation.js';
import { Allowances } from '../../../src/core/mcp/http/allowances.js';
import type { Reply } from '../../../src/core/mcp/http/reply.js';
import { Sessions } from '../../../src/core/mcp/http/sessions.js';

const limits = { requestsPerSecond: 10, openRequests: 100, bufferBytes: 1000 };

test('credit comes back at the rate, and rest saves up only one second of it', () => {
  let now = 0;
  const allowances = new Allowances(limits, () => now);
  const spend = (count: number) => {
    for (let n = 0; n < count; n += 1) allowances.enter('ana').release();
    expect(() => allowances.enter('ana')).toThrow(/requestsPerSecond/);
  };
  spend(10);
  now += 300;
  spend(3);
  now += 5000;
  spend(10);
});

test('each caller leaves as much as it takes, however long it holds it', () => {
  let now = 0;
  const allowances = new Allowances(limits, () => now);
  const first = allowances.enter('ana');
  first.hold(500);
  now += 60_000;
  allowances.enter('bo').hold(250);
  allowances.enter('cy').hold(125);
  expect(() => allowances.enter('ana').hold(1)).toThrow(/bufferBytes/);
  first.release();
  allowances.enter('ana').hold(300);
});

test("after a long parse the caller's next large body waits, and nothing else does", async () => {
  let [now, step] = [0, 20];
  const allowances = new Allowances({ ...limits, bufferBytes: 1e6 }, () => (now += step));
  const order: string[] = [];
  const read = async (owner: string, bytes: number) => {
    await allowances.enter(owner).read(Buffer.from('{"jsonrpc":"2.0","method":"a"}'.padEnd(bytes)));
    order.push(`${owner} ${bytes}`);
  };
  await read('ana', 9000);
  step = 0;
  const waiting = read('ana', 9000);
  await Promise.all([read('ana', 10), read('bo', 9000)]);
  now += 20;
  await waiting;
  expect(order.slice(1)).toEqual(['ana 10', 'bo 9000', 'ana 9000']);
});

test("a caller who listens on every session can't keep another out", () => {
  const sessions = new Sessions({ sessions: 4, bufferBytes: 1000 }, silentLog);
  const standIn = { open() {}, end() {} } as Reply;
  const begin = () => new Session({ close: async () => undefined } as never, silentLog);
  const listen = (owner: string) => sessions.open(owner, begin).listen(standIn);
  ['ana', 'ana', 'ana', 'ana'].forEach(listen);
  expect(() => listen('ana')).toThrow(/limits\.sessions/);
  ['bo', 'bo'].forEach(listen);
  expect(() => listen('bo')).toThrow(/limits\.sessions/);
});
