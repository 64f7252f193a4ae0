import { join } from 'node:path';

import { beforeAll, describe, expect, it } from 'vitest';

import { ownCopyAdvice } from '../../../gate-runtime/sandbox/refused-write.js';
import type { Answer } from '../../../src/core/mcp/message.js';
import { ROOT } from '../../support/cli.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { launched } from '../../support/sandbox.js';
import { gateFor, said, Script } from '../../support/script.js';
import { calling, connectTo } from '../../support/wire.js';

const ELSEWHERE = "[Errno 30] Read-only file system: '/srv/a'";
const failed = (text: string) => ({ ...said(text), isError: true });

it.skipIf(lacks(...SANDBOX))("explains it to connect's client, under the receipt", async () => {
  const target = { command: ['node', join(ROOT, 'test/support/servers/notes.mjs')] };
  const client = await connectTo((await gateFor(new Script(), { target })).url);
  // The Host has checked the receipt against this very result, or it would have failed the call.
  const { result } = await client.ask(calling('write', { path: '/usr/note', text: 'hi' }));
  expect(result._meta).toEqual({ 'acle/receipt': expect.any(String) });
  expect(result.content.map(({ text }) => text)).toEqual([
    "EROFS: read-only file system, open '/usr/note'",
    expect.stringMatching(/^acle: .*sandbox.*"writes".*acle manifest learn/),
  ]);
});

it('blames no sandbox where there is none', async () => {
  const script = new Script();
  script.on['tools/call'] = () => failed(ELSEWHERE);
  const client = await connectTo((await gateFor(script)).url);
  expect((await client.ask(calling('low'))).result).toEqual(failed(ELSEWHERE));
});

describe.skipIf(lacks(...SANDBOX))("a confined server's answer", () => {
  let explained: (answer: Answer, name?: string) => Promise<Answer>;
  const noteOn = async (message: string, name?: string) =>
    (await explained({ error: { code: 1, message } }, name)).error!['message'];
  beforeAll(async () => {
    const { server } = await launched();
    explained = (answer, name = 'a.b/c') => server.filesOf!({}).finish(answer, name);
  });

  it('is explained as a JSON-RPC error too, telling the copy of the code from other paths', async () => {
    const message = `EROFS: read-only file system, open '/acle/${'a'.repeat(32)}/files/a'`;
    expect((await explained({ error: { code: 1, message } })).error).toEqual({
      code: 1,
      message: expect.stringMatching(/^EROFS.*\nacle: .*read-only copy/),
    });
    expect(ownCopyAdvice(ELSEWHERE)).toBeUndefined();
  });

  it.each([
    "EROFS: read-only file system, open '/srv/a/.envrc'",
    'error: could not write config file .git/config: Device or resource busy',
    "EBUSY: resource busy or locked, rename '/srv/a' -> '/srv/b'",
  ])('offers no grant for a file that no server may change: %s', async (message) => {
    expect(await noteOn(message)).toMatch(/\nacle: .*Make the change yourself\.$/);
  });

  it.each([
    ["EROFS: read-only file system, open '/me/todo.txt.9f.tmp'", /granted alone/],
    ['unable to open database file', /journal/],
    ["EXDEV: cross-device link not permitted, rename '/me/a/x' -> '/me/b/x'", /can be copied/],
  ])('gives a wrapped server a command of wrap: %s', async (message, why) => {
    const note = await noteOn(message, 'local.wrap/a');
    expect(note).toMatch(why);
    expect(note).toMatch(/acle wrap --status/);
    expect(note).not.toMatch(/learn|--write/);
  });

  it.each([
    'Pushed.\nerror: could not write config file .git/config: Device or resource busy',
    "mv: cannot move 'a' to 'b': Device or resource busy",
    'Database error: unable to open database file',
  ])('is explained though it claims success: %s', async (text) => {
    const { result } = await explained({ result: said(text) });
    expect(result!['content']).toMatchObject([
      { text },
      { text: expect.stringMatching(/^acle: /) },
    ]);
  });

  it.each([said(ELSEWHERE), failed('ENOENT: no such file'), { isError: true, content: ELSEWHERE }])(
    'stays as it is: %j',
    async (result) => expect(await explained({ result })).toEqual({ result }),
  );
});
