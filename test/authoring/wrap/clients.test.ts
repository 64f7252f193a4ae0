import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import fc from 'fast-check';
import { parse as parseJsonc } from 'jsonc-parser';
import { describe, expect, it, onTestFinished } from 'vitest';
import { parse as parseYaml, stringify } from 'yaml';

import { entriesOf } from '../../../src/authoring/wrap/configs.js';
import { EntryEditor } from '../../../src/authoring/wrap/editor.js';
import {
  readWrapped,
  unwrapEntry,
  unwrapped,
  wrapEntry,
} from '../../../src/authoring/wrap/route.js';
import { labelledWords } from '../../../src/authoring/wrap/server.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import { EditorUser } from '../../support/editor.js';
import { outcomeOf } from '../../support/gate-process.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import type { Loose } from '../../support/script.js';

const ROUTE = {
  home: '/h',
  expand: [],
  headers: [],
  manifest: '/m',
  policy: '/p',
  vars: [],
  env: [],
  resolve: [],
  unconfined: false,
};
const read = (path: string, text: string) =>
  path.endsWith('yaml') ? parseYaml(text) : parseJsonc(text);

/** Wraps every entry of a file's text, and unwraps it again with no backup to go by. */
function roundTrip(path: string, text: string) {
  const edit = (from: string, change: (editor: EntryEditor, entry: Loose) => void) =>
    entriesOf({ path }, from).reduce((edited, entry) => {
      const editor = new EntryEditor(edited, path, entry.at);
      change(editor, entry);
      return editor.text;
    }, from);
  const wrapped = edit(text, (editor, { dialect, fields: { type, urlKey, url } }) =>
    wrapEntry(editor, dialect, { ...ROUTE, ...(url && { type, urlKey }) }),
  );
  return {
    wrapped,
    restored: edit(wrapped, (editor, { dialect }) => unwrapEntry(editor, dialect)),
  };
}

describe("each client's form of an entry", () => {
  const [url, headers] = ['https://a.test/mcp', { Authorization: 'Bearer x' }];
  it.each([
    [
      'gemini.json',
      { mcpServers: { a: { httpUrl: url, headers, trust: true } } },
      'mcpServers',
      'command args env trust',
    ],
    ['windsurf.json', { mcpServers: { a: { serverUrl: url } } }, 'mcpServers', 'command args'],
    [
      'zed.json',
      { context_servers: { a: { source: 'custom', command: 'x' } } },
      'context_servers',
      'source command args',
    ],
    [
      'zed.json',
      { context_servers: { a: { command: { path: 'x', args: ['y'] } } } },
      'context_servers',
      'command',
    ],
    [
      'opencode.json',
      { mcp: { a: { type: 'local', command: ['x', 'y'] } } },
      'mcp',
      'type command',
    ],
    [
      'opencode.json',
      { mcp: { a: { type: 'remote', url, headers } } },
      'mcp',
      'type command environment',
    ],
    [
      'goose.yaml',
      { extensions: { a: { type: 'stdio', cmd: 'x', args: [] }, b: { type: 'builtin' } } },
      'extensions',
      'type cmd args',
    ],
    [
      'goose.yaml',
      { extensions: { a: { type: 'streamable_http', uri: url, headers } } },
      'extensions',
      'type cmd args envs',
    ],
  ])('is wrapped in its own words, and given back: %s %j', (path, value, section, keys) => {
    const text = path.endsWith('yaml') ? stringify(value) : JSON.stringify(value, null, 2);
    const { wrapped, restored } = roundTrip(path, text);
    expect(Object.keys(read(path, wrapped)[section].a).join(' ')).toBe(keys);
    const [[before], [after, ...others]] = [text, wrapped].map((it) => entriesOf({ path }, it));
    expect([readWrapped(after!.fields)?.route.home, others]).toEqual(['/h', []]);
    expect(unwrapped(after!.fields)).toMatchObject(before!.fields);
    expect(read(path, restored)).toEqual(value);
  });

  it('keeps the meaning and comments of any YAML', () => {
    const word = fc.oneof(
      fc.string({ unit: 'grapheme' }),
      fc.constantFrom('- a', '#', 'a: b', 'x\ny', '007'),
    );
    const entry = fc.record(
      { command: fc.constant('x'), name: word, args: fc.array(word, { minLength: 1 }) },
      { requiredKeys: ['command'], noNullPrototype: true },
    );
    const style = fc.record({
      indentSeq: fc.boolean(),
      collectionStyle: fc.constantFrom('block', 'flow'),
    });
    fc.assert(
      fc.property(
        fc.array(entry, { minLength: 1, maxLength: 2 }),
        style,
        fc.boolean(),
        (mcpServers, options, fromWindows) => {
          const plain = `# first\n${stringify({ mcpServers }, { ...options, blockQuote: false })}# last\n`;
          const text = fromWindows ? `\uFEFF${plain.replaceAll('\n', '\r\n')}` : plain;
          const { wrapped, restored } = roundTrip('c.yaml', text);
          expect(
            entriesOf({ path: 'c.yaml' }, wrapped).filter(({ fields }) => readWrapped(fields)),
          ).toHaveLength(mcpServers.length);
          expect(parseYaml(restored)).toEqual(parseYaml(text));
          expect(restored).toMatch(/# first[^]*# last/);
          if (fromWindows) expect(wrapped).not.toMatch(/[^\r]\n/);
        },
      ),
      { seed: 16, numRuns: 150 },
    );
  });

  it('names the line of YAML that does not parse, and none of its text', () => {
    const broken = () =>
      entriesOf({ path: 'c.yaml' }, 'extensions:\n  a:\n    key: s3cret\n   b: [\n');
    expect(broken).toThrow(/^c\.yaml:4:\d+: (?!.*s3cret).*left untouched/);
    const text = 'extensions:\n  a: {type: stdio, cmd: x, args: &y [y]}\n  b: *y\n';
    fc.assert(
      fc.property(fc.nat(text.length), fc.string({ maxLength: 4 }), (at, more) => {
        try {
          roundTrip('c.yaml', text.slice(0, at) + more + text.slice(at + 1));
        } catch (error) {
          expect(error).toBeInstanceOf(AcleError);
        }
      }),
      { seed: 16, numRuns: 300 },
    );
  });

  it("grants nothing that a launcher's own flag names, but reading where it starts", () => {
    const labels = (line: string) =>
      labelledWords({
        command: line.split(' ').map((value) => ({ typed: value, value })),
        env: new Map(),
        folder: '/',
      }).map(({ value, isCwd }) => (isCwd ? `cwd ${value}` : value));
    expect(labels('uv --directory /p run --find-links /w s.py /data')).toEqual(['cwd /p', '/data']);
    expect(labels('npx -y --cache /c fx --cache /d')).toEqual(['--cache', '/d']);
  });
});

describe.skipIf(lacks(...SANDBOX))('acle wrap, with the files of more clients', () => {
  it('finds them, leaves each server working, and gives them back', async () => {
    const user = new EditorUser();
    const at = (path: string) => join(user.account, path);
    const local = { command: 'node', args: ['@SERVER@', '@NOTES@'] };
    const plugin = at('.claude/plugins/cache/fx');
    user.save(join(plugin, 'notes.mjs'), readFileSync(user.server, 'utf8'));
    user.save(
      at('.claude/plugins/installed_plugins.json'),
      JSON.stringify({ plugins: { 'fx@m': [{ installPath: plugin }] } }),
    );
    const files: Record<string, object> = {
      [at('.gemini/settings.json')]: {
        mcpServers: { notes: { ...local, args: ['@SERVER@', '$NOTES'] } },
      },
      [at('.config/opencode/opencode.json')]: {
        mcp: { notes: { type: 'local', command: ['node', '@SERVER@', '{env:NOTES}'] } },
      },
      [at('.config/goose/config.yaml')]: {
        extensions: {
          notes: { type: 'stdio', cmd: 'node', args: local.args, envs: {}, env_keys: ['KEY'] },
        },
      },
      [join(plugin, '.mcp.json')]: {
        notes: { ...local, args: ['${CLAUDE_PLUGIN_ROOT}/notes.mjs', '@NOTES@'] },
      },
      [user.path('.zed/settings.json')]: { context_servers: { notes: local } },
      [user.path('.continue/mcpServers/a.yaml')]: {
        mcpServers: [{ name: 'notes', ...local, env: { KEY: '${{ secrets.KEY }}' } }],
      },
    };
    for (const [path, value] of Object.entries(files))
      user.save(path, path.endsWith('yaml') ? stringify(value) : JSON.stringify(value));
    const texts = () => Object.keys(files).map((path) => readFileSync(path, 'utf8'));
    const original = texts();
    user.env.NOTES = user.notes;
    const { configs } = await user.must(['wrap']);
    expect(configs.map((it: Loose) => `${it.client} ${it.servers[0].status}`)).toEqual(
      ['Gemini CLI', 'opencode', 'Goose', 'Claude Code plugin', 'Zed', 'Continue'].map(
        (it) => `${it} wrapped`,
      ),
    );

    for (const path of Object.keys(files)) {
      // Stands in for each client, which fills in its own placeholders.
      const filled = readFileSync(path, 'utf8')
        .replace(/\$NOTES|\$\{NOTES\}|\{env:NOTES\}/g, user.notes)
        .replaceAll('${CLAUDE_PLUGIN_ROOT}', plugin)
        .replace('${{ secrets.KEY }}', 'a-long-value');
      const [{ fields }] = entriesOf(
        { path, plugin: path.startsWith(plugin) ? plugin : undefined },
        filled,
      ) as Loose[] as [Loose];
      const client = new Client({ name: 'editor', version: '1' });
      onTestFinished(() => client.close());
      const env = { HOME: user.account, ...fields.env };
      await client.connect(
        new StdioClientTransport({
          command: fields.command,
          args: fields.args,
          env,
          cwd: user.cwd,
          stderr: 'ignore',
        }),
      );
      expect(await outcomeOf(client, 'save', { name: 'a', text: path }), path).toMatchObject({
        text: 'saved',
      });
      await client.close();
    }
    await user.must(['wrap', '--undo']);
    expect(texts()).toEqual(original);
  });
});
