import * as fs from 'node:fs';
import { tmpdir } from 'node:os';

import { execa, execaSync } from 'execa';
import fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';

import { runsNothing } from '../../../gate-runtime/sandbox/git-files.js';
import { parseIndex } from '../../../gate-runtime/sandbox/git-index.js';
import type { FileAccess, Launch } from '../../../gate-runtime/sandbox/options.js';
import { setAside } from '../../../gate-runtime/sandbox/set-aside.js';
import { MAX_WATCHED } from '../../../gate-runtime/sandbox/tree-watch.js';
import { wrappedConfigs } from '../../../gate-runtime/sandbox/wrapped-configs.js';
import { digestBytes } from '../../../src/core/json/digest.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import { Home } from '../../../src/core/storage/home.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { launched } from '../../support/sandbox.js';
import { Site } from '../../support/workloads.js';

const GIT = 'git -c user.name=Ana -c user.email=ana@example.test -c protocol.file.allow=always';
/** The kernel counts no writes to a disk on tmpfs. */
const IS_ON_TMPFS = fs.statfsSync(tmpdir()).type === 0x01021994;
const PATIENTLY = { timeout: 30_000, interval: 50 };

const onHost = (site: Site, script: string) => execa('/bin/sh', ['-ec', script], { cwd: site.cwd });
const textOf = (site: Site, name: string) => fs.readFileSync(site.path(name), 'utf8');
const listing = (site: Site) => fs.readdirSync(site.cwd, { recursive: true }).sort();

/** A server that may write the site, and runs scripts there as a gate would have it do. */
async function serverOn(site: Site, launch: Partial<Launch> = {}) {
  const { server, act, warnings } = await launched({ writes: [site.cwd], ...launch });
  const outsideCall = async (script: string) =>
    (
      await act('shell', { script: `cd '${site.cwd}' && (${script}) >/dev/null 2>&1; echo $?` })
    ).trim() === '0';
  async function call(script: string, args: JsonObject = { script }, meanwhile = 'true') {
    const files = server.filesOf!(args);
    await files.resume();
    if (meanwhile !== 'true') await onHost(site, meanwhile);
    const [worked, failure] = [await outsideCall(script), await files.pause()];
    const { result } = await files.finish({ result: {} }, 'a.b/c');
    return { worked, failure, note: result!['content'] && JSON.stringify(result) };
  }
  /** Tries in place, by rename, and by moving the folder aside. */
  async function canChange(name: string, args = {}) {
    const ways = `echo x >> "$f" || { echo x > "$f.new" && mv "$f.new" "$f"; } || mv "$(dirname "$f")" "$(dirname "$f").old"`;
    return (await call(`f='${name}'; ${ways}`, args)).worked;
  }
  return { server, warnings, call, outsideCall, canChange };
}

describe.skipIf(lacks(...SANDBOX, 'git', 'strace'))(
  'in a write path, what later runs unconfined',
  () => {
    it('is read-only at any depth, while other files can be changed and moved', async () => {
      const names = [
        ...['.envrc', '.npmrc', 'a/uv.toml', 'a/b c/é#/.mcp.json', 'a/.cursor/mcp.json'],
        ...['a/.claude/settings.local.json', 'a/.vscode/tasks.json', 'a/x.code-workspace'],
      ];
      const site = new Site(
        Object.fromEntries([...names, 'a/notes', '.env'].map((it) => [it, ''])),
      );
      const before = listing(site);
      const { call, canChange, warnings } = await serverOn(site);
      expect(listing(site)).toEqual(before);
      for (const name of names) expect(await canChange(name), name).toBe(false);
      for (const name of ['a/notes', '.env', 'a/.claude/notes'])
        expect(await canChange(name)).toBe(true);
      // Unlike mv, a hard link and rename(2) fail between two mounts.
      expect(await call('ln a/notes notes')).toEqual({ worked: true });
      expect((await call('ls /dev/.acle/pins || chmod 755 /dev/.acle')).worked).toBe(false);
      expect(warnings).toEqual([]);
    });

    it("includes an entry's envFile, a loaded file, and what links lead to", async () => {
      const site = new Site({
        'app/.vscode/mcp.json': { servers: { a: { envFile: '${workspaceFolder}/a.env' } } },
        '.mcp.json': {
          mcpServers: { b: { args: ['--policy', 'other.yaml'], envFile: 'later.env' } },
        },
        ...{ 'app/a.env': '', 'other.yaml': '', 'rules.yaml': '', 'b.env': '' },
        ...{ 'gate/acle.yaml': 'policy: ./team.yaml', 'gate/team.yaml': '' },
        ...{ '.npmrc': '-> shared/npmrc', 'shared/npmrc': '' },
      });
      const { call, canChange } = await serverOn(site, { loaded: [site.path('rules.yaml')] });
      for (const name of [
        'app/a.env',
        'other.yaml',
        'rules.yaml',
        'gate/team.yaml',
        'shared/npmrc',
      ]) {
        expect(await canChange(name), name).toBe(false);
      }
      expect(await canChange('b.env')).toBe(true);
      expect((await call('echo x > later.env')).failure?.code).toBe('out_of_bounds');
      expect((await call('echo x > new && mv new .npmrc')).failure?.code).toBe('out_of_bounds');
      expect(fs.readlinkSync(site.path('.npmrc'))).toBe('shared/npmrc');
    });

    it('includes any configuration that was wrapped, and its envFile', async () => {
      const site = new Site({ 'data/servers.json': '{}', 'data/a.env': '', 'data/other.json': '' });
      site.write({ 'outside.json': { mcpServers: { a: { envFile: 'data/a.env' } } } });
      const home = await Home.open(site.homeFolder);
      for (const path of [site.path('data/servers.json'), site.path('outside.json')]) {
        await wrappedConfigs.put(home, path, { path, backup: '', written: digestBytes('') });
      }
      const { canChange } = await serverOn(site, { home, writes: [site.path('data')] });
      for (const name of ['data/servers.json', 'data/a.env'])
        expect(await canChange(name)).toBe(false);
      expect(await canChange('data/other.json')).toBe(true);
    });

    it("includes all of git's hooks and settings, and the server still commits", async () => {
      const site = new Site({
        'lib/file': '',
        'app/tools/hooks/pre-push': '',
        'app/tools/check': '',
      });
      site.write({ 'app/more.ini': '' });
      await onHost(
        site,
        `cd lib; git init; git add .; ${GIT} commit -m one; cd ../app; git init
       ${GIT} submodule add ../lib sub; git add .; ${GIT} commit -m one; git worktree add ../tree
       git config core.hooksPath tools/hooks; git config include.path ../more.ini
       ln -s ../../tools/check .git/hooks/pre-push; git init --bare ../bare`,
      );
      const { call, canChange } = await serverOn(site);
      for (const name of [
        ...['app/.git/config', 'app/.git/hooks/pre-commit', 'app/tools/hooks/pre-commit'],
        ...['app/.git/modules/sub/config', 'app/.git/modules/sub/hooks/pre-commit', 'app/sub/.git'],
        ...['app/.git/worktrees/tree/commondir', 'tree/.git', 'tree/tools/hooks/pre-commit'],
        ...['app/more.ini', 'app/tools/check', 'bare/config', 'bare/hooks/update'],
      ]) {
        expect(await canChange(name), name).toBe(false);
      }
      for (const folder of ['app', 'app/sub', 'tree']) {
        const script = `git checkout -b new-$$ && echo x > note && git add note && ${GIT} commit -m two`;
        expect(await call(`cd ${folder} && ${script}`)).toEqual({ worked: true });
        expect((await onHost(site, `git -C ${folder} log -1 --format=%s`)).stdout).toBe('two');
      }
    });

    it('lets a server make a repository, but none that names a program', async () => {
      const site = new Site();
      const { call, warnings } = await serverOn(site);
      const made = `git init a && cd a && ${GIT} commit --allow-empty -m one && git clone . ../b`;
      expect(await call(`${made} && git worktree add ../c`)).toEqual({ worked: true });
      expect(warnings).toEqual([]);
      for (const script of [
        'git -C a config pull.rebase true',
        'git -C a worktree remove ../c',
        'git init r',
        'rm -r r',
      ]) {
        expect(await call(script), script).toEqual({ worked: true });
      }
      const later = await serverOn(site);
      expect(await later.canChange('a/.git/config')).toBe(false);
      for (const script of [
        'git -C a config core.pager ./run',
        'echo x > b/.git/hooks/pre-commit',
        'git init d && git -C d config core.fsmonitor ./run',
        'git init e && echo x > e/.git/hooks/pre-commit',
        'git init --bare node_modules/f && mkdir f && echo "gitdir: ../node_modules/f" > f/.git',
      ]) {
        expect((await call(script)).failure?.code, script).toBe('out_of_bounds');
      }
      const left = [
        'a/.git/config',
        'b/.git/hooks/pre-commit',
        'd/.git/config',
        'e/.git/hooks/pre-commit',
        'f/.git',
      ];
      expect(left.filter((it) => fs.existsSync(site.path(it)))).toEqual([]);
    });

    /** A repository whose branch `feat` has these files, with other contents than `main` has. */
    async function repository(onMain: string, onFeat: string) {
      const site = new Site({ 'up/notes': '' });
      const commit = (script: string) => `${script}; git add -A; ${GIT} commit -m x`;
      await onHost(
        site,
        `cd up; git init -b main; ${commit(onMain)}; git switch -c feat; ${commit(onFeat)}; git switch main`,
      );
      return site;
    }

    it('lets git check out such files, but not a server write them', async () => {
      const site = await repository(
        'true',
        'mkdir .vscode; echo a | tee .envrc .npmrc .vscode/a .vscode/b',
      );
      const { call, warnings } = await serverOn(site);
      for (const script of [
        ...['git clone -b feat up c && cat c/.envrc', 'git -C up worktree add ../w feat'],
        ...['git -C up worktree remove ../w', 'git -C up checkout feat', 'git -C up checkout main'],
        ...['test ! -e up/.envrc', 'mkdir -p app/.vscode'],
      ]) {
        expect(await call(script), script).toEqual({ worked: true });
      }
      expect(warnings).toEqual([]);
      for (const script of [
        'echo b > c/.npmrc',
        'echo b > app/.vscode/tasks.json',
        'cd up; echo b > .envrc; git add -A',
      ]) {
        expect((await call(script)).failure?.code, script).toBe('out_of_bounds');
      }
    });

    it.each(['echo new > .npmrc', 'rm .npmrc'])(
      'says that a checkout left it out: %s',
      async (onFeat) => {
        const site = await repository('echo old > .npmrc', onFeat);
        const { call } = await serverOn(site);
        expect((await call('git -C up checkout feat')).note).toMatch(/up\/\.npmrc.*NOT updated/);
        expect(
          (await call('git -C up checkout -f main || git -C up reset main')).note,
        ).toBeUndefined();
        site.write({ 'up/.npmrc': 'mine' });
        expect(await call(`cd up; git add -A; ${GIT} commit -m x`)).toEqual({ worked: true });
      },
    );

    it.each([
      ['is idle', 'true'],
      ['reads and pipes', 'cat up/.git/hooks/* | wc'],
      ['writes its own files', 'for n in 1 2 3; do seq 9999 > log; done'],
    ])("stays the user's if the user makes it while the server %s", async (_, script) => {
      const site = await repository('echo a > .envrc', 'echo b > .envrc');
      const { call, canChange, warnings } = await serverOn(site);
      const mine =
        'git clone up c; git init d; git -C d config core.pager less; mkdir .claude; echo {} > .claude/settings.local.json';
      expect(await call(script, { path: site.cwd }, mine)).toEqual({ worked: true });
      expect(await call(script, {}, 'echo > .npmrc')).toEqual({ worked: true });
      expect(listing(site).join()).not.toContain('set-aside');
      for (const name of ['.npmrc', 'd/.git/config', '.claude/settings.local.json']) {
        expect(await canChange(name), name).toBe(false);
        expect(warnings.join()).toContain(name);
      }
    });

    it.skipIf(IS_ON_TMPFS)(
      'is set aside unnamed, if it is all that the server can have written',
      async () => {
        const { call } = await serverOn(new Site({ 'a/notes': '' }));
        // Eight bytes in all. At other sizes, a total that Node's wake-ups could explain proves nothing.
        const { failure } = await call('echo xyz > .mcp.json; echo xyz > a/.envrc', {});
        expect(failure?.message).toMatch(/\.mcp\.json\.set-aside.*\.envrc\.set-aside/);
      },
    );

    it('is read-only again once an editor has saved it, and the server goes on', async () => {
      const site = new Site({ 'a/.envrc': '', 'rules.yaml': '' });
      const { canChange, outsideCall, warnings } = await serverOn(site, {
        loaded: [site.path('rules.yaml')],
      });
      for (const name of ['a/.envrc', 'rules.yaml', 'a/.envrc']) {
        fs.writeFileSync(site.path('saving'), 'saved');
        fs.renameSync(site.path('saving'), site.path(name));
        expect([await canChange(name), textOf(site, name)]).toEqual([false, 'saved']);
      }
      await onHost(site, 'echo again > saving; mv saving a/.envrc');
      await vi.waitFor(
        async () => expect(await outsideCall('test -w a/.envrc')).toBe(false),
        PATIENTLY,
      );
      expect(warnings).toEqual([]);
    });

    it('is read-only for a call that arrives in the same moment as the save', async () => {
      const site = new Site({ '.envrc': '', saving: 'saved' });
      const { server } = await serverOn(site);
      // As a request's bytes do, this resumes after the event loop has looked for changes.
      await fs.promises.stat(site.cwd);
      fs.renameSync(site.path('saving'), site.path('.envrc'));
      await server.filesOf!({}).resume();
      const mounts = execaSync('sh', ['-c', 'cat /proc/[0-9]*/mountinfo'], { reject: false });
      expect(mounts.stdout.includes(site.path('.envrc'))).toBe(true);
    });

    it("is left alone if it is the user's save during a call", async () => {
      const site = new Site({ '.envrc': '' });
      const files = (await serverOn(site)).server.filesOf!({});
      await files.resume();
      await onHost(site, 'mv .envrc .envrc~; echo saved > .envrc');
      expect([await files.pause(), textOf(site, '.envrc')]).toEqual([undefined, 'saved\n']);
    });

    it.each([
      ['.mcp.json', 'echo planted > .mcp.json'],
      ['a/b/.envrc', 'mkdir -p a/b && echo planted > a/b/.envrc'],
      ['.vscode', 'mkdir x && echo planted > x/tasks.json && mv x .vscode'],
      ['.cargo', 'mkdir x && echo planted > x/config.toml && ln -s x .cargo'],
    ])('is set aside if a call makes it: %s', async (name, script) => {
      const site = new Site();
      const { call } = await serverOn(site);
      const { failure } = await call(script);
      const kept = /renamed it to "(.+?)"/.exec(failure!.message)![1]!;
      expect(fs.existsSync(site.path(name))).toBe(false);
      expect((await execa('grep', ['-Rh', '', kept])).stdout).toBe('planted');
      expect(await call('echo x > notes')).toEqual({ worked: true });
    });

    it.each([
      ['a relative path', () => 'li\u00e9n/.envrc'],
      ['another spelling', (site: Site) => site.path('lie\u0301n/.envrc')],
    ])('is set aside if a call moves it through a link, by %s', async (_, named) => {
      const site = new Site({ 'sub/notes': '', planted: 'planted', other: '' });
      fs.symlinkSync('sub', site.path('li\u00e9n'));
      const { call } = await serverOn(site);
      const { failure } = await call('mv planted sub/.envrc', { destination: named(site) });
      expect([failure?.code, fs.existsSync(site.path('sub/.envrc'))]).toEqual([
        'out_of_bounds',
        false,
      ]);
      expect(await call('mv other sub/other', { destination: 'li\u00e9n/other' })).toEqual({
        worked: true,
      });
    });

    it('fails the call that made it, whichever of two servers on the folder sees it first', async () => {
      const site = new Site();
      const [other, { call }] = [(await serverOn(site)).server.filesOf!({}), await serverOn(site)];
      await other.resume();
      expect((await call('sleep 0.05; echo x > .envrc')).failure?.code).toBe('out_of_bounds');
    });

    it('is traced as a refused write', async () => {
      const [site, seen] = [new Site({ '.envrc': '' }), new Array<FileAccess>()];
      const { server, call } = await serverOn(site, { onFile: (it) => seen.push(it) });
      await call('echo x >> .envrc');
      await server.stop();
      expect(seen).toContainEqual({ path: site.path('.envrc'), mode: 'write', allowed: false });
    });

    it('is kept, named and locked if it appears between calls', async () => {
      const site = new Site();
      const { canChange, warnings } = await serverOn(site);
      await onHost(site, 'git init a');
      site.write({ 'a/.envrc': 'mine' });
      for (const name of ['a/.envrc', 'a/.git/config']) expect(await canChange(name)).toBe(false);
      expect(textOf(site, 'a/.envrc')).toBe('mine');
      expect(warnings).toEqual([expect.stringMatching(/\.envrc. appeared/)]);
    });

    it('is found in a tree that is too large to search before the launch', async () => {
      const site = new Site({ 'z/a/b/.envrc': '', 'z/c/d/.envrc': '', 'z/e/f/notes': '' });
      for (let n = 0; n < 2 * MAX_WATCHED; n += 1) fs.mkdirSync(site.path(`${n}`));
      const { call, canChange, outsideCall } = await serverOn(site);
      expect(await canChange('z/a/b/.envrc', { file: site.path('z/a/b/.envrc') })).toBe(false);
      await vi.waitFor(
        async () => expect(await outsideCall('test -w z/c/d/.envrc')).toBe(false),
        PATIENTLY,
      );
      const { failure } = await call('echo x > z/e/f/.npmrc', { file: 'z/e/f/.npmrc' });
      expect(failure?.code).toBe('out_of_bounds');
    });

    it('stays read-only, with a warning, if it is the write path itself', async () => {
      const site = new Site({ '.npmrc': '' });
      const { outsideCall, warnings } = await serverOn(site, { writes: [site.path('.npmrc')] });
      expect(await outsideCall('echo x >> .npmrc')).toBe(false);
      expect(warnings).toEqual([expect.stringMatching(/stays read-only/)]);
    });

    it('keeps the server from starting if it can not be locked', async () => {
      const site = new Site({ 'data/.envrc': '', 'bin/nsenter': '#!/bin/sh\nexit 1' });
      vi.stubEnv('PATH', `${site.path('bin')}:${process.env.PATH}`);
      const launch = launched({ writes: [site.path('data')] }).finally(() => vi.unstubAllEnvs());
      await expect(launch).rejects.toThrow(/Can't keep the server from changing/);
    });
  },
);

it('sets nothing aside through a link that took the place of a folder', () => {
  const site = new Site({ 'home/.bashrc': 'mine', work: '-> home' });
  expect(() => setAside(site.path('work/.bashrc'), undefined)).toThrow(/moved/);
  expect(textOf(site, 'home/.bashrc')).toBe('mine');
});

it.skipIf(lacks('git'))('takes no git config for plain in which git reads a program', async () => {
  const site = new Site({ config: '[core]\n\tbare = false\n[remote "a"]\n\turl = /a\n' });
  expect(runsNothing(site.path('config'))).toBe(true);
  const pieces = ['[core]', '[user]', '[remote "a"]', '[core', ']', '"', '\\', '#', ';', ' ', '\r'];
  const piece = fc.constantFrom(...pieces, '\n', '\n', 'name = a', 'bare', 'url=', 'pager = run');
  const isAgreed = async (parts: string[]) => {
    site.write({ config: `[core]\n${parts.join('')}\n` });
    if (!parts.includes('pager = run') || !runsNothing(site.path('config'))) return;
    const read = await execa('git', ['config', '-f', site.path('config'), 'core.pager'], {
      reject: false,
    });
    expect(read.stdout).toBe('');
  };
  await fc.assert(fc.asyncProperty(fc.array(piece, { maxLength: 8 }), isAgreed), {
    numRuns: 1000,
    seed: 1,
  });
});

it.skipIf(lacks('git')).each([
  ['sha1', 2, 20],
  ['sha1', 3, 20],
  ['sha256', 4, 32],
])(
  'reads an index as git does, and survives a damaged one: %s, version %i',
  async (format, version, bytes) => {
    const site = new Site({ a: '1', 'a-é/b': '2', [`a-é/${'c'.repeat(200)}`]: '3', z: '' });
    const extended = version > 2 ? 'git update-index --skip-worktree a' : 'true';
    const script = `git init -q --object-format=${format}; git add .; ${extended}; git update-index --index-version ${version}; git ls-files -sz`;
    const rows = (await onHost(site, script)).stdout.matchAll(/ (\w+) 0\t(.+?)\0/g);
    const index = fs.readFileSync(site.path('.git/index'));
    expect([...parseIndex(index, bytes)]).toEqual([...rows].map(([, id, name]) => [name, id]));
    const survives = (at: number, byte: number) => {
      try {
        return parseIndex(Buffer.from(index).fill(byte, at, at + 1), bytes).size <= index.length;
      } catch (error) {
        return error instanceof RangeError;
      }
    };
    fc.assert(fc.property(fc.nat(index.length - 1), fc.nat(255), survives), {
      numRuns: 2000,
      seed: 1,
    });
  },
);
