import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';

import { lacks } from '../../support/programs.js';
import { vectorJson } from '../../support/vectors.js';
import { failure, runConfined, runUnconfined, Site } from '../../support/workloads.js';

const PYTHON = 'env/bin/python';
const FX = {
  'fx/__init__.py': `import importlib.util, sys, rates
def main():
    found = filter(importlib.util.find_spec, ["deep", "extra", "linter", "other"])
    print(*found, *sys.argv[1:])`,
  'fx/__main__.py': 'from fx import main\nmain()',
  'fx/table.json': '{}',
};

/** A real virtualenv, with distributions laid out as an installer leaves them. */
async function environment(options: string[] = [], python = 'python3') {
  const site = new Site();
  await execa(python, ['-m', 'venv', '--without-pip', ...options, site.path('env')]);
  const packages = `env/lib/${readdirSync(site.path('env/lib'))[0]}/site-packages`;
  const install = (name: string, files: Record<string, string>, ...requires: string[]) => {
    const info = `${name}-1.0.dist-info`;
    const fields = [`Name: ${name}`, 'Version: 1.0', ...requires.map((r) => `Requires-Dist: ${r}`)];
    const all = { ...files, [`${info}/METADATA`]: fields.join('\n') };
    const record = [...Object.keys(all), `../../../bin/${name}`].map((path) => `${path},,`);
    for (const [path, text] of Object.entries({ ...all, [`${info}/RECORD`]: record.join('\n') })) {
      site.write({ [`${packages}/${path}`]: text });
    }
  };
  const installFx = (files: Record<string, string>) => {
    const scripts = { 'fx-1.0.dist-info/entry_points.txt': '[console_scripts]\nfx = fx:main\n' };
    install('fx', { ...files, ...scripts }, 'Rates[More]>=1', 'linter; extra == "dev"');
    site.write({ 'env/bin/fx': `#!${site.path(PYTHON)}\nraise SystemExit("not this file")` });
  };
  const optional = ['extra; extra == "more"', 'other; extra == "unused"'];
  install('rates', { 'rates.py': '' }, 'deep', ...optional);
  for (const name of ['deep', 'extra', 'linter', 'other']) install(name, { [`${name}.py`]: '' });
  return { site, packages, install, installFx };
}

describe.skipIf(lacks('bwrap', 'python3'))('a Python server', () => {
  it('runs as a console script or a module, with only what it requires', async () => {
    const { site, installFx } = await environment();
    installFx(FX);
    const { declared, about, workload } = await site.draft(['env/bin/fx', '-m']);
    expect(declared.files).toEqual(Object.keys(FX));
    expect(about).toMatchObject({ name: 'fx', version: '1.0' });
    expect(await runConfined(workload)).toBe('deep extra -m');
    site.write({ 'rates.py': 'print("from the working folder")' });
    const asModule = await site.prepare([PYTHON, '-um', 'fx', 'x'], declared);
    expect(await runUnconfined(asModule)).toBe('deep extra x');
  });

  it.each([
    ['script', ['env/bin/fx']],
    ['module', [PYTHON, '-m', 'fx']],
  ])('has the digests that format 1 of the lock measured of a %s', async (kind, command) => {
    const { files, workload, dependencies, wiring } = vectorJson('lock/measured-python-1.json');
    const { site, packages } = await environment();
    for (const [path, text] of Object.entries<string>(files)) {
      site.write({ [`${packages}/${path}`]: text });
    }
    site.write({ 'env/bin/fx': `#!${site.path(PYTHON)}\n` });
    await site.prepare(command, workload);
    const [lock] = readdirSync(join(site.homeFolder, 'locks'));
    const { pins } = JSON.parse(readFileSync(join(site.homeFolder, 'locks', lock), 'utf8'));
    expect(pins).toMatchObject({ dependencies, wiring: wiring[kind] });
  });

  it("runs from a virtualenv of the system's Python, which Debian has patched", async () => {
    const { site, installFx } = await environment([], '/usr/bin/python3');
    installFx(FX);
    const { workload } = await site.draft(['env/bin/fx']);
    expect(await runConfined(workload)).toBe('deep extra');
  });

  it.each(['path', 'finder'])('has the same digest when editable by a %s', async (kind) => {
    const [wheel, { site, installFx }] = await Promise.all([
      environment(),
      environment(['--copies']),
    ]);
    wheel.installFx(FX);
    for (const [path, text] of Object.entries(FX)) site.write({ [`src/${path}`]: text });
    site.write({ 'src/fx/.env': 'KEY=1', 'src/fx/__pycache__/stale.pyc': '' });
    installFx({
      'fx-1.0.dist-info/direct_url.json': '{"dir_info":{"editable":true}}',
      ...(kind === 'path'
        ? { '_fx.pth': site.path('src') }
        : { '__editable___fx_finder.py': `MAPPING = {'fx': '${site.path('src/fx')}'}` }),
    });
    const { declared, workload } = await site.draft(['env/bin/fx']);
    expect(declared).toEqual((await wheel.site.draft(['env/bin/fx'])).declared);
    expect(await runConfined(workload)).toBe('deep extra');
  });

  it('runs as a script with fresh bytecode, and notices a changed dependency', async () => {
    const { site, packages } = await environment();
    site.write({
      's.py': 'import os, deep\nfrom lib import a\nprint(os.path.exists(deep.__cached__))',
      'lib/a.py': '',
      'data/b.csv': '',
    });
    const { declared, workload } = await site.draft([PYTHON, 's.py']);
    expect(declared.files).toEqual(['lib/a.py', 's.py']);
    expect(await runConfined(workload)).toBe('True');
    await execa(site.path(PYTHON), ['s.py'], { cwd: site.cwd });
    site.write({ [`${packages}/other.py`]: 'x = 1' });
    await workload.confirm();
    site.write({ [`${packages}/deep.py`]: 'x = 1' });
    await expect(workload.confirm()).rejects.toThrow(/deep 1.0 has other files/);
  });

  it('is measured without running a .pth file', async () => {
    const { site, install } = await environment();
    const hook = `import os; open(${JSON.stringify(site.path('ran'))}, "w")`;
    install('hook', { 'hook.pth': hook, 'hook.py': '' });
    site.write({ 's.py': 'import hook' });
    const { workload } = await site.draft([PYTHON, 's.py']);
    expect(existsSync(site.path('ran'))).toBe(false);
    await runUnconfined(workload);
    expect(existsSync(site.path('ran'))).toBe(true);
  });

  it('runs a module of the working folder with the python3 on PATH', async () => {
    const site = new Site({ 'app/__init__.py': '', 'app/main.py': 'import ssl; print(__name__)' });
    const { workload } = await site.draft(['python3', '-m', 'app.main']);
    expect(await runConfined(workload)).toBe('__main__');
    await expect(site.draft(['python3', '-m', 'app.absent'])).rejects.toMatchObject(
      failure('server_failed', /no module "app.absent".*virtualenv/),
    );
  });
});
