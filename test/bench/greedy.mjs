// A caller who sends one kind of costly message again and again. It is a process of its own, so
// that making them delays no measurement. Arguments: URL, token, kind, and the pause in ms.
import { Agent, request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

const [url, token, kind, pauseMs = 0] = process.argv.slice(2);
const MB = 2 ** 20;
const list = (count, item) => Array.from({ length: count }, (_, at) => item(at)).join();
const call = (name, args) =>
  `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"${name}","arguments":${args},"_meta":{"progressToken":1}}}`;
const keys = (count, part) =>
  `{${list(count, (at) => `"${'\\u0061'.repeat(16)}${part}.${at}":1`)}}`;
const greeting = (icon) =>
  `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"a","version":"1","icons":[{"src":"${icon}"}]}}}`;

/** The first ones fill `messageBytes`, or the million keys and values that a message may hold. */
const KINDS = {
  numbers: () => call('ping', `{"more":[${list(999_900, () => '1.0')}]}`),
  quotes: () => call('ping', `{"text":"${'\\"'.repeat(32 * MB - 200)}"}`),
  keys: () =>
    call('ping', `{"more":[${list(4, (part) => keys(part < 3 ? 150_000 : 49_900, part))}]}`),
  wide: () => call('mirror', keys(150_000, 0)),
  rows: () => call('mirror', `{"rows":[${list(333_000, (at) => `{"id":"row ${at}"}`)}]}`),
  nulls: () => call('ping', `{"text":null,"rows":[${list(333_000, (at) => `{"id":${at}}`)}]}`),
  result: () => call('say', `{"bytes":${63 * MB}}`),
  pattern: () => call('ping', `{"word":"${'a'.repeat(50)}!"}`),
  // Just light enough to stay on the main thread.
  light: () => call('ping', `{"more":[${list(1800, () => '1.0')}]}`),
  large: () => call('mirror', `{"rows":[${list(40_000, (at) => `{"id":"row ${at}"}`)}]}`),
  greetings: () => greeting('A'.repeat(3 * MB)),
  lines: () => call('shout', '{"lines":20000}'),
  unread: () => call('chatter', '{"events":300,"bytes":100000}'),
};

const agent = new Agent({ keepAlive: true });
const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };

/** Gives the start of the answer. */
const send = (body, reads) =>
  new Promise((resolve) => {
    const sent = request(url, { method: 'POST', headers, agent }, (response) => {
      let start = '';
      response.on('error', () => undefined).on('close', () => resolve(start || 'unread'));
      if (reads) response.on('data', (chunk) => (start ||= chunk.toString('latin1', 0, 300)));
      else setTimeout(() => response.destroy(), 20_000);
      if (!reads) resolve('unread');
    });
    sent.on('error', (error) => resolve(error.code)).end(body);
  });

const bodies = kind.split(',').map((name) => [name, Buffer.from(KINDS[name]())]);
console.log('ready');
for (let round = 0; round < 1e6; round += 1) {
  const [name, body] = bodies[round % bodies.length];
  const answer = await send(body, name !== 'unread');
  console.log(answer.includes('"result"') ? 'served' : answer.replaceAll('\n', ' '));
  await sleep(Number(pauseMs));
}
