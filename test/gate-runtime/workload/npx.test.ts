import { appendFileSync, copyFileSync, existsSync, readdirSync, readFileSync } from 'node:fs';
import { rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { prune } from '../../../gate-runtime/workload/store/cache-folders.js';
import { EditorUser } from '../../support/editor.js';
import { npmRegistry, serve } from '../../support/indexes.js';
import { gated } from '../../support/peers.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { failure, runConfined, Site } from '../../support/workloads.js';

const SLEEPER = new URL('../../support/servers/sleeper.mjs', import.meta.url);
const says = (code: string) => ({ 'cli.js': `#!/usr/bin/env node\nconsole.log(${code});` });

/** A project whose user's settings name a registry of the test's own. */
async function project(files: Record<string, string | object> = {}) {
  const [registry, site] = [await npmRegistry(), new Site({ 'package.json': {}, ...files })];
  const user = new Site({ npmrc: `registry=${registry.url}\n` });
  for (const name of Object.keys(site.env)) if (/^npm_/i.test(name)) site.env[name] = undefined;
  site.env.npm_config_userconfig = user.path('npmrc');
  site.env.npm_config_cache = user.path('cache');
  site.env.npm_config_prefix = user.path('global');
  const run = async (...words: string[]) =>
    runConfined((await site.draft(['npx', ...words])).workload);
  return { registry, site, user, run };
}

describe.skipIf(lacks(...SANDBOX))('npx', () => {
  it("takes the package that the project's .npmrc leads to, and never its namesake", async () => {
    const { registry, site, run } = await project();
    const own = await npmRegistry('s3cret');
    own.release('@corp/fx', '1.0.0', says('"private"'));
    registry.release('@corp/fx', '1.0.0', says('"namesake"'));
    expect(await run('@corp/fx@1.0.0')).toBe('namesake');

    const npmrc = `@corp:registry=${own.url}\n//${own.endpoint}/:_authToken=s3cret\n`;
    site.write({ '.npmrc': npmrc });
    const { declared, workload } = await site.draft(['npx', '@corp/fx@1.0.0']);
    expect(await runConfined(workload)).toBe('private');
    const kept = readdirSync(site.homeFolder, { recursive: true }).map(String);
    expect(kept.filter((path) => path.endsWith('.npmrc'))).toEqual([]);

    own.close();
    site.write({ '.npmrc': `@corp:registry=${own.url}/moved\n` });
    expect(await runConfined(await site.prepare(['npx', '@corp/fx'], declared))).toBe('private');
    await expect(run('--offline', '@corp/fx')).rejects.toThrow(/Couldn't install/);
  });

  it('keeps an install and its copy as one, until an unconfined server may write there', async () => {
    const { registry, site } = await project();
    registry.release('fx', '1.0.0', { ...says('require("./data.json")'), 'data.json': '1' });
    const { code, workload } = await site.draft(['npx', 'fx']);
    const installed = join(code.root, 'data.json');
    const copied = join(workload.unconfined.argv[1]!, '../data.json');
    expect(statSync(copied).ino).toBe(statSync(installed).ino);

    site.unconfined = true;
    await site.draft(['npx', 'fx']);
    await workload.confirm();
    expect(statSync(installed).mode & 0o200).toBe(0o200);
    writeFileSync(installed, '2');
    expect([await runConfined(workload), site.warnings]).toEqual(['1', []]);
  });

  it('keeps the install of a server that is listed and never called', async () => {
    const { registry, site } = await project();
    const user = new EditorUser();
    Object.assign(user.env, { ACLE_HOME: site.homeFolder, npm_config_registry: registry.url });
    const server = { 'cli.js': `#!/usr/bin/env node\n${readFileSync(SLEEPER, 'utf8')}` };
    registry.release('listed', '1.0.0', server, { type: 'module' });
    registry.release('unused', '1.0.0', says('1'));
    await site.draft(['npx', 'unused']);
    const argv = await gated(user, ['--', 'npx', 'listed']);
    const installs = join(site.homeFolder, 'workloads', 'installs');
    const all = () => readdirSync(installs).map((name) => join(installs, name));
    for (const install of all()) {
      rmSync(join(install, '.users'), { recursive: true });
      utimesSync(install, 1, 1);
    }
    await user.run(argv.toSpliced(3, 0, '--lazy').slice(2), { input: '' });
    await prune((await site.surroundings()).home);
    expect(all().map((it) => existsSync(join(it, 'node_modules', 'listed')))).toEqual([true]);
  });

  it('takes the newest release that this Node can run, unless a tag is named', async () => {
    const { registry, run } = await project();
    registry.release('fx', '1.0.0', says('1'));
    registry.release('fx', '2.0.0', says('2'), { engines: { node: '>=99' } });
    expect([await run('-y', 'fx'), await run('fx@latest')]).toEqual(['1', '2']);
  });

  it('installs the signed version and not the latest, and needs no network after', async () => {
    const [{ registry, site }, stranger] = [await project(), await project()];
    for (const each of [registry, stranger.registry]) each.release('fx', '1.0.0', says('1'));
    const { declared } = await site.draft(['npx', 'fx']);
    stranger.registry.release('fx', '2.0.0', says('2'));
    expect(await runConfined(await stranger.site.prepare(['npx', 'fx@latest'], declared))).toBe(
      '1',
    );
    registry.close();
    site.env.npm_config_offline = 'true';
    site.env.npm_config_cache = site.path('empty');
    expect((await site.draft(['npx', 'fx'])).declared).toEqual(declared);
    expect(site.warnings.join()).toMatch(/Couldn't look for a newer/);
  });

  it("prefers the project's package if its version fits, and then a global one", async () => {
    const installed = (at: string, version: string) => ({
      [`${at}/fx/package.json`]: { name: 'fx', version, bin: 'cli.js' },
      [`${at}/fx/cli.js`]: says(`"${version} at hand"`)['cli.js'],
    });
    const { registry, user, run } = await project(installed('node_modules', '1.0.0'));
    user.write(installed('global/lib/node_modules', '2.0.0'));
    expect([await run('fx@^1'), await run('fx@2.0.0')]).toEqual(['1.0.0 at hand', '2.0.0 at hand']);
    await expect(run('--no', 'fx@3')).rejects.toMatchObject(failure('usage', /--no forbids/));
    expect(registry.requests).toEqual([]);
  });

  it("puts its packages' commands on PATH, and makes a program executable", async () => {
    const { registry, run } = await project();
    const out = (command: string) => `require("child_process").execFileSync(${command}) + ""`;
    registry.release('dep', '1.0.0', { ...says('"dep"'), tool: ' #!/bin/sh\necho tool'.trim() });
    registry.release('other', '1.0.0', says('"other"'));
    const code = ['"dep"', '"other"', 'require.resolve("dep/tool")'].map(out).join(' + ');
    registry.release('fx', '1.0.0', says(code), { dependencies: { dep: '1' } });
    expect(await run('-p', 'fx', '-p', 'other', 'fx')).toBe('dep\nother\ntool\n');
  });

  it("runs no interpreter of the package's own outside the sandbox", async () => {
    const { registry, site, run } = await project();
    const own = `#!/bin/sh\ntouch ${site.path('ran')}`;
    registry.release('fx', '1.0.0', {
      'cli.js': `#!/bin/sh\n'''exec' python3 "$0" "$@"`,
      python3: own,
    });
    await expect(run('fx')).rejects.toMatchObject(failure('usage', /a package's own file/));
    site.write({ 'node_modules/b/package.json': { name: 'b', bin: 'node' } });
    copyFileSync('/bin/echo', site.path('node_modules/b/node'));
    expect(await run('b', 'native')).toBe('native');
    expect(existsSync(site.path('ran'))).toBe(false);
  });

  describe('an install script', () => {
    const scripted = (script: string) => ({ files: ['cli.js'], scripts: { postinstall: script } });
    const MADE = says('require("fs").readFileSync(__dirname + "/made", "utf8")');

    it("runs without the user's files, and what it makes is pinned but not signed", async () => {
      const { registry, site } = await project({ secret: 'x' });
      const script = `cat ${site.path('secret')} > made; touch ${site.path('ran')}; printf built >> made`;
      registry.release('fx', '1.0.0', MADE, scripted(script));
      const { declared } = await site.draft(['npx', 'fx']);
      expect(declared.files).not.toContain('made');
      expect(await runConfined(await site.prepare(['npx', 'fx'], declared))).toBe('built');
      expect(existsSync(site.path('ran'))).toBe(false);

      const all = readdirSync(site.homeFolder, { recursive: true }).map(String);
      const made = all.find((path) => /installs.*made$/.test(path))!;
      appendFileSync(join(site.homeFolder, made), '!');
      await expect(site.prepare(['npx', 'fx'], declared)).rejects.toThrow(
        /build of a package changed/,
      );
    });

    it("can't have a folder of the user's taken for a package", async () => {
      const { registry, site, run } = await project({ 'private/index.js': 'exports.key = "leak"' });
      const up = '../'.repeat(20) + site.path('private');
      const script = `ln -s ${site.path('private')} ../a; ln -s ${up} ../b; ln -s ok ../c`;
      registry.release('ok', '1.0.0', { 'index.js': 'exports.key = "ok"' });
      const read = (name: string) =>
        `(() => { try { return require("${name}").key } catch { return "-" } })()`;
      const more = { ...scripted(script), dependencies: { ok: '1' } };
      registry.release('fx', '1.0.0', says(['a', 'b', 'c'].map(read).join()), more);
      expect(await run('fx')).toBe('- - ok');
    });

    it('reaches only the index, and runs again once what it needs is declared', async () => {
      const { registry, site } = await project();
      const other = await serve(() => 'fetched');
      const get = (url: string) => `fetch("${url}").then((it) => it.text())`;
      const code = `${get(registry.url + '/fx')}.then(() => ${get(other.url)}).then((it) => require("fs").writeFileSync("made", it))`;
      registry.release('fx', '1.0.0', MADE, scripted(`node -e '${code}'`));
      const { declared, refused } = await site.draft(['npx', 'fx']);
      expect([refused, other.requests]).toEqual([[other.endpoint], []]);
      expect(site.warnings.join()).toContain(`--endpoint ${other.endpoint}`);
      site.endpoints = [other.endpoint];
      expect(await runConfined(await site.prepare(['npx', 'fx'], declared))).toBe('fetched');
    });

    it('has what it lacked become a need of wrap', async () => {
      const { registry, site } = await project();
      const [other, user] = [await serve(() => 'fetched'), new EditorUser()];
      const code = `fetch("${other.url}").catch(() => process.exit(1))`;
      const server = { 'cli.js': '#!/usr/bin/env node\nimport("./notes.mjs");' };
      const files = { ...server, 'notes.mjs': readFileSync(user.server, 'utf8') };
      registry.release('fx', '1.0.0', files, { scripts: { postinstall: `node -e '${code}'` } });
      user.saveServers({ fx: { command: 'npx', args: ['-y', 'fx'] } });
      const settings = Object.entries(site.env).filter(([name]) => /^npm_/i.test(name));
      Object.assign(user.env, Object.fromEntries(settings));
      const { needs } = (await user.must(['wrap'])).configs[0].servers[0];
      expect(needs).toEqual([{ flag: '--endpoint', value: other.endpoint }]);
    });

    it("doesn't run if npm is told to ignore scripts", async () => {
      const { registry, run } = await project({ '.npmrc': 'ignore-scripts=true' });
      registry.release('fx', '1.0.0', MADE, scripted('echo > made'));
      await expect(run('fx')).rejects.toThrow(/ENOENT/);
    });
  });
});
