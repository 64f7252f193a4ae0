import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it, onTestFinished, vi } from 'vitest';

import * as landlock from '../../../gate-runtime/sandbox/landlock.js';
import { Programs } from '../../../gate-runtime/sandbox/programs.js';
import { scratch } from '../../support/cli.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { launched, listener } from '../../support/sandbox.js';

vi.mock('../../../gate-runtime/sandbox/landlock.js', { spy: true });
const hasLandlock = landlock.separatesSockets(new Programs([]));

async function beside(launch: object = {}) {
  const folder = scratch();
  const path = join(folder, 'host.sock');
  const host = await listener(undefined, { path });
  const { act } = await launched({ writes: [folder], ...launch });
  const own = await act('ownSocket', { path: '/tmp/own.sock' });
  return { own, other: await act('otherSocket', { path }), host, act, folder };
}

describe.skipIf(lacks(...SANDBOX))('a server that is given a folder', () => {
  it("has sockets of its own if the kernel can tell them from the host's, which it never reaches", async () => {
    const { own, other, host } = await beside();
    expect(own).toMatch(hasLandlock ? 'myself' : 'EAFNOSUPPORT');
    expect(other).toMatch(hasLandlock ? 'EACCES' : 'EAFNOSUPPORT');
    expect(host.connections).toBe(0);
  });

  it('still moves files between folders, and gets its variables as they were given', async () => {
    const env = { _: 'a', _B: 'b=c\n', PERL5OPT: '-Mno::such::module' };
    const { act, folder } = await beside({ env });
    mkdirSync(join(folder, 'a'));
    writeFileSync(join(folder, 'a/file'), 'moved');
    await act('shell', { script: `cd ${folder} && ln a/file file` });
    expect(await act('read', { path: join(folder, 'file') })).toBe('moved');
    expect(JSON.parse(await act('environment'))).toMatchObject({
      _B: env._B,
      PERL5OPT: env.PERL5OPT,
    });
  });

  it('has none on a stand-in for an older kernel, unless its manifest takes the risk', async () => {
    const older = vi.mocked(landlock.separatesSockets).mockReturnValue(false);
    onTestFinished(() => void older.mockReset());
    const refused = await beside();
    expect([refused.own, refused.other]).toEqual(
      Array(2).fill(expect.stringMatching('EAFNOSUPPORT')),
    );
    expect(await beside({ unixSockets: true })).toMatchObject({ own: 'myself', other: 'heard' });
  });
});
