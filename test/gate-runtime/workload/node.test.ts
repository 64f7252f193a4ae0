import { readFileSync } from 'node:fs';

import { describe, expect, it } from 'vitest';

import { lacks } from '../../support/programs.js';
import { runConfined, runUnconfined, serverName, Site } from '../../support/workloads.js';

const lib = (at: string, code: string, descriptor: object = {}) => ({
  [`${at}/package.json`]: { name: at.split('/').at(-1), version: '1.0.0', ...descriptor },
  [`${at}/index.js`]: code,
});
const needs = (...names: string[]) => Object.fromEntries(names.map((name) => [name, '*']));

/** What the server prints, which must be the same with and without a sandbox. */
async function output(site: Site, command: string[], shared: string[] = []) {
  const workload = await site.prepare(command, (await site.draft(command)).declared);
  const confined = await runConfined(workload, shared);
  expect(await runUnconfined(workload)).toBe(confined);
  return confined;
}

describe.skipIf(lacks('bwrap'))('a Node server', () => {
  it('starts from an npm bin on PATH, with a relative path argument', async () => {
    const site = new Site({ 'notes/a.txt': '' });
    const { workload, about } = await site.draft(['mcp-server-filesystem', './notes']);
    expect(about.name).toBe('io.github.modelcontextprotocol/server-filesystem');
    expect(await serverName(workload, [site.path('notes')])).toMatch(/filesystem/);
  });

  it('gets hoisted, nested, optional and peer packages, and no others', async () => {
    const site = new Site({
      ...lib(
        'app',
        `const has = (name) => { try { return require(name); } catch { return "-"; } };
        console.log(["a", "b", "peer", "opt", "absent", "dev", "other"].map(has).join());`,
        {
          dependencies: needs('a', 'b'),
          optionalDependencies: needs('opt', 'absent'),
          devDependencies: needs('dev'),
        },
      ),
      ...lib('node_modules/a', 'module.exports = "a" + require("b") + require("peer");', {
        dependencies: needs('b'),
        peerDependencies: needs('peer'),
      }),
      ...lib('node_modules/a/node_modules/b', 'module.exports = 2;', { version: '2.0.0' }),
      ...lib('node_modules/b', 'module.exports = require("./dist/node_modules/vendored.js");'),
      'node_modules/b/dist/node_modules/vendored.js': 'module.exports = 1;',
      ...lib('node_modules/peer', 'module.exports = "p";'),
      ...lib('node_modules/opt', 'module.exports = "o";'),
      ...lib('node_modules/dev', 'module.exports = "dev";'),
      ...lib('node_modules/other', 'module.exports = "other";'),
    });
    expect(await output(site, ['node', 'app'])).toBe('a2p,1,p,o,-,-,-');
  });

  it("resolves pnpm's links, and a workspace without its secrets", async () => {
    const store = 'node_modules/.pnpm';
    const site = new Site({
      ...lib('apps/s', 'console.log(require("a"), require("@w/lib"));', {
        dependencies: needs('a', '@w/lib'),
      }),
      'apps/s/node_modules/a': `-> ../../../${store}/a@1/node_modules/a`,
      'apps/s/node_modules/@w/lib': '-> ../../../../libs/lib',
      ...lib('libs/lib', 'module.exports = require("fs").readdirSync(__dirname).join();'),
      'libs/lib/.env': 'KEY=1',
      ...lib(`${store}/a@1/node_modules/a`, 'module.exports = require("b");', {
        dependencies: needs('b'),
      }),
      [`${store}/a@1/node_modules/b`]: '-> ../../b@1/node_modules/b',
      ...lib(`${store}/b@1/node_modules/b`, 'module.exports = "b";', { dependencies: needs('a') }),
    });
    expect(await output(site, ['node', 'apps/s/index.js'])).toBe('b index.js,package.json');
  });

  it("may be a script that its checkout doesn't ship, and keeps its module type", async () => {
    const site = new Site({
      'package.json': { name: 'big', type: 'module', files: ['dist'] },
      'examples/s.js': 'import a from "a"; console.log(a);',
      ...lib('node_modules/a', 'module.exports = "a";'),
    });
    const command = ['node', '--no-experimental-require-module', 'examples/s.js'];
    expect((await site.draft(command)).declared.files).toEqual(['s.js']);
    expect(await output(site, command)).toBe('a');
  });

  it('gets its flags, preloads and arguments', async () => {
    const site = new Site({
      's.js':
        'console.log(JSON.stringify([globalThis.seen, process.title, process.argv.slice(2)]));',
      'setup/first.cjs': 'globalThis.seen = "first";',
      ...lib('node_modules/second', 'globalThis.seen += " second";'),
    });
    const args = ['s.js', '--eval', '$(x) y', ''];
    const flags = ['--title', 't', '-r', './setup/first.cjs', '--import=second'];
    const printed = await output(site, ['node', ...flags, 's.js', ...args]);
    expect(JSON.parse(printed)).toEqual(['first second', 't', args]);
    const { declared } = await site.draft(['node', 's.js']);
    await expect(site.prepare(['node', ...flags, 's.js'], declared)).rejects.toThrow(/not among/);
  });

  it('loads no unlisted file, though a write folder holds its script', async () => {
    const site = new Site({
      's.js': `try { require("./late.js"); } catch { console.log("absent"); }
        require("fs").writeFileSync("out.txt", "hi");`,
    });
    const { declared } = await site.draft(['node', 's.js'], [site.cwd]);
    site.write({ 'late.js': 'console.log("loaded");' });
    site.declaredPaths = [site.cwd, site.path('late.js')];
    const workload = await site.prepare(['node', 's.js'], declared);
    expect(await runConfined(workload, [site.cwd])).toBe('absent');
    expect(readFileSync(site.path('out.txt'), 'utf8')).toBe('hi');
  });

  it('writes beside its code only where that is declared', async () => {
    const site = new Site({
      's.js': `for (const name of ["data/a", "b"]) {
        try { require("fs").writeFileSync(__dirname + "/" + name, "hi"); }
        catch (error) { console.log(name, error.code); } }`,
      'data/a': '',
    });
    const { workload } = await site.draft(['node', 's.js'], [site.path('data')]);
    expect(await runConfined(workload, [site.path('data')])).toBe('b EROFS');
    expect(readFileSync(site.path('data/a'), 'utf8')).toBe('hi');
  });

  it('may be started by a shell script', async () => {
    const site = new Site({
      'run.sh': `#!/bin/sh\nDIR=$(dirname "$0")\n. "$DIR/lib/word.sh"\necho "$WORD $1"\n`,
      'lib/word.sh': 'WORD=hi # exec node "$DIR/../app/s.js"',
      'app/s.js': 'require("a");',
      'diary.txt': '',
      ...lib('node_modules/a', ''),
    });
    const { declared, workload } = await site.draft(['./run.sh', 'there']);
    expect(declared.files).toEqual(['app/s.js', 'lib/word.sh', 'run.sh']);
    expect(await output(site, ['sh', '-e', 'run.sh', 'there'])).toBe('hi there');
    site.write({ 'node_modules/a/index.js': '1' });
    await expect(workload.confirm()).rejects.toThrow(/a 1.0.0 has other files/);
  });
});
