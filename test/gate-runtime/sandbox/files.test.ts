import * as fs from 'node:fs';
import { basename, delimiter, join } from 'node:path';

import { afterEach, describe, expect, it, vi } from 'vitest';

import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';
import { bindPaths } from '../../../src/core/manifest/paths.js';
import { Home } from '../../../src/core/storage/home.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { launched } from '../../support/sandbox.js';
import { failure, Site } from '../../support/workloads.js';

afterEach(() => void vi.unstubAllEnvs());

function putOnPath(folder: string) {
  vi.stubEnv('PATH', [folder, process.env.PATH].join(delimiter));
}

describe('a declared path is named before launch', () => {
  const site = new Site({ 'data/file': '', 'data/out': '-> ../private', 'private/key': '' });
  const [data, out] = [site.path('data'), site.path('data/out')];

  it('if it is missing', async () => {
    const refusal = failure('input_unreadable', /gone. does not exist\. Create it/);
    await expect(launched({ reads: [site.path('gone')] })).rejects.toMatchObject(refusal);
  });

  it('if its variable is unbound', () => {
    expect(() => bindPaths(['${cache}/x'], new Map())).toThrow(/\$\{cache\}.*--var cache=PATH/);
  });

  it("if it is in acle's home, or is the kernel's", async () => {
    const home = await Home.open(site.path('private'));
    await expect(launched({ reads: [out], home })).rejects.toThrow(/acle's own home/);
    await expect(launched({ reads: ['/proc'] })).rejects.toThrow(/has its own \/proc/);
  });

  it('if it leads out through a link that any instance could have planted', async () => {
    const planted = /a link that the server can change/;
    await expect(launched({ reads: [out], writes: [data] })).rejects.toThrow(planted);
    await expect(launched({ reads: [out], othersWrite: [data] })).rejects.toThrow(planted);
  });
});

describe.skipIf(lacks(...SANDBOX, 'strace'))('a confined server', () => {
  it('has its declared files and variables, and a /tmp of its own', async () => {
    const site = new Site({ 'in/file': 'text', alias: '-> in', 'out dir/file': '' });
    vi.stubEnv('UNDECLARED', 'secret');
    const paths = { reads: [site.path('alias')], writes: [site.path('out dir')] };
    const { act } = await launched({ ...paths, env: { DECLARED: 'a "b"\n$c' } });
    expect(await act('read', { path: site.path('alias/file') })).toBe('text');
    await act('write', { path: site.path('out dir/new') });
    expect(fs.readFileSync(site.path('out dir/new'), 'utf8')).toBe('written');
    const note = join('/tmp', `${basename(site.cwd)}.note`);
    expect([await act('write', { path: note }), fs.existsSync(note)]).toEqual(['done', false]);
    const env = JSON.parse(await act('environment'));
    expect([env.DECLARED, env.UNDECLARED]).toEqual(['a "b"\n$c', undefined]);
  });

  it('may replace a declared file whose folder is declared too', async () => {
    const site = new Site({ file: '' });
    const { act } = await launched({ writes: [site.path('file'), site.cwd] });
    expect(await act('shell', { script: `rm ${site.path('file')}` })).toBe('');
  });

  it('draws a warning if it may write the home folder, whose clients stay out of reach', async () => {
    const site = new Site({ '.claude.json': '{}' });
    vi.stubEnv('HOME', site.cwd);
    for (const name of ['XDG_CONFIG_HOME', 'CLAUDE_CONFIG_DIR', 'CODEX_HOME']) vi.stubEnv(name, '');
    const { act, warnings } = await launched({ writes: [site.cwd] });
    expect(warnings).toEqual([expect.stringMatching(/covers your home folder/)]);
    for (const name of ['.claude.json', '.codex/config.toml', '.config/Code/User/mcp.json']) {
      expect(await act('write', { path: site.path(name) })).toBe('failed: EROFS');
    }
    expect(await act('write', { path: site.path('notes') })).toBe('done');
  });

  it("is not launched if it could redirect the link to acle's home", async () => {
    const site = new Site({ 'data/home': '-> ../real', 'real/file': '' });
    vi.stubEnv('ACLE_HOME', site.path('data/home'));
    await expect(launched({ writes: [site.path('data')] })).rejects.toThrow(/replace the link/);
  });

  it('is never confined by a program that it could have written', async () => {
    const site = new Site({ 'bin/bwrap': '#!/bin/sh\necho planted >&2; exit 1' });
    putOnPath(site.path('bin'));
    await expect(launched()).rejects.toThrow(/planted/);
    expect((await launched({ writes: [site.cwd] })).server.confinement).toBe('full');
  });

  it('is not started if a declared folder became a link after it was checked', async () => {
    const site = new Site({ 'data/file': '', 'private/key': '' });
    const swap = `cd '${site.cwd}' && mv data data.old && ln -s private data`;
    site.write({ 'bin/bwrap': `#!/bin/sh\n${swap} && exec bwrap "$@"` });
    putOnPath(site.path('bin'));
    await expect(launched({ reads: [site.path('data')] })).rejects.toThrow(/changed while/);
  });

  it('has its file accesses traced, denials included', async () => {
    const site = new Site({ 'in/file': '', 'hidden "é"': '', 'out/file': '' });
    const seen: FileAccess[] = [];
    const { act, server } = await launched({
      reads: [site.path('in')],
      onFile: (it) => seen.push(it),
    });
    await act('read', { path: site.path('in/file') });
    await act('write', { path: site.path('in/file') });
    await act('read', { path: site.path('hidden "é"') });
    await act('read', { path: `/usr/..${site.path('out/file')}` });
    await act('read', { path: site.path('nowhere') });
    await act('write', { path: join('/tmp', 'scratch') });
    await act('shell', { script: `cd '${site.path('in')}' && echo > ../out/new` });
    await act('list', { path: site.path('in') });
    await server.stop();
    expect(seen).toContainEqual({ path: site.path('in/file'), mode: 'read', allowed: true });
    expect(seen.filter(({ allowed }) => !allowed)).toEqual([
      { path: site.path('in/file'), mode: 'write', allowed: false },
      { path: site.path('hidden "é"'), mode: 'read', allowed: false },
      { path: site.path('out/file'), mode: 'read', allowed: false },
      { path: site.path('out/new'), mode: 'write', allowed: false },
    ]);
  });
});
