import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';

import ts from 'typescript';
import { afterAll, beforeAll, expect, test } from 'vitest';

import { ROOT, User } from '../support/cli.js';

const user = new User();
let gate: ReturnType<User['run']>;

beforeAll(async () => {
  const source = readFileSync(join(ROOT, 'test/support/servers/tracker.ts'), 'utf8');
  writeFileSync(
    user.path('server.mjs'),
    ts.transpile(source, { module: ts.ModuleKind.ESNext, target: ts.ScriptTarget.ES2022 }),
  );
  await user.must(['manifest', 'init', '--endpoint', '${site}:443', '--', 'node', 'server.mjs']);
  await user.must(['manifest', 'sign', 'manifest.json']);
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const listen = `127.0.0.1:${(probe.address() as AddressInfo).port}`;
  probe.close();
  user.env.ACLE_GATE = `http://${listen}/mcp`;
  const config = {
    format: 1,
    listen,
    manifest: 'manifest.json',
    command: ['node', 'server.mjs'],
    vars: { site: 'tracker.test' },
  };
  writeFileSync(user.path('acle.yaml'), JSON.stringify(config));
  gate = user.run(['gate', 'serve', '--config', 'acle.yaml']);
}, 120_000);

afterAll(async () => {
  gate.kill();
  await gate;
});

test('invoke waits for the gate of ACLE_GATE, and saves a receipt that can be held to the call', async () => {
  const { result } = await user.must([
    'invoke',
    'echo',
    'id=007',
    'count=7',
    '--timeout',
    '1m',
    '--receipt',
    'call.jws',
  ]);
  expect(result.content[0].text).toBe('release one {"id":"007","count":7}');
  const verify = (demands: Record<string, string>) =>
    user.json([
      'receipt',
      'verify',
      'call.jws',
      ...Object.entries(demands).flatMap(([flag, it]) => [`--${flag}`, it]),
    ]);
  expect(
    await verify({
      manifest: 'manifest.json',
      tool: 'echo',
      args: '{"count":7,"id":"007"}',
      outcome: 'ok',
    }),
  ).toMatchObject({ ok: true });
  for (const [flag, it] of Object.entries({
    manifest: 'acle.yaml',
    tool: 'save',
    args: '{}',
    outcome: 'tool_error',
  })) {
    expect(await verify({ [flag]: it })).toMatchObject({ exitCode: 3, code: 'receipt_invalid' });
  }
});

test('tools lists each tool with its arguments and risk', async () => {
  expect((await user.run(['tools'])).stdout).toContain(
    'save [id=string] [count=integer] (high risk)\n  Saves an issue.',
  );
});

test('invoke reads a resource and gets a prompt', async () => {
  expect((await user.run(['invoke', '--prompt', 'triage', 'id=7'])).stdout).toBe('user: Triage 7');
  expect(await user.must(['invoke', '--resource', 'issues:///all'])).toMatchObject({
    result: { contents: [{ text: 'No issues.' }] },
  });
});

test('--timeout cancels a call, which may have run', async () => {
  expect(await user.json(['invoke', 'hang', '--timeout', '3'])).toMatchObject({
    exitCode: 4,
    code: 'timeout',
    ran: true,
  });
});

test('manifest show gives the permissions and what the model reads', async () => {
  expect((await user.run(['manifest', 'show', 'manifest.json'])).stdout).toMatch(
    /contact \$\{site\}:443[^]*tool echo\n +"Repeats its arguments."/,
  );
});
