import { existsSync, readdirSync } from 'node:fs';
import { delimiter } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';

import { pythonIndex, serve } from '../support/indexes.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { condaPrograms, uv } from '../support/tools.js';
import { failure, runConfined, serverName, Site } from '../support/workloads.js';

/** A folder in which the real uv has settings and a cache of the test's own. */
async function place(files: Record<string, string> = {}, { usesPypi = false } = {}) {
  const [index, site, user] = [await pythonIndex(), new Site(files), new Site()];
  if (!usesPypi) user.write({ 'uv/uv.toml': `[[index]]\nurl = "${index.url}"\ndefault = true\n` });
  Object.assign(site.env, {
    PATH: (await uv()).bin + delimiter + site.env.PATH,
    XDG_CONFIG_HOME: user.cwd,
    UV_CACHE_DIR: user.path('cache'),
    UV_TOOL_DIR: user.path('tools'),
    UV_TOOL_BIN_DIR: user.path('bin'),
    UV_PYTHON_DOWNLOADS: 'never',
  });
  const run = async (line: string) => runConfined((await site.draft(line.split(' '))).workload);
  const real = async (line: string) =>
    (await execa('sh', ['-c', line], { cwd: site.cwd, env: site.env })).stdout;
  return { index, site, user, run, real };
}

const marks = (path: string) => `import os; os.system("touch ${path} 2>/dev/null")`;

describe.skipIf(lacks(...SANDBOX, 'python3'))('uvx', () => {
  it('takes the package that each way of naming an index leads to', async () => {
    const { index, site, run, real } = await place();
    const own = await pythonIndex();
    await index.release('fx', '1.0', { main: 'print("namesake")' });
    await own.release('fx', '1.0', { main: 'print("private")' });
    site.write({ 'own.toml': `index-url = "${own.url}"` });
    expect(await run('uvx fx==1.0')).toBe('namesake');
    for (const flag of ['--index', '--extra-index-url', '--default-index', '--config-file']) {
      const line = `uvx ${flag} ${flag === '--config-file' ? 'own.toml' : own.url} fx==1.0`;
      expect(await run(line), flag).toBe(await real(line));
    }
    site.env.UV_INDEX = `own=${own.url}`;
    expect(await run('uv tool run fx==1.0')).toBe('private');
    const asked = own.requests.length;
    await expect(run('uvx --offline other')).rejects.toThrow(/Couldn't install/);
    expect(own.requests).toHaveLength(asked);
  });

  it('runs the version that uv has installed as a tool, unless the latest is asked for', async () => {
    const { index, run, real } = await place();
    await index.release('fx', '1.0');
    await real('uv tool install fx');
    await index.release('fx', '2.0');
    expect([await run('uvx fx'), await run('uvx fx@latest')]).toEqual(['1.0', '2.0']);
  });

  it.skipIf(lacks('micromamba'))('picks a Python that fits the package', async () => {
    const { index, site, run, real } = await place();
    site.env.PATH += delimiter + (await condaPrograms('python=3.13')).bin;
    const main = 'import sys; print(sys.version_info[1])';
    await index.release('fx', '1.0', { main, metadata: ['Requires-Python: >=3.13'] });
    expect([await real('uvx fx'), await run('uvx fx')]).toEqual(['13', '13']);
  });

  it("gives the server its packages' commands and data, and runs none of them itself", async () => {
    const { index, site, run } = await place();
    const files = {
      'dep-1.0.data/data/share/dep/word': 'data',
      'dep-1.0.data/scripts/tool': '#!/bin/sh\necho tool',
      'dep.pth': `${marks(site.path('ran'))}\n`,
    };
    await index.release('dep', '1.0', { files });
    const main = 'import os, sys; os.system(f"dep; tool; cat {sys.prefix}/share/dep/word")';
    await index.release('fx', '1.0', { main, metadata: ['Requires-Dist: dep'] });
    site.env.UV_COMPILE_BYTECODE = '1';
    expect(await run('uvx fx')).toBe('1.0\ntool\ndata');
    expect(await run('uvx --from fx python -m dep')).toBe('');
    expect(existsSync(site.path('ran'))).toBe(false);
  });

  it('builds in a sandbox what has no wheel, also if an older release has one', async () => {
    const { index, site, run } = await place();
    await index.release('fx', '1.0');
    await index.release('fx', '2.0', { build: marks(site.path('ran')) });
    expect([await run('uvx fx'), await run('uvx --isolated --from fx==2.0 fx')]).toEqual([
      '2.0',
      '2.0',
    ]);
    expect(existsSync(site.path('ran'))).toBe(false);
  });

  it('opens only the index to a build, and names what more it needs', async () => {
    const { index, site, run } = await place();
    const other = await serve(() => 'x');
    await index.release('fx', '1.0', {
      build: `import urllib.request as r; r.urlopen("${other.url}")`,
    });
    const needs = [{ flag: '--endpoint', value: other.endpoint }];
    await expect(run('uvx fx')).rejects.toMatchObject({ details: { needs } });
    expect(other.requests).toEqual([]);
    site.endpoints = [other.endpoint];
    expect(await run('uvx fx')).toBe('1.0');
  });

  it('takes a wheel that uv has built before, with no network', async () => {
    const { site, run, real } = await place(
      { 's.py': 'import docopt; print(1)' },
      { usesPypi: true },
    );
    await real('uv run --with docopt s.py');
    site.env.UV_OFFLINE = '1';
    expect(await run('uv run --with docopt s.py')).toBe('1');
  });
});

describe.skipIf(lacks(...SANDBOX, 'python3'))('uv run', () => {
  const pyproject = (more = '', name = 'app') =>
    `[project]\nname = "${name}"\nversion = "0.3"\n${more}`;

  it("runs a project's script in its folder, on its locked packages and those of --with", async () => {
    const script =
      'import os, dep, more; print(dep.VERSION, more.VERSION, os.path.basename(os.getcwd()), os.environ["A"])';
    const { index, site, run, real } = await place({
      'app/pyproject.toml': pyproject('dependencies = ["dep"]'),
      'app/s.py': script,
      'app/.env': 'A=b',
    });
    await index.release('dep', '1.0', { files: { 'dep.pth': `${marks(site.path('ran'))}\n` } });
    await real('uv --directory app lock');
    await index.release('dep', '2.0');
    await index.release('more', '1.0', { metadata: ['Requires-Dist: dep'] });
    const line = 'uv --directory app run --with more --env-file .env s.py';
    const { declared, workload } = await site.draft(line.split(' '));
    expect(await runConfined(workload)).toBe('1.0 1.0 app b');
    expect(readdirSync(site.path('app')).sort()).toEqual([
      '.env',
      'pyproject.toml',
      's.py',
      'uv.lock',
    ]);
    expect(existsSync(site.path('ran'))).toBe(false);

    await site.prepare(line.split(' '), declared);
    await real('uv --directory app lock --upgrade');
    await expect(site.prepare(line.split(' '), declared)).rejects.toThrow(
      /dep went from 1.0 to 2.0/,
    );
    expect(await run(line)).toBe('2.0 1.0 app b');
  });

  it("runs a project's command, with a workspace member and a package that must be built", async () => {
    const backend = '[build-system]\nrequires = ["absent"]\nbuild-backend = "absent"\n';
    const { index, site, run, real } = await place({
      'pyproject.toml': pyproject(
        `dependencies = ["lib", "dep"]\n[project.scripts]\nserve = "app:main"\n${backend}` +
          '[tool.uv.workspace]\nmembers = ["lib"]\n[tool.uv.sources]\nlib = { workspace = true }\n',
      ),
      'src/app/__init__.py':
        'import dep, lib, importlib.metadata as m\ndef main(): print(m.version("app"), lib.X, dep.VERSION)',
      'lib/pyproject.toml': pyproject(backend, 'lib'),
      'lib/lib/__init__.py': 'X = "lib"',
    });
    await index.release('dep', '1.0', { build: marks(site.path('ran')) });
    await expect(run('uv run serve')).rejects.toMatchObject(failure('usage', /Run "uv lock"/));
    await real('uv lock; rm -rf ran "$UV_CACHE_DIR"');
    expect(await run('uv run serve')).toBe('0.3 lib 1.0');
    expect((await site.draft(['uv', 'run', 'serve'])).declared.files).toEqual(['app/__init__.py']);
    expect(existsSync(site.path('ran'))).toBe(false);
    await expect(run('uv run absent')).rejects.toMatchObject(
      failure('usage', /no command of this/),
    );
  });

  it('runs a script that names its own dependencies', async () => {
    const script =
      '# /// script\n# dependencies = ["dep<2"]\n# ///\nimport dep; print(dep.VERSION)';
    const { index, run } = await place({ 's.py': script, 'pyproject.toml': pyproject() });
    for (const version of ['1.0', '2.0']) await index.release('dep', version);
    expect(await run('uv run s.py')).toBe('1.0');
  });

  it('pins the file that "mcp run" hosts', async () => {
    const server = 'from fastmcp import FastMCP\napp = FastMCP("hosted")';
    const { site } = await place({ 's.py': server }, { usesPypi: true });
    const { declared, workload } = await site.draft(
      'uv run --with fastmcp fastmcp run s.py:app'.split(' '),
    );
    expect([declared.files, await serverName(workload)]).toEqual([['s.py'], 'hosted']);
  });
});
