import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { zipSync } from 'fflate';
import ts from 'typescript';
import { expect, test } from 'vitest';

import { ROOT, User } from '../support/cli.js';
import { EditorUser } from '../support/editor.js';
import { npmRegistry, pythonIndex, serve } from '../support/indexes.js';
import { startRegistry } from '../support/registry.js';
import { terminal } from '../support/terminal.js';

const NAME = 'com.example/tracker';
const SOURCE = readFileSync(join(ROOT, 'test/support/servers/tracker.ts'), 'utf8');
const LONG = 400_000;
const read = (path: string) => readFileSync(path, 'utf8');
const lines = (...calls: object[]) => calls.map((it) => JSON.stringify(it)).join('\n');

function snapshot(...folders: string[]) {
  const paths = folders
    .filter((it) => existsSync(it))
    .flatMap((it) => readdirSync(it, { recursive: true }).map((name) => join(it, String(name))));
  return paths.map((path) => [path, statSync(path, { throwIfNoEntry: false })?.mtimeMs]);
}

test(
  'a TypeScript server goes from its source to a stranger, and is updated',
  { timeout: LONG },
  async () => {
    const [registry, npm] = [await startRegistry(), await npmRegistry()];
    const api = await serve(
      (_, { headers }) =>
        `seen with ${headers.authorization === 'Bearer k3y-${x}-value' ? 'the key' : 'no key'}`,
    );
    const [ana, ben] = [new User(), new EditorUser()];
    for (const { env } of [ana, ben])
      Object.assign(env, {
        ACLE_REGISTRY: registry.url,
        npm_config_registry: npm.url,
        npm_config_cache: ben.path('npm'),
      });
    const port = api.endpoint.split(':')[1];
    for (const folder of ['dist', 'issues']) mkdirSync(ana.path(folder));
    const target = [
      '--var',
      'data=issues',
      '--var',
      'site=127.0.0.1',
      '--',
      'node',
      'dist/index.js',
      'issues',
      api.url,
    ];
    const build = async (version: string, source = SOURCE) => {
      const descriptor = {
        name: 'tracker',
        version,
        mcpName: NAME,
        type: 'module',
        bin: { tracker: 'dist/index.js' },
        files: ['dist'],
      };
      writeFileSync(ana.path('package.json'), JSON.stringify(descriptor));
      writeFileSync(
        ana.path('dist/index.js'),
        ts.transpile(source, { module: ts.ModuleKind.ESNext, target: ts.ScriptTarget.ES2022 }),
      );
      await execa('npm', ['pack'], { cwd: ana.cwd, env: ana.env });
      npm.upload(descriptor, readFileSync(ana.path(`tracker-${version}.tgz`)));
    };
    const update = async (version: string, source: string, ...flags: string[]) => {
      await build(version, source);
      expect(await ana.json(['publish', 'manifest.json'])).toMatchObject({
        code: 'workload_mismatch',
      });
      expect(await ana.must(['manifest', 'init', '--update', ...flags, ...target])).toMatchObject({
        version,
        changes: expect.arrayContaining([expect.objectContaining({ pointer: '/version' })]),
      });
      await ana.must(['publish', 'manifest.json', '--sign']);
    };

    // The author drafts, learns, tests the tarball and publishes.
    await build('1.0.0');
    await ana.must([
      'manifest',
      'init',
      '--name',
      NAME,
      '--write',
      '${data}',
      '--secret',
      `TRACKER_KEY=\${site}:${port}`,
      ...target,
    ]);
    const drafted = JSON.parse(read(ana.path('manifest.json')));
    expect(drafted.launch).toEqual({
      registry: 'npm',
      package: 'tracker',
      version: '1.0.0',
      command: 'tracker',
      args: ['${data}', `http://\${site}:${port}`],
    });
    drafted.tools.open.endpoints = [`\${site}:${port}`];
    writeFileSync(ana.path('manifest.json'), JSON.stringify(drafted));
    ana.env.TRACKER_KEY = 'the-authors-key';
    writeFileSync(
      ana.path('calls.jsonl'),
      lines(
        { name: 'open', expect: 'seen with' },
        { name: 'again' },
        { name: 'save', arguments: { id: 'no/folder' }, expect: { error: true } },
        { name: 'echo', arguments: { count: 'x' }, expect: { code: 'arguments_invalid' } },
      ),
    );
    const calls = ['manifest.json', '--calls', 'calls.jsonl'];
    const before = await ana.json([
      'manifest',
      'test',
      ...calls,
      '--junit',
      'out/junit.xml',
      ...target,
    ]);
    expect(before).toMatchObject({ exitCode: 3, code: 'test_failed', uncovered: ['echo', 'hang'] });
    expect(read(ana.path('out/junit.xml'))).toMatch(
      /tests="6" failures="1"[^]*"2: again"[^>]*><failure /,
    );
    expect(
      await ana.must(['manifest', 'learn', ...calls, '--allow', api.endpoint, ...target]),
    ).toMatchObject({ uncalled: ['echo', 'hang'] });
    expect(JSON.parse(read(ana.path('manifest.json'))).tools.again).toMatchObject({
      endpoints: [`\${site}:${port}`],
      outputSchema: { additionalProperties: true },
    });
    await ana.must(['manifest', 'test', ...calls, '--tarball', 'tracker-1.0.0.tgz', ...target]);
    await ana.must(['publish', 'manifest.json', '--sign']);

    // Nothing is left of an add that is declined or fails.
    const config = ben.save(
      join(ben.account, '.cursor/mcp.json'),
      '{\n  // Mine.\n  "mcpServers": {}\n}\n',
    );
    const untouched = snapshot(ben.home, ben.account);
    const data = ['--var', `data=${ben.notes}`];
    const add = (...flags: string[]) =>
      ben.json(['add', NAME, ...flags], { env: { TRACKER_KEY: 'k3y-${x}-value' } });
    expect(await add(...data)).toMatchObject({ exitCode: 3, code: 'signer_untrusted' });
    expect(await add('--yes', ...data, '--var', 'site=*.test')).toMatchObject({
      code: 'usage',
      variable: 'site',
    });
    expect(
      (await add('--yes', '--var', 'site=127.0.0.1', '--var', `data=${ben.path('gone')}`)).ok,
    ).toBe(false);
    expect(snapshot(ben.home, ben.account)).toEqual(untouched);

    // On a terminal it shows the review, and asks for all that it needs.
    const screen = await terminal(
      { home: ben.home, folder: ben.cwd, path: (it: string) => ben.path(it) },
      ['add', NAME],
      200,
      100,
      ben.env,
    );
    try {
      expect(await screen.shows(/Trust this signer/)).toMatch(
        /signer +key sha256[^]*read and write \$\{data\}[^]*"Saves an issue\."/,
      );
      const answers = [
        ['y', /path for \$\{data\}/],
        [ben.notes, /host for \$\{site\}/],
        ['127.0.0.1', /secret TRACKER_KEY:/],
        ['k3y-${x}-value', /exit status/],
      ] as const;
      for (const [answer, next] of answers)
        await screen.keys(answer, 'Enter').then(() => screen.shows(next));
      expect(await screen.screen()).toMatch(/Added com.example\/tracker@1.0.0[^]*exit status 0/);
    } finally {
      await screen.close();
    }
    expect(read(config)).toContain('// Mine.');
    expect(read(config)).not.toContain('k3y');
    const first = await ben.start(config, 'tracker');
    expect(await first.call('save', { id: 'a' })).toContain('release one');
    expect(await first.call('open')).toBe('seen with the key');
    expect(read(join(ben.notes, 'a'))).toBe('saved');
    await first.close();

    // A shell gets the entry's values, but no kept secret goes with values of its own.
    const open = (...flags: string[]) => ben.json(['invoke', 'open', '--manifest', NAME, ...flags]);
    expect(await open()).toMatchObject({ result: { content: [{ text: 'seen with the key' }] } });
    expect((await open(...data, '--var', 'site=localhost')).message).toMatch(
      /TRACKER_KEY is not set/,
    );

    const second = SOURCE.replace('release one', 'release two');
    await update('1.0.1', second);
    ben.save(config, read(config).replace('"--lazy"', '"--no-lazy"'));
    expect(await ben.must(['update'])).toMatchObject({
      servers: [{ status: 'updated', version: '1.0.1' }],
    });
    expect(read(config).match(/--(no-)?lazy/g)).toEqual(['--no-lazy']);
    const updated = await ben.start(config, 'tracker');
    expect([await updated.call('echo'), await updated.call('open')]).toEqual([
      'release two {}',
      'seen with the key',
    ]);
    await updated.close();

    await update('1.1.0', second, '--endpoint', 'stats.test:443');
    const entry = read(config);
    expect(await ben.json(['update'])).toMatchObject({
      exitCode: 3,
      message: expect.stringMatching(/may do more/),
    });
    expect(read(config)).toBe(entry);

    // wrap finds the author's manifest by the code, and leaves what add wrote.
    const mine = ben.saveServers({
      mine: {
        command: 'npx',
        args: ['tracker@1.0.1', ben.notes, api.url],
        env: { TRACKER_KEY: 'k3y-value' },
      },
    });
    const { configs } = await ben.must(['wrap', mine, config]);
    expect(configs).toMatchObject([
      {
        servers: [
          { status: 'wrapped', manifest: `${NAME}@1.0.1`, allowed: { writes: ['${data}'] } },
        ],
      },
      { servers: [{ status: 'skipped' }] },
    ]);
    expect(await (await ben.start(mine, 'mine')).call('save', { id: 'b' })).toContain(
      'release two',
    );
    await ben.must(['wrap', '--undo', mine, config]);
    expect(read(config)).toBe(entry);

    const moved = await ben.json([
      'tools',
      '--manifest',
      NAME,
      ...data,
      '--var',
      'site=127.0.0.1',
      '--',
      'npx',
      'tracker@1.1.0',
    ]);
    expect(moved.message).toContain(`acle manifest accept ${NAME}@1.1.0`);
  },
);

const PYTHON = `import json, sys
def main():
    for line in sys.stdin:
        asked = json.loads(line)
        answers = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "hi", "version": "0"}},
            "tools/list": {"tools": [{"name": "hi", "description": "Greets.", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "hello"}]},
        }
        known = asked["method"] in answers
        body = {"result": answers[asked["method"]]} if known else {"error": {"code": -32601, "message": "no"}}
        if "id" in asked: print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **body}), flush=True)
if __name__ == "__main__": main()
`;

test('a Python server goes from its source to a stranger', { timeout: LONG }, async () => {
  const [registry, index] = [await startRegistry(), await pythonIndex()];
  const [ana, ben] = [new User(), new EditorUser()];
  for (const { env } of [ana, ben])
    Object.assign(env, { ACLE_REGISTRY: registry.url, UV_DEFAULT_INDEX: index.url });
  writeFileSync(ana.path('greeter.py'), PYTHON);
  writeFileSync(ana.path('README.md'), '<!-- mcp-name: com.example/greeter -->');
  writeFileSync(
    ana.path('pyproject.toml'),
    '[project]\nname = "greeter"\nversion = "1.0.0"\nreadme = "README.md"\n[project.scripts]\ngreeter = "greeter:main"\n',
  );
  writeFileSync(ana.path('calls.jsonl'), lines({ name: 'hi', expect: { text: 'hello' } }));
  await index.release('greeter', '1.0.0', { files: { 'greeter.py': PYTHON } });
  const name = 'greeter-1.0.0-py3-none-any.whl';
  const wheel = join(index.folder, name);
  await ana.must([
    'manifest',
    'init',
    '--name',
    'com.example/greeter',
    '--',
    '/usr/bin/python3',
    '-m',
    'greeter',
  ]);
  await ana.must([
    'manifest',
    'test',
    'manifest.json',
    '--calls',
    'calls.jsonl',
    '--tarball',
    wheel,
  ]);

  mkdirSync(ana.path('dist'));
  writeFileSync(
    ana.path('dist', name),
    zipSync({ 'greeter.py': Buffer.from('# An older build.') }),
  );
  expect(await ana.json(['publish', 'manifest.json', '--sign'])).toMatchObject({
    code: 'workload_mismatch',
  });
  writeFileSync(ana.path('dist', name), readFileSync(wheel));
  await ana.must(['publish', 'manifest.json', '--sign']);
  await ana.must(['manifest', 'verify', 'manifest.json', '--tarball', wheel]);

  const config = ben.path('.codex/config.toml');
  await ben.must(['add', 'com.example/greeter', config, '--yes']);
  index.close();
  expect(await (await ben.start(config, 'greeter')).call('hi')).toBe('hello');
});
