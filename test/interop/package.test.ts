import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { execa } from 'execa';
import { beforeAll, describe, expect, it } from 'vitest';

import { ROOT, scratch, User } from '../support/cli.js';
import { lacks, SANDBOX } from '../support/programs.js';

const INSTALL_MS = 900_000;

/** Without the settings that `npm run` exports, which are about this checkout. */
const env = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^npm_(?!config_)|^npm_config_.*prefix$/.test(name),
  ),
);
const npm = (cwd: string, ...args: string[]) =>
  execa('npm', [...args, '--prefer-offline', '--loglevel=error'], { cwd, env, extendEnv: false });

/** A repository of the working tree as it is now, with nothing built or installed. */
async function repository() {
  const cwd = scratch();
  const { stdout } = await execa('git', ['ls-files', '-coz', '--exclude-standard'], { cwd: ROOT });
  for (const file of stdout.split('\0')) {
    if (file !== '' && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(cwd, file));
  }
  const git = execa({ cwd });
  await git`git init -q`;
  await git`git add -A`;
  await git`git -c user.name=test -c user.email=test@acle.test commit -qm test --no-gpg-sign`;
  return `git+${pathToFileURL(cwd).href}`;
}

async function install(spec: string, place: string) {
  const folder = scratch();
  if (place === 'globally') {
    await npm(folder, 'install', '--global', '--prefix', folder, spec);
    return join(folder, 'bin', 'acle');
  }
  writeFileSync(join(folder, 'package.json'), '{}');
  await npm(folder, 'install', spec);
  return join(folder, 'node_modules', '.bin', 'acle');
}

describe.skipIf(lacks('git', ...SANDBOX))('the installed package', () => {
  const specs: Record<string, string> = {};

  beforeAll(async () => {
    const folder = scratch();
    const { stdout } = await npm(ROOT, 'pack', '--pack-destination', folder);
    specs['a tarball'] = join(folder, stdout.trim().split('\n').at(-1)!);
    specs['a git URL'] = await repository();
  });

  it.each([
    ['a tarball', 'locally'],
    ['a git URL', 'globally'],
  ])(
    'from %s, %s, drafts, signs and invokes',
    async (source, place) => {
      const user = new User();
      const bin = await install(specs[source], place);
      const acle = (...args: string[]) => execa(bin, args, { cwd: user.cwd, env: user.env });
      const notes = user.path('notes');
      const server = ['--', 'mcp-server-filesystem', notes];
      const args = JSON.stringify({ path: join(notes, 'a.txt'), content: 'hi' });
      mkdirSync(notes);

      const draft = ['--name', 'com.example/files', '--out', 'files.json', '--write', notes];
      await acle('manifest', 'init', ...draft, ...server);
      await acle('manifest', 'sign', 'files.json');
      const call = ['write_file', '--args', args, '--manifest', 'files.json', '--json'];
      const { stdout } = await acle('invoke', ...call, ...server);

      expect(JSON.parse(stdout)).toMatchObject({ ok: true, receipt: expect.any(String) });
      expect(readFileSync(join(notes, 'a.txt'), 'utf8')).toBe('hi');
    },
    INSTALL_MS,
  );
});

it.skipIf(lacks(...SANDBOX))("a server's checkout and its tarball give one digest", async () => {
  const user = new User();
  const checkout = user.path('checkout');
  const digestOf = async (...command: string[]) =>
    (await user.must(['manifest', 'init', '--force', '--', ...command])).workload;
  cpSync(join(ROOT, 'test/fixtures/conformant'), checkout, { recursive: true });
  const descriptor = { name: 'fx', version: '1.0.0', type: 'module', files: ['*.mjs'] };
  writeFileSync(join(checkout, 'package.json'), JSON.stringify(descriptor));
  const signed = await digestOf('node', 'checkout/server.mjs');
  expect(signed).toMatch(/^sha256:/);

  writeFileSync(user.path('package.json'), '{}');
  await npm(user.cwd, 'install', join(checkout, (await npm(checkout, 'pack')).stdout.trim()));
  expect(await digestOf('node', 'node_modules/fx/server.mjs')).toBe(signed);
  writeFileSync(join(checkout, 'notes.txt'), 'unrelated');
  expect(await digestOf('node', 'checkout/server.mjs')).toBe(signed);
  appendFileSync(join(checkout, 'tools.mjs'), '\n');
  expect(await digestOf('node', 'checkout/server.mjs')).not.toBe(signed);
});
