import { existsSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';

import { serve } from '../support/indexes.js';
import { lacks } from '../support/programs.js';
import { condaPrograms, npmPackages, pythonEnv, uv } from '../support/tools.js';
import { failure, runConfined, serverName, Site } from '../support/workloads.js';

/** Points installers at a loopback listener of the test's own that serves nothing. */
async function goOffline(site: Site) {
  const { url, requests } = await serve(() => undefined);
  Object.assign(site.env, { npm_config_registry: url, UV_INDEX_URL: url, PIP_INDEX_URL: url });
  Object.assign(site.env, { npm_config_cache: site.path('npm'), UV_CACHE_DIR: site.path('uv') });
  return requests;
}

describe.skipIf(lacks('bwrap', 'python3'))('launchers', () => {
  it.each([
    ['npx -y @modelcontextprotocol/server-memory', 'npm', 'memory-server'],
    ['uvx mcp-server-time', 'pypi', 'mcp-time'],
  ])('%s works from a cold home, and again with no network', async (line, registry, name) => {
    const [site, command] = [new Site(), line.split(' ')];
    site.env.PATH = (await uv()).bin + delimiter + site.env.PATH;
    const { declared } = await site.draft(command);
    const version = expect.stringMatching(/^\d+\.\d+\.\d+$/);
    expect(declared.package).toEqual({ registry, name: command.at(-1), version });

    const requests = await goOffline(site);
    expect(await serverName(await site.prepare(command, declared))).toBe(name);
    expect(requests).toEqual([]);
  });

  it('signs the same code from pip, from uvx without uv, and from python -m', async () => {
    const [{ bin, python }, site] = [await pythonEnv('mcp-server-time'), new Site()];
    const { declared, about } = await site.draft([join(bin, 'mcp-server-time')]);
    const asModule = await site.prepare([python, '-m', 'mcp_server_time'], declared);
    expect(await serverName(asModule)).toBe('mcp-time');
    const from = ['--from', `mcp-server-time==${about.version}`, '--with', 'six,idna>=3'];
    const installed = await site.prepare([site.path('uvx'), ...from, 'mcp-server-time'], declared);
    expect(await serverName(installed)).toBe('mcp-time');
    expect(installed.confined.mounts.some(({ source }) => existsSync(`${source}/six.py`))).toBe(
      true,
    );
  });

  it('names a package that could not be installed', async () => {
    const site = new Site();
    await goOffline(site);
    await expect(site.draft(['npx', 'fx'])).rejects.toMatchObject(
      failure('server_failed', /Couldn't install "fx".*404.*Check the name/s),
    );
  });

  it('runs what pnpm installed', async () => {
    const site = new Site({ 'package.json': {} });
    const pnpm = join((await npmPackages('pnpm@9')).bin, 'pnpm');
    const store = ['--store-dir', site.path('store'), '--ignore-scripts'];
    await execa(pnpm, ['add', ...store, '@modelcontextprotocol/server-memory'], { cwd: site.cwd });
    const { workload } = await site.draft(['node_modules/.bin/mcp-server-memory']);
    expect(await serverName(workload)).toBe('memory-server');
  });

  it('runs TypeScript through tsx', async () => {
    const site = new Site({ 's.ts': 'enum A { B }\nconsole.log(A[0]);' });
    symlinkSync((await npmPackages('tsx@4')).modules, site.path('node_modules'));
    const { workload } = await site.draft(['node', '--import', 'tsx', 's.ts']);
    expect(await runConfined(workload)).toBe('B');
  });

  it.skipIf(lacks('micromamba'))("runs a Node that is not the system's", async () => {
    const site = new Site({ 's.js': '#!/usr/bin/env node\nconsole.log(process.version);' });
    site.env.PATH = (await condaPrograms('nodejs=24')).bin + delimiter + site.env.PATH;
    expect(await runConfined((await site.draft(['./s.js'])).workload)).toMatch(/^v24\./);
  });
});
