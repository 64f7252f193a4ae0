import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { delimiter, join } from 'node:path';
import { text } from 'node:stream/consumers';

import { execa } from 'execa';
import { afterEach, describe, expect, it, vi } from 'vitest';

import { Programs } from '../../../gate-runtime/sandbox/programs.js';
import { ROOT, scratch } from '../../support/cli.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { FIXTURE, launched, listener, obedient, processesWith } from '../../support/sandbox.js';
import { failure, Site } from '../../support/workloads.js';

const PATIENTLY = { timeout: 30_000 };

afterEach(() => void vi.unstubAllEnvs());

function standIn(program: string, script: string) {
  const site = new Site({ [program]: `#!/bin/sh\n${script}` });
  vi.stubEnv('PATH', [site.cwd, process.env.PATH].join(delimiter));
}

/** A time to sleep for, by which a test knows its own processes. */
const uniqueSeconds = () => `60.${randomInt(1e9, 1e10)}`;

describe.skipIf(lacks(...SANDBOX, 'strace', 'perl'))('a launch', () => {
  it("fails closed, with Ubuntu's AppArmor fix, when bubblewrap fails as it does there", async () => {
    standIn(
      'bwrap',
      'echo "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted" >&2; exit 1',
    );
    const refusal = failure(
      'sandbox_unavailable',
      /RTM_NEWADDR[^]*apparmor_parser[^]*--unconfined/,
    );
    await expect(launched()).rejects.toMatchObject(refusal);
  });

  it('is partial without nftables, and still lets only declared endpoints through', async () => {
    standIn('nft', 'exit 1');
    const [declared, undeclared] = [await listener(), await listener()];
    const { server, act } = await launched({}, { always: [`localhost:${declared.port}`] });
    const send = ({ port }: { port: number }) =>
      act('exchange', { host: '127.0.0.1', port, bytes: '\0' });
    expect(server.confinement).toBe('partial');
    expect([await send(declared), await send(undeclared)]).toEqual([
      'heard',
      'failed: ECONNREFUSED',
    ]);
    expect(undeclared.connections).toBe(0);
  });

  it.each(['perl', 'node'])('is connected and traced on a machine with no %s', async (missing) => {
    const [workload, { execPath }] = [obedient(), process];
    const { system } = Programs.prototype;
    const spy = vi
      .spyOn(Programs.prototype, 'system')
      .mockImplementation((name) => (name === missing ? undefined : system(name)));
    if (missing === 'node') process.execPath = '/bin/false';
    const [{ port }, onFile, path] = [await listener(), vi.fn(), join(ROOT, 'README.md')];
    const { act } = await launched({ workload, onFile }, { always: [`localhost:${port}`] }).finally(
      () => {
        process.execPath = execPath;
        spy.mockRestore();
      },
    );
    expect(await act('exchange', { host: '127.0.0.1', port, bytes: '\0' })).toBe('heard');
    await act('read', { path });
    const denial = { path, mode: 'read', allowed: false };
    await vi.waitFor(() => expect(onFile).toHaveBeenCalledWith(denial), PATIENTLY);
  });

  it('refuses a variable that would add options to bubblewrap', async () => {
    await expect(launched({ env: { A: 'x\0--share-net' } })).rejects.toThrow(/Remove any NUL/);
  });

  it("keeps an HTTP server's port off the host's network", async () => {
    const host = await listener((socket) => socket.end('the host'));
    const { port } = host;
    const { server } = await launched({ workload: obedient([`${port}`]), port });
    const socket = await vi.waitFor(() => server.connect(), PATIENTLY);
    socket.write('GET / HTTP/1.0\r\n\r\n');
    expect(await text(socket)).toMatch(/^HTTP\/1\.1 405/);
    expect(host.connections).toBe(0);
    expect(await text(connect(port, '127.0.0.1'))).toBe('the host');
    await server.stop();
    await expect(server.connect()).rejects.toMatchObject({ code: 'ECONNREFUSED' });
  });

  it('leaves a server no capability, no new namespace and no risky system call', async () => {
    const { act } = await launched();
    expect(await act('read', { path: '/proc/self/status' })).toMatch(
      /CapEff:\s0+\n[^]*NoNewPrivs:\s1/,
    );
    expect(await act('shell', { script: 'unshare --user true || echo no' })).toBe('no\n');
    const errorOf = (call: string) => act('shell', { script: `perl -e '${call}; print $!+0'` });
    expect(await errorOf('syscall(425, 0, 0)')).toBe('38'); // io_uring_setup: ENOSYS
    expect(await errorOf('syscall(438, -1, 0, 0)')).toBe('1'); // pidfd_getfd: EPERM
    expect(await errorOf('socket(S, 17, 2, 0)')).toBe('97'); // AF_PACKET: EAFNOSUPPORT
  });

  describe('caps', () => {
    it('memory', async () => {
      const { act, server } = await launched({ limits: { memoryMb: 100 } });
      expect(await act('hold', { megabytes: 10 })).toBe('done');
      expect(await act('hold', { megabytes: 1000 })).toMatch(/^failed/);
      act('hold', { megabytes: 120 }).catch(() => undefined);
      expect(await server.ended).toBe(
        'was ended for passing its limit of 100 MB (limits.memoryMb)',
      );
    });

    it('processes and /tmp', async () => {
      const { act, server } = await launched({ limits: { processes: 30, tmpMb: 2 } });
      expect(await act('fill', { path: '/tmp/small', megabytes: 1 })).toBe('done');
      expect(await act('fill', { path: '/tmp/large', megabytes: 2 })).toBe('failed: ENOSPC');
      const seconds = uniqueSeconds();
      await act('sleepers', { count: 40, seconds }).catch(() => undefined);
      if (process.getuid?.() === 0) expect(await server.ended).toMatch(/limit of 30 processes/);
      expect(processesWith(seconds).length).toBeLessThan(30);
    });
  });

  it.each(['confined', 'unconfined'] as const)(
    'that is %s stops a server that ignores EOF and TERM, with its children',
    async (sandbox) => {
      const [{ act, server }, seconds] = [await launched({ sandbox }), uniqueSeconds()];
      await act('sleepers', { count: 1, seconds });
      await act('linger');
      expect([server.isUnchanged(), processesWith(seconds).length]).toEqual([true, 1]);
      await server.stop();
      expect([server.isUnchanged(), await server.ended]).toEqual([false, 'was ended by SIGKILL']);
      await vi.waitFor(() => expect(processesWith(seconds)).toEqual([]), PATIENTLY);
    },
  );

  it.each([
    { sandbox: 'confined', detached: true, traced: false },
    { sandbox: 'confined', detached: true, traced: true },
    { sandbox: 'unconfined', detached: false, traced: false },
  ])('leaves no process after kill -9 of the gate: %j', async ({ detached, ...how }) => {
    const seconds = uniqueSeconds();
    const workload = obedient(['0', seconds]);
    const launch = JSON.stringify({ dist: join(ROOT, 'dist'), home: scratch(), workload, ...how });
    const gate = execa(process.execPath, [join(FIXTURE, 'gate.mjs'), launch], { reject: false });
    for (const step of [
      { action: 'linger' },
      { action: 'sleepers', count: 2, seconds, detached },
    ]) {
      gate.stdin.write(`${JSON.stringify(step)}\n`);
      await once(gate.stdout, 'data');
    }
    expect(processesWith(`sleep\0${seconds}`)).toHaveLength(2);
    gate.kill('SIGKILL');
    await vi.waitFor(() => expect(processesWith(seconds)).toEqual([]), PATIENTLY);
  });
});
