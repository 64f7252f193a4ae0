import { cpSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';

import { silentLog } from '../../src/core/errors/log.js';
import { openHost } from '../../src/core/host/open.js';
import { GateTransport } from '../../src/core/host/transport.js';
import { listPins } from '../../src/core/identity/trusted-keys.js';
import { ownRequest } from '../../src/core/mcp/acle-meta.js';
import { Exchange } from '../../src/core/mcp/conversation.js';
import { Home } from '../../src/core/storage/home.js';
import { BIN, User } from '../support/cli.js';
import { Deployment, type GateProcess, policy, until } from '../support/deployment.js';
import { startFleet } from '../support/fleet.js';
import { outcomeOf } from '../support/gate-process.js';
import { browse, startProvider } from '../support/oidc.js';
import { plainClient, tokenFor } from '../support/team.js';

let at: Deployment;
beforeAll(async () => void (at = await Deployment.open()));
afterAll(() => at.close());

const release = (version: string, change: Parameters<Deployment['sign']>[0] = () => undefined) =>
  at.sign((manifest) => ((manifest.version = version), change(manifest)));

describe('a caller of a gate with two servers', () => {
  const [follower, careful] = [new User(), new User()];
  let gate: GateProcess;
  let env: Record<string, string>;
  const run = (user: User) =>
    user.json(['invoke', 'run', '--args', '{"job":"x"}', '--gate', gate.urls[2]], { env });

  beforeAll(async () => {
    gate = await at.serve({ combined: true, servers: { one: at.server, two: at.server } });
    env = { ACLE_TOKEN: await tokenFor(at, gate.url, 'ben') };
  });
  afterAll(() => gate.stop());

  it('is told through its client what to run', async () => {
    const args = [BIN, 'connect', '--gate', gate.urls[1]];
    const transport = new StdioClientTransport({
      command: process.execPath,
      args,
      env: { ...careful.env, ...env },
      stderr: 'ignore',
    });
    await expect(new Client({ name: 'editor', version: '1' }).connect(transport)).rejects.toThrow(
      `acle join ${gate.urls[1]}`,
    );
  });

  it("trusts nothing without a yes, nor with another audience's token", async () => {
    expect((await careful.json(['join', gate.url], { env })).code).toBe('manifest_unaccepted');
    const other = await tokenFor(at, 'https://other.example/mcp', 'ben');
    expect((await careful.json(['join', gate.url, '--yes', '--token', other])).code).toBe(
      'token_invalid',
    );
    expect(await listPins(await Home.open(careful.home))).toEqual([]);
    expect((await run(careful)).code).toBe('signer_untrusted');
  });

  it('joins with one command and one pin', async () => {
    const { mcpServers } = await careful.must(['join', gate.url, '--yes'], { env });
    expect(mcpServers.two).toEqual({ command: 'acle', args: ['connect', '--gate', gate.urls[2]] });
    expect((await run(careful)).ok).toBe(true);
    expect(await listPins(await Home.open(careful.home))).toHaveLength(1);
  });

  it('follows an upgrade only if it asked to, and never a widening', async () => {
    await follower.must(['join', gate.url, '--yes', '--follow'], { env });
    await release('1.1.0');
    await gate.reload();
    expect((await run(follower)).ok).toBe(true);
    expect(await run(careful)).toMatchObject({
      code: 'manifest_unaccepted',
      message: expect.stringContaining('acle join'),
    });
    await release(
      '1.2.0',
      (manifest) => (manifest.tools.download.endpoints = ['api.example.com:443']),
    );
    await gate.reload();
    expect(await run(follower)).toMatchObject({
      code: 'manifest_unaccepted',
      message: expect.stringContaining('may do more'),
    });
    await follower.must(['join', gate.urls[2], '--yes'], { env });
    expect((await run(follower)).ok).toBe(true);
  });

  it('follows two rotations of the key, but not one after a theft', async () => {
    for (let n = 0; n < 2; n += 1) await at.must(['key', 'rotate', 'gate']);
    await gate.reload();
    expect((await run(follower)).ok).toBe(true);
    await at.must(['key', 'rotate', 'gate', '--compromised']);
    await gate.reload();
    expect((await run(follower)).code).toBe('signer_untrusted');
    expect((await follower.json(['join', gate.url, '--yes'], { env })).code).toBe(
      'signer_untrusted',
    );
  });
});

it('logs in once at a real provider for all servers', async () => {
  const [provider, user] = [await startProvider(), new User()];
  const oauth = { issuer: provider.issuer, scopes: ['tools'] };
  const gate = await at.serve({
    combined: true,
    oauth,
    servers: { one: at.server, two: at.server },
  });
  const joining = user.run(['join', gate.url, '--yes'], { env: { BROWSER: '' } });
  for await (const line of joining.iterable({ from: 'stderr' }))
    if (line.startsWith('  http')) await browse(line.trim());
  expect((await joining).stdout).toContain('"mcpServers"');
  for (const url of gate.urls.slice(1))
    await user.must(['invoke', 'run', '--args', '{"job":"x"}', '--gate', url]);
  expect(readdirSync(join(user.home, 'logins'))).toHaveLength(1);
  await gate.stop();
});

it('fails no call of ten callers while two replicas are upgraded and their key is rotated', async () => {
  const fleet = await startFleet(at, 2, [{ plainClients: true, shareInstances: true }]);
  const closers: (() => unknown)[] = [];
  try {
    const callers: ((tool: string) => Promise<{ code?: string; message?: string }>)[] = [];
    const told: { changes: number }[] = [];
    for (let n = 0; n < 10; n += 1) {
      const token = await tokenFor(at, fleet.url, `caller${n}`);
      if (n < 5) {
        const plain = await plainClient(fleet.url, token);
        closers.push(() => plain.client.close());
        told.push(plain.told);
        callers.push((tool) => plain.call(tool, { job: 'x' }));
        continue;
      }
      const home = at.path('homes', `caller${n}`);
      await at.must(['join', fleet.url, '--yes', '--follow', '--token', token], home);
      if (n < 8) {
        const client = new Client({ name: 'joined', version: '1' });
        await client.connect(new GateTransport(fleet.url, { home, token }));
        closers.push(() => client.close());
        callers.push((tool) => outcomeOf(client, tool, { job: 'x' }));
        continue;
      }
      // With no session, each request may come to another replica.
      const host = await openHost({
        url: new URL(fleet.url),
        home: await Home.open(home),
        token,
        log: silentLog,
      });
      closers.push(() => host.close());
      const link = host.link('2025-11-25');
      callers.push((name) =>
        host
          .call(ownRequest('tools/call', { name, arguments: { job: 'x' } }), {
            link,
            exchange: new Exchange(() => undefined),
          })
          .then(
            () => ({}),
            (error) => error,
          ),
      );
    }
    const failures: unknown[] = [];
    let isOver = false;
    const rounds = callers.map(() => 0);
    const calling = callers.map(async (call, n) => {
      for (; !isOver && rounds[n] < 5000; rounds[n] += 1) {
        const outcome = await call(['run', 'note', 'peek'][rounds[n] % 3]).catch((error) => ({
          code: 'thrown',
          message: String(error),
        }));
        if (outcome.code) failures.push([n, outcome.message]);
        await new Promise((resolve) => setTimeout(resolve, 20));
      }
    });
    const rollOut = async () => {
      for (const gate of fleet.gates) {
        expect(await gate.reload()).toContain('runs on its new terms');
        const before = [...rounds];
        await until(() => rounds.every((count, n) => count > before[n] + 6));
      }
    };
    try {
      await release('2.0.0');
      await rollOut();
      await at.must(['key', 'rotate', 'gate']);
      for (const { home } of fleet.gates)
        cpSync(join(at.home, 'keys'), join(home, 'keys'), { recursive: true });
      await rollOut();
    } finally {
      isOver = true;
      await Promise.all(calling);
    }
    expect(failures).toEqual([]);
    expect(told.map(({ changes }) => changes)).toEqual([1, 1, 1, 1, 1]);
  } finally {
    for (const close of closers) await close();
    await fleet.close();
  }
}, 180_000);

it('keeps a fleet together while it takes a new key, and when one replica then restarts', async () => {
  const rules = at.write('asking.yaml', policy(1, { tools: { deploy: { approval: true } } }));
  const fleet = await startFleet(at, 2, [{ plainClients: true, policy: rules }]);
  const token = await tokenFor(at, fleet.url, 'ana');
  const worksAcross = async (step: string) => {
    // The load balancer takes turns, so each replica forwards and each is asked.
    for (const other of fleet.gates) {
      const { client, call } = await plainClient(fleet.url, token);
      for (const job of ['a', 'b']) expect((await call('note', { job })).text).toBe(`did ${job}`);
      const calling = call('deploy', { job: step });
      const listed = (home: string) =>
        until(async () => (await at.must(['approve', '--list'], home)).pending[0]);
      const [{ id }] = await Promise.all(fleet.gates.map(({ home }) => listed(home)));
      await at.must(['approve', id], other.home);
      expect((await calling).text).toBe(`did ${step}`);
      await client.close();
    }
  };
  try {
    await at.must(['key', 'rotate', 'gate']);
    for (const { home } of fleet.gates)
      cpSync(join(at.home, 'keys'), join(home, 'keys'), { recursive: true });
    await fleet.gates[0].reload();
    await worksAcross('one reloaded');
    await fleet.gates[1].reload();
    await fleet.gates[0].stop();
    await fleet.restart(0);
    await worksAcross('one restarted');
    expect(fleet.gates.map((gate) => gate.log()).join('')).not.toContain("Can't reach");
  } finally {
    await fleet.close();
  }
}, 180_000);
