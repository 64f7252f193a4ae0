import { readdirSync } from 'node:fs';
import { delimiter } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';

import { digestBytes } from '../../../src/core/json/digest.js';
import { lacks } from '../../support/programs.js';
import { failure, runConfined, runUnconfined, Site } from '../../support/workloads.js';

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

  it('pins the script that a wrapper hands to its interpreter, and names one that it does not', async () => {
    const site = new Site({
      'bin/with-node': '#!/bin/sh\nexec node "$@"',
      'app/s.js': 'console.log(__filename);',
      'rules.js': '',
    });
    const command = ['bin/with-node', 'app/s.js', 'rules.js'];
    const { declared, workload } = await site.draft(command);
    expect(await runUnconfined(workload)).toContain(site.homeFolder);
    expect(site.warnings.join()).toMatch(/Not pinned: .*rules\.js/);
    site.write({ 'app/s.js': '' });
    await expect(site.prepare(command, declared)).rejects.toThrow(/"app\/s.js" changed/);
  });

  it.skipIf(lacks('java', 'bwrap'))('may be "java -jar", or Java with a class path', async () => {
    const site = new Site({
      'A.java':
        'public class A { public static void main(String[] a) { System.out.println(B.f() + a[0]); } }',
      'B.java': 'public class B { static String f() { return "b"; } }',
      manifest: 'Main-Class: A\nClass-Path: lib/b.jar\n',
    });
    const pack = 'mkdir -p t/lib; jar cf t/lib/b.jar B.class; jar cfm t/a.jar manifest A.class';
    await execa('sh', ['-ec', `javac A.java B.java; ${pack}`], { cwd: site.cwd });
    for (const line of ['-Xmx64m -jar t/a.jar', '-cp t/a.jar:t/lib/* A']) {
      const { declared, workload } = await site.draft(['java', ...line.split(' '), '!']);
      expect(declared.files).toEqual(['a.jar', 'lib/b.jar']);
      const settings = readdirSync('/etc').filter((name) => name.startsWith('java'));
      expect(
        await runConfined(
          workload,
          settings.map((name) => `/etc/${name}`),
        ),
      ).toBe('b!');
    }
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
    ['poetry run s.py', 'usage', /\.venv\/bin\/python/],
    ['uv pip list', 'usage', /Use "uv run"/],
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
