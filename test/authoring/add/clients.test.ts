import { expect, test } from 'vitest';

import { withCommand, withNewEntry } from '../../../src/authoring/add/clients.js';
import { entriesOf } from '../../../src/authoring/wrap/configs.js';

const WORDS = ['/bin/node', 'a "b"', '--', 'c'];

test.each([
  ['Cursor', 'mcp.json', '', 'mcpServers'],
  [
    'Claude Code',
    '.claude.json',
    '\uFEFF{\r\n\t// kept\r\n\t"mcpServers": { "a": { "command": "a" }, },\r\n}',
    'mcpServers',
  ],
  ['VS Code', 'mcp.json', '{ /* kept */ "inputs": [] }', 'servers'],
  ['VS Code', 'settings.json', '{ "mcp": { "servers": {} } } // kept', 'mcp/servers'],
  ['Zed', 'settings.json', '// kept\n{}', 'context_servers'],
  ['opencode', 'opencode.json', '{}', 'mcp'],
  ['Codex', 'config.toml', '# kept\n[mcp_servers.a]\ncommand = "a"', 'mcp_servers'],
  ['Goose', 'config.yaml', '# kept\nGOOSE_MODEL: a\nextensions:\n', 'extensions'],
  ['Continue', 'config.yaml', '# kept\nname: a\n', 'mcpServers'],
  ['Continue', 'config.yaml', '# kept\nmcpServers:\n  - name: a\n    command: a\n', 'mcpServers'],
])(
  '%s reads the entry that is put in its %s, and its later command',
  (client, file, text, section) => {
    const config = { client, path: `/nowhere/${file}` };
    const entryIn = (it: string) => entriesOf(config, it).find(({ name }) => name === 'fx')!;
    const added = withNewEntry(config, text, 'fx', WORDS);
    expect(entryIn(added).at.slice(0, -1).join('/')).toBe(section);
    const updated = withCommand(entryIn(added), added, [...WORDS, 'd']);
    expect(entryIn(updated).fields).toMatchObject({
      command: WORDS[0],
      args: [...WORDS.slice(1), 'd'],
    });
    for (const mark of ['kept', '\uFEFF', '\r\n'])
      expect(updated.includes(mark)).toBe(text.includes(mark));
  },
);

test('a file that has no place for an entry is refused', () => {
  expect(() => withNewEntry({ path: '/a.toml' }, 'mcp_servers = {}', 'fx', WORDS)).toThrow(
    /in place/,
  );
});
