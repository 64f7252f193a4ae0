import { join } from 'node:path';

import { expect, it } from 'vitest';

import { explainRefusedWrite, ownCopyAdvice } from '../../../gate-runtime/calls/refused-write.js';
import { ROOT } from '../../support/cli.js';
import { lacks, SANDBOX } from '../../support/programs.js';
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

it('explains a JSON-RPC error too, and tells the copy of the code from other paths', () => {
  const message = `EROFS: read-only file system, open '/acle/${'a'.repeat(32)}/files/a'`;
  expect(explainRefusedWrite({ error: { code: 1, message } }).error).toEqual({
    code: 1,
    message: expect.stringMatching(/^EROFS.*\nacle: .*read-only copy/),
  });
  expect(ownCopyAdvice(ELSEWHERE)).toBeUndefined();
});

it.each([
  "EROFS: read-only file system, open '/srv/a/.envrc'",
  'error: could not write config file .git/config: Device or resource busy',
])('offers no grant for a file that no server may change: %s', (message) => {
  const { error } = explainRefusedWrite({ error: { code: 1, message } });
  expect(error!['message']).toMatch(/\nacle: .*Make the change yourself\.$/);
});

it.each([said(ELSEWHERE), failed('ENOENT: no such file'), { isError: true, content: ELSEWHERE }])(
  'leaves %j as it is',
  (result) => expect(explainRefusedWrite({ result })).toEqual({ result }),
);
