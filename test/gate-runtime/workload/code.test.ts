import { chmodSync, cpSync, readdirSync, rmSync, statSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';

import { execa } from 'execa';
import { describe, expect, it, onTestFinished, vi } from 'vitest';

import { prepareWorkload } from '../../../gate-runtime/workload/prepare.js';
import { digestBytes, digestJson } from '../../../src/core/json/digest.js';
import { sampleManifest } from '../../support/manifests.js';
import { failure, runUnconfined, Site } from '../../support/workloads.js';

const COMMAND = ['node', 'dist/index.js'];
const descriptor = { name: 'fx', version: '1.2.0', bin: { fx: './dist/index.js' } };
const checkout = (more: object = { files: ['dist'] }) =>
  new Site({
    'package.json': { ...descriptor, ...more },
    'dist/index.js': '#!/usr/bin/env node\nconsole.log(require("./word.js"));',
    'dist/word.js': 'module.exports = "one";',
    'src/index.ts': '',
  });

describe('the digest', () => {
  it('is the hash of the canonical table of paths and file hashes', async () => {
    const { declared } = await new Site({ 'a.js': '1' }).draft(['node', 'a.js']);
    expect(declared).toEqual({ files: ['a.js'], digest: digestJson({ 'a.js': digestBytes('1') }) });
  });

  it.each([{ files: ['dist'] }, {}])('agrees for a checkout and its tarball: %j', async (more) => {
    const [author, user] = [checkout(more), new Site({ 'package.json': {} })];
    await execa('npm', ['pack'], { cwd: author.cwd });
    const install = ['install', '--offline', '--no-audit', author.path('fx-1.2.0.tgz')];
    await execa('npm', install, { cwd: user.cwd });
    const { declared, about } = await author.draft(COMMAND);
    expect(about).toMatchObject({ name: 'fx', version: '1.2.0' });
    expect((await user.draft(['node_modules/.bin/fx'])).declared).toEqual(declared);
    expect(await runUnconfined(await user.prepare(['node_modules/.bin/fx'], declared))).toBe('one');
  });

  it('ignores unrelated files, times and modes', async () => {
    const site = checkout();
    const { declared } = await site.draft(COMMAND);
    site.write({ 'notes.txt': 'hi', 'src/index.ts': 'changed' });
    utimesSync(site.path('dist/word.js'), 1, 1);
    chmodSync(site.path('dist/index.js'), 0o600);
    expect((await site.draft(COMMAND)).declared).toEqual(declared);
    expect((await site.prepare(COMMAND, declared)).digest).toBe(declared.digest);
  });
});

describe('changed code', () => {
  it('never reaches the copy, and refuses the next launch until it is restored', async () => {
    const site = checkout();
    const { declared } = await site.draft(COMMAND);
    const workload = await site.prepare(COMMAND, declared);
    site.write({ 'dist/word.js': 'module.exports = "two";' });
    expect(await runUnconfined(workload)).toBe('one');
    const refusal = failure('workload_mismatch', /"dist\/word.js" changed/);
    await expect(workload.confirm()).rejects.toMatchObject(refusal);
    await expect(site.prepare(COMMAND, declared)).rejects.toMatchObject(refusal);
    site.write({ 'dist/word.js': 'module.exports = "one";' });
    await workload.confirm();
  });

  it('is seen when size and modification time are kept', async () => {
    const site = checkout();
    utimesSync(site.path('dist/word.js'), 1000, 1000);
    await setTimeout(50);
    const { workload } = await site.draft(COMMAND);
    site.write({ 'dist/word.js': 'module.exports = "two";' });
    utimesSync(site.path('dist/word.js'), 1000, 1000);
    expect(statSync(site.path('dist/word.js')).mtimeMs).toBe(1_000_000);
    await expect(workload.confirm()).rejects.toMatchObject({ code: 'workload_mismatch' });
  });

  it('is named when a file is missing', async () => {
    const site = checkout();
    const { declared } = await site.draft(COMMAND);
    rmSync(site.path('dist/word.js'));
    await expect(site.prepare(COMMAND, declared)).rejects.toMatchObject(
      failure('workload_mismatch', /Missing.*"dist\/word.js"/),
    );
  });
});

describe("a manifest's files", () => {
  it.each(['../secret', '/etc/hostname', 'dist//a', './package.json', 'a\\b', 'a\0'])(
    'may not hold %j',
    async (path) => {
      const workload = { files: ['dist/index.js', path], digest: digestBytes('') };
      await expect(checkout().prepare(COMMAND, workload)).rejects.toMatchObject(
        failure('manifest_invalid', /not a plain path/),
      );
    },
  );

  it('follow a link inside the package and no other, even with the right digest', async () => {
    const site = new Site({ secret: 's', 'p/a.js': '', 'p/b': 's', 'p/in': '-> b' });
    site.write({ 'p/out': '-> ../secret', 'p/up': '-> ..' });
    await execa('mkfifo', [site.path('p/pipe')]);
    const listing = (path: string) => ({
      files: ['a.js', path],
      digest: digestJson({ 'a.js': digestBytes(''), [path]: digestBytes('s') }),
    });
    for (const path of ['out', 'up/secret', 'pipe']) {
      await expect(site.prepare(['node', 'p/a.js'], listing(path))).rejects.toMatchObject(
        failure('workload_mismatch', /not a file inside it/),
      );
    }
    await site.prepare(['node', 'p/a.js'], listing('in'));
  });

  it('are not copied unless their digest is right', async () => {
    const site = new Site({ 'a.js': '', '.env': 'KEY=1' });
    const workload = { files: ['a.js', '.env'], digest: digestBytes('') };
    await expect(site.prepare(['node', 'a.js'], workload)).rejects.toThrow(/its digest is sha256:/);
    expect(readdirSync(join(site.homeFolder, 'workloads'))).not.toContain('copies');
  });

  it('must hold the entry', async () => {
    const site = checkout();
    const { declared } = await site.draft(COMMAND);
    cpSync(site.path('dist/index.js'), site.path('dist/other.js'));
    await expect(site.prepare(['node', 'dist/other.js'], declared)).rejects.toMatchObject(
      failure('workload_mismatch', /other.js, which is not among/),
    );
  });

  it('must exist for a command to be launched', async () => {
    const surroundings = await checkout().surroundings();
    await expect(prepareWorkload(COMMAND, sampleManifest(), surroundings)).rejects.toMatchObject(
      failure('workload_mismatch', /signs no code/),
    );
  });
});

describe('a draft', () => {
  it("leaves out secrets, data and acle's own files", async () => {
    const site = checkout({});
    site.write({
      '.env': 'KEY=1',
      '.env.example': 'KEY=',
      'tls.pem': '-----BEGIN PRIVATE KEY-----\nnotARealKeyAtAll\n',
      'ca.pem': '-----BEGIN CERTIFICATE-----\n',
      'state.db': '',
      '.vscode/mcp.json': {},
      'other.json': sampleManifest(),
      'other.json.sigstore.json': {},
      'own.json': '',
      'notes/a.js': '',
      'data/rates.json': {},
    });
    site.declaredPaths = [site.path('data'), site.path('src')];
    const { declared } = await site.draft(COMMAND, [site.path('own.json'), site.path('notes')]);
    const code = ['dist/index.js', 'dist/word.js', 'package.json', 'src/index.ts'];
    expect(declared.files).toEqual(['.env.example', 'ca.pem', ...code]);
    expect(site.warnings.join()).toMatch(/state\.db.*secrets.*\.env/s);
  });

  it('takes only sources when the package is also a write folder', async () => {
    const site = checkout({});
    site.write({ 'diary.txt': '' });
    const { declared } = await site.draft(COMMAND, [site.cwd]);
    expect(declared.files).toEqual(['index.js', 'word.js']);
  });

  it('takes a loose script with the sources beside it and those it imports', async () => {
    const site = new Site({
      'bin/s.mjs': 'import "../lib/a.mjs"; new URL("./settings.json", import.meta.url);',
      'bin/beside.js': '',
      'bin/settings.json': {},
      'lib/a.mjs': '',
      'lib/unused.mjs': '',
    });
    const { declared } = await site.draft(['node', 'bin/s.mjs']);
    expect(declared.files).toEqual(['bin/beside.js', 'bin/s.mjs', 'lib/a.mjs']);
    expect(site.warnings.join()).toMatch(/settings\.json.*--read/);
  });

  it("takes nothing on sight from the user's home folder", async () => {
    const site = new Site({ 'package.json': descriptor, 's.js': '', 'x.js': '', 'tax.pdf': '' });
    vi.stubEnv('HOME', site.cwd);
    onTestFinished(() => void vi.unstubAllEnvs());
    expect((await site.draft(['node', 's.js'])).declared.files).toEqual(['package.json', 's.js']);
  });
});
