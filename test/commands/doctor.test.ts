import { mkdirSync, writeFileSync } from 'node:fs';
import { delimiter } from 'node:path';

import { describe, expect, it } from 'vitest';

import type { Layer } from '../../src/authoring/doctor/diagnosis.js';
import { User } from '../support/cli.js';
import { lacks, SANDBOX } from '../support/programs.js';

/** An environment in which a script stands in for a program. */
function withStandIn(user: User, program: string, script: string) {
  mkdirSync(user.path('bin'));
  writeFileSync(user.path('bin', program), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return { env: { PATH: [user.path('bin'), user.env.PATH].join(delimiter) } };
}

const failed = (layers: Layer[]) => layers.filter(({ works }) => !works);

describe.skipIf(lacks(...SANDBOX, 'strace'))('acle doctor', () => {
  it('finds every layer working', async () => {
    const { confinement, layers, machine } = await new User().must(['doctor']);
    expect(failed([...layers, machine[0]])).toEqual([]);
    expect(layers).toHaveLength(8);
    expect(confinement).toBe('full');
  });

  it("explains Ubuntu's AppArmor rule when bubblewrap fails as it does there", async () => {
    const user = new User();
    const script =
      'echo "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted" >&2; exit 1';
    const { stdout, stderr, exitCode } = await user.run(
      ['doctor'],
      withStandIn(user, 'bwrap', script),
    );
    expect(stdout).toMatch(/FAILED +namespaces .*RTM_NEWADDR[^]*userns,[^]*apparmor_parser -r/);
    expect(stderr).toContain('--unconfined');
    expect(exitCode).toBe(4);
  });

  it('gives the level as partial when the kernel takes no nftables rules', async () => {
    const user = new User();
    const { confinement, layers } = await user.must(['doctor'], withStandIn(user, 'nft', 'exit 1'));
    expect(failed(layers)).toMatchObject([
      { name: 'capture', fix: expect.stringMatching(/modprobe/) },
    ]);
    expect(confinement).toBe('partial');
  });

  it('keeps the level when only tracing fails', async () => {
    const user = new User();
    const { confinement, layers } = await user.must(
      ['doctor'],
      withStandIn(user, 'strace', 'exit 1'),
    );
    expect(failed(layers)).toMatchObject([{ name: 'tracing' }]);
    expect(confinement).toBe('full');
  });

  it('says what works on another system, for which a changed process.platform stands in', async () => {
    const pretend = "Object.defineProperty(process,'platform',{value:'darwin'})";
    const env = { NODE_OPTIONS: `--import=data:text/javascript,${pretend}` };
    const fix = 'On macOS and Windows, everything but confinement works with --unconfined.';
    expect(await new User().json(['doctor'], { env })).toMatchObject({
      ...{ ok: false, code: 'sandbox_unavailable', exitCode: 4 },
      ...{ confinement: 'none', layers: [{ works: false, fix }] },
    });
  });
});
