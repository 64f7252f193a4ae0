import * as fs from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';

import { ROOT, scratch, User } from './support/cli.js';
import { identityToken, ISSUER, standInSigstore, WORKFLOW } from './support/sigstore.js';

/** A copy of the package whose bundle can be changed. */
function install() {
  const root = scratch();
  const parts = ['bin/run.js', 'dist/acle.bundle.js', 'package.json', 'oclif.manifest.json'];
  for (const part of parts) fs.cpSync(join(ROOT, part), join(root, part));
  const env = { ACLE_HOME: join(root, 'home') };
  const run = (...args) =>
    execa(process.execPath, [join(root, 'bin/run.js'), ...args], { env, reject: false });
  const caches = () => fs.readdirSync(join(root, 'dist')).filter((it) => it.includes('.cache'));
  return { root, run, caches, cache: join(root, 'dist', `trust.${process.version}.cache`) };
}

describe('the bundle', () => {
  it('keeps compiled code beside it, once a command has worked', async () => {
    const { run, caches, cache } = install();
    await run('trsut');
    await run('trust', 'list', '--no-such-flag');
    expect(caches()).toEqual([]);
    const first = await run('trust', 'list', '--json');
    const { ino } = fs.statSync(cache);
    expect(await run('trust', 'list', '--json')).toMatchObject({
      exitCode: 0,
      stdout: first.stdout,
    });
    expect([caches().length, fs.statSync(cache).ino]).toEqual([1, ino]);
  });

  it('runs no code that was compiled from another bundle, or damaged since', async () => {
    const { root, run, cache } = install();
    await run('trust', 'list', '--json');
    const bundle = join(root, 'dist/acle.bundle.js');
    const source = fs.readFileSync(bundle, 'utf8');
    fs.writeFileSync(bundle, source.replace('printJson({ ok: true,', 'printJson({ ko: true,'));
    expect(JSON.parse((await run('trust', 'list', '--json')).stdout)).toHaveProperty('ko');

    const kept = fs.readFileSync(cache);
    for (const damaged of [Buffer.from(kept).fill(0xff, kept.length / 2), Buffer.alloc(0)]) {
      fs.writeFileSync(cache, damaged);
      expect((await run('trust', 'list')).exitCode).toBe(0);
      expect(fs.readFileSync(cache).equals(damaged)).toBe(false);
    }
  });

  it('credits each library that it holds', () => {
    const code = fs.readFileSync(join(ROOT, 'dist/acle.bundle.js'), 'utf8');
    const credits = fs.readFileSync(join(ROOT, 'dist/acle.licenses.txt'), 'utf8');
    const held = [...code.matchAll(/^\/\/ .*node_modules\/((?:@[^/]+\/)?[^/]+)/gm)].map(
      ([, name]) => name,
    );
    expect(held).toContain('ajv');
    expect(held.filter((name) => !credits.includes(`# ${name} `))).toEqual([]);
  });

  it('signs and verifies keyless, with the libraries that it leaves out', async () => {
    const user = new User();
    const { url, rootPath } = await standInSigstore();
    const manifest = { format: 1, name: 'com.example/fx', version: '1.0.0', tools: {} };
    fs.writeFileSync(user.path('fx.json'), JSON.stringify(manifest));
    const services = ['--fulcio-url', url, '--rekor-url', url];
    const signed = await user.run(['manifest', 'sign', 'fx.json', '--keyless', ...services], {
      env: { SIGSTORE_ID_TOKEN: identityToken() },
    });
    expect(signed.exitCode, signed.stderr).toBe(0);
    const signer = ['--identity', WORKFLOW, '--issuer', ISSUER, '--trusted-root', rootPath];
    const { stdout } = await user.run(['manifest', 'verify', 'fx.json', ...signer]);
    expect(stdout).toContain('Verified com.example/fx@1.0.0');
  });

  it('is left aside by a Node that cannot require an ES module', async () => {
    const user = new User();
    const config = user.path('config.toml');
    fs.writeFileSync(config, '[mcp_servers.box]\ncommand = "docker"\n');
    const env = { NODE_OPTIONS: '--no-experimental-require-module' };
    const { stdout, stderr } = await user.run(['wrap', '--dry-run', config], { env });
    expect(stdout + stderr).toContain('It runs in a container');
  });

  it('gives a stack trace that names the files, with ACLE_DEBUG', async () => {
    const user = new User();
    const broken = 'process.stdout.write=()=>{throw new Error("broken")}';
    const env = {
      ACLE_DEBUG: '1',
      NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(broken)}`,
    };
    const { stderr } = await user.run(['key', 'show'], { env });
    expect(stderr).toMatch(/at .*dist\/src\/commands\/key\/show\.js:\d+/);
  });
});
