import { appendFileSync, cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { execa } from 'execa';
import { extract } from 'tar';
import { expect, test } from 'vitest';

import { ROOT, scratch, User } from '../support/cli.js';

const SERVER = join(ROOT, 'test/support/servers/notes.mjs');
const PACKERS = {
  pnpm: {
    program: 'node_modules/pnpm/bin/pnpm.cjs',
    files: { 'pnpm-workspace.yaml': 'packages: [fx, util]\n' },
    pack: ['pack', '--out', 'fx.tgz'],
  },
  Yarn: {
    program: 'node_modules/@yarnpkg/cli-dist/bin/yarn.js',
    files: {
      '.yarnrc.yml':
        'nodeLinker: node-modules\nenableTelemetry: false\nenableNetwork: false\nenableImmutableInstalls: false\n',
      'yarn.lock': '',
    },
    pack: ['pack', '--out', 'fx.tgz'],
  },
};

test.each(Object.entries(PACKERS))(
  'what %s packs from a workspace runs under the draft',
  async (_, { program, files, pack }) => {
    const [user, root, modules] = [new User(), scratch(), join(scratch(), 'node_modules')];
    const descriptor = {
      name: '@ana/fx',
      version: '1.0.0',
      bin: { fx: './notes.mjs' },
      files: ['notes.mjs'],
      exports: { import: './src.ts', default: './other.ts' },
      publishConfig: { access: 'public', exports: './notes.mjs' },
      scripts: { prepublishOnly: 'true', test: 'true' },
      dependencies: { util: 'workspace:^' },
      devDependencies: {},
    };
    const all = {
      ...files,
      'package.json': '{"private": true, "workspaces": ["fx", "util"]}',
      'util/package.json': '{"name": "util", "version": "2.1.0"}',
      'fx/package.json': JSON.stringify(descriptor, null, 4),
      'fx/notes.mjs': readFileSync(SERVER, 'utf8'),
    };
    for (const [path, text] of Object.entries(all)) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      writeFileSync(join(root, path), text);
    }
    const env = {
      HOME: scratch(),
      npm_config_update_notifier: 'false',
      npm_config_offline: 'true',
      npm_config_frozen_lockfile: 'false',
    };
    const run = (...words: string[]) =>
      execa(process.execPath, [join(ROOT, program), ...words], { cwd: join(root, 'fx'), env });
    await run('install');
    await user.must(['manifest', 'init', '--', 'node', join(root, 'fx/notes.mjs'), user.cwd]);
    await user.must(['manifest', 'sign', 'manifest.json']);
    await run(...pack);
    await user.must(['manifest', 'verify', 'manifest.json', '--tarball', join(root, 'fx/fx.tgz')]);

    const installed = join(modules, 'fx');
    mkdirSync(installed, { recursive: true });
    await extract({ file: join(root, 'fx/fx.tgz'), cwd: installed, strip: 1 });
    cpSync(join(root, 'util'), join(modules, 'util'), { recursive: true });
    const list = () =>
      user.json([
        'tools',
        '--manifest',
        'manifest.json',
        '--',
        'node',
        join(installed, 'notes.mjs'),
        user.cwd,
      ]);
    expect(await list()).toMatchObject({ ok: true });
    const packed = readFileSync(join(installed, 'package.json'), 'utf8');
    writeFileSync(join(installed, 'package.json'), packed.replace('^2.1.0', '^2.0.0'));
    expect(await list()).toMatchObject({ code: 'workload_mismatch' });
    writeFileSync(join(installed, 'package.json'), packed);
    appendFileSync(join(installed, 'notes.mjs'), '\n');
    expect(await list()).toMatchObject({ code: 'workload_mismatch' });
  },
);
