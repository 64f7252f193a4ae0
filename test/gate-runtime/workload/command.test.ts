import { delimiter } from 'node:path';

import { describe, expect, it } from 'vitest';

import { digestBytes } from '../../../src/core/json/digest.js';
import { failure, runUnconfined, Site } from '../../support/workloads.js';

describe('a command', () => {
  it('may be a native binary', async () => {
    const site = new Site();
    const { declared, workload } = await site.draft(['printf', '%s', 'a b']);
    expect(declared.files).toEqual(['printf']);
    expect(workload.unconfined.argv[0]).toContain(site.homeFolder);
    expect(await runUnconfined(workload)).toBe('a b');
  });

  it("is followed through a version manager's shim", async () => {
    const site = new Site({ 's.js': '' });
    site.write({
      'standin/nodenv': `#!/bin/sh\n[ "$1 $2" = "which node" ] && echo "${process.execPath}"`,
      'shims/node': `#!/bin/sh\nexec "${site.path('standin/nodenv')}" exec "$program" "$@"`,
    });
    site.env.PATH = site.path('shims') + delimiter + site.env.PATH;
    expect((await site.draft(['node', 's.js'])).workload.confined.argv[0]).toBe(process.execPath);
  });

  it("is the project's own install when npx would use that", async () => {
    const site = new Site({
      'node_modules/fx/package.json': { name: 'fx', bin: 'cli.js' },
      'node_modules/fx/cli.js': '#!/usr/bin/env -S node --title=fx\nconsole.log(process.title);',
    });
    const { declared, workload } = await site.draft(['npx', '-y', 'fx']);
    expect(declared.package).toBeUndefined();
    expect(await runUnconfined(workload)).toBe('fx');
  });

  it.each([
    ['no-such-server', 'server_failed', /not found\. Install it/],
    ['s.js', 'server_failed', /-- node server\.js/],
    ['node absent.js', 'server_failed', /"absent.js" is not a file/],
    ['', 'usage', /after "--"/],
    ['node -e 1', 'usage', /node FILE/],
    ['python3 -uc 1', 'usage', /python FILE/],
    ['sh -c true', 'usage', /own command/],
    ['./loop', 'usage', /real interpreter/],
    ['docker run image', 'usage', /--url/],
    ['uv run s.py', 'usage', /\.venv\/bin\/python/],
    ['tsx s.js', 'usage', /--import tsx/],
    ['env A=1 node s.js', 'usage', /--env/],
    ['npx -c true', 'usage', /npx with "-c"/],
    ['npx user/repo', 'usage', /not a package in a registry/],
    ['npx fx@file:.', 'usage', /not a package in a registry/],
    ['uvx --from ./folder fx', 'usage', /not a package in an index/],
    ['uvx fx --with', 'workload_mismatch', /asks pypi for "fx"/],
    ['npx other', 'workload_mismatch', /manifest signs "fx 1.0.0"/],
    ['npx fx@2.0.0', 'workload_mismatch', /"fx 2.0.0"/],
  ])('"%s" is refused with a next step', async (line, code, message) => {
    const site = new Site({ 's.js': '', loop: '#!./loop\n' });
    const release = { registry: 'npm' as const, name: 'fx', version: '1.0.0' };
    const workload = { files: ['s.js'], digest: digestBytes(''), package: release };
    await expect(site.prepare(line.split(' '), workload)).rejects.toMatchObject(
      failure(code, message),
    );
  });

  it.each(['latest', 'file:..', '--global'])('installs no version such as %j', async (version) => {
    const release = { registry: 'npm' as const, name: 'fx', version };
    const workload = { files: ['s.js'], digest: digestBytes(''), package: release };
    await expect(new Site().prepare(['npx', 'fx'], workload)).rejects.toMatchObject(
      failure('manifest_invalid', /not an exact version/),
    );
  });
});
