import {
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';

import { ROOT, scratch } from './support/cli.js';

/** A checkout with two source files, on a PATH that holds only a stand-in for apt-get. */
function checkout() {
  const root = scratch();
  const at = (path: string) => join(root, path);
  const write = (path: string, text: string) => {
    mkdirSync(dirname(at(path)), { recursive: true });
    writeFileSync(at(path), text, { mode: 0o755 });
  };
  for (const path of ['bin/setup.js', 'bin/manifest.js', 'bin/bundle.js', 'tsconfig.json']) {
    cpSync(join(ROOT, path), at(path));
  }
  symlinkSync(join(ROOT, 'node_modules'), at('node_modules'));
  write('package.json', '{"name":"sample","version":"1.0.0","type":"module"}');
  for (const name of ['a', 'b', 'cli']) write(`src/${name}.ts`, 'export const n: number = 1;');
  write('path/apt-get', '#!/bin/sh\necho "$@" >> apt.log\n');
  const setup = (...args: string[]) =>
    execa(process.execPath, [at('bin/setup.js'), ...args], {
      env: { PATH: at('path') },
      reject: false,
    });
  return { at, write, setup };
}

describe('bin/setup.js', () => {
  const { at, write, setup } = checkout();

  it('builds once, and keeps the build equal to the source', async () => {
    expect(await setup('build')).toMatchObject({
      exitCode: 0,
      stdout: '',
      stderr: 'setup: building',
    });
    expect(await setup('build')).toMatchObject({ exitCode: 0, stderr: '' });
    rmSync(at('src/b.ts'));
    rmSync(at('dist/src/a.js'));
    await setup('build');
    expect([existsSync(at('dist/src/a.js')), existsSync(at('dist/src/b.js'))]).toEqual([
      true,
      false,
    ]);
  });

  it('leaves system packages alone when npm runs it', async () => {
    expect((await setup('prepare')).exitCode).toBe(0);
    expect(existsSync(at('apt.log'))).toBe(false);
  });

  it.runIf(process.platform === 'linux')('asks for what is missing, and goes on', async () => {
    const { stderr, exitCode } = await setup('run');
    // Root runs the command; anyone else is shown it.
    const command = process.getuid?.() === 0 ? readFileSync(at('apt.log'), 'utf8') : stderr;
    expect(command).toMatch(/install -y .* bubblewrap/);
    expect(command).not.toContain('swtpm');
    expect(stderr).toMatch('going on without: bubblewrap');
    expect(exitCode).toBe(0);
    expect((await setup()).stderr).toContain('swtpm');
  });

  it('fails on a broken source and on an unknown mode', async () => {
    write('src/a.ts', 'export const = ;');
    expect(await setup('build')).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining('a.ts'),
    });
    expect((await setup('--help')).exitCode).toBe(2);
  });
});
