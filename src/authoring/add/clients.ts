import { basename } from 'node:path';

import { applyEdits, modify } from 'jsonc-parser';
import { isSeq, parseDocument as parseYaml } from 'yaml';

import { AcleError, orUndefined } from '../../core/errors/errors.js';
import { isObject, type JsonObject, sameJson } from '../../core/json/json.js';
import { quote } from '../../core/text/text.js';
import { type Config, entriesOf, type Entry, findConfigs, readConfig } from '../wrap/configs.js';
import { parseDocument, syntaxOf } from '../wrap/document.js';
import { EntryEditor } from '../wrap/editor.js';

/** The files and projects named. With none, the user's clients, or failing those the project's. */
export async function chooseConfigs(paths: readonly string[], cwd: string): Promise<Config[]> {
  const found = findConfigs(paths, cwd, []);
  if (paths.length > 0) {
    if (found.length > 0) return found;
    throw new AcleError(
      'usage',
      "That folder has no client's configuration. Name a file, such as .mcp.json.",
    );
  }
  const usable: Config[] = [];
  for (const config of found.filter(
    ({ client, plugin, path }) => client && !plugin && !path.includes('/mcpServers/'),
  )) {
    // VS Code has moved its servers out of its settings, which every user has.
    const isSettings = config.client === 'VS Code' && basename(config.path) === 'settings.json';
    if (!isSettings || /"mcp(\.servers)?"\s*:/.test(await readConfig(config))) usable.push(config);
  }
  const ofUser = usable.filter(({ project }) => project === undefined);
  return ofUser.length > 0 ? ofUser : usable;
}

/** The text of a configuration with a new entry, in its client's words. */
export function withNewEntry(
  config: Config,
  text: string,
  name: string,
  words: readonly string[],
): string {
  const before = entriesOf(config, text);
  const edited = orUndefined(() => inserted(config, text, name, words));
  const after = edited === undefined ? undefined : orUndefined(() => entriesOf(config, edited));
  const isNew = ({ name: it, fields }: Entry): boolean =>
    it === name &&
    sameJson(
      [fields['command'] ?? null, fields['args'] ?? null],
      [words[0] ?? null, words.slice(1)],
    );
  const others = after?.filter((it) => !isNew(it)).map(({ fields }) => fields);
  if (
    edited &&
    after?.some(isNew) &&
    sameJson(
      others,
      before.map(({ fields }) => fields),
    )
  )
    return edited;
  const advice = 'Name other configurations, or correct its list of servers.';
  throw new AcleError(
    'input_invalid',
    `${quote(name)} can't be added to ${config.path} in place. ${advice}`,
  );
}

/** The text with another command line in an entry. Its other keys stay. */
export function withCommand(
  { config, at, dialect }: Entry,
  text: string,
  words: readonly string[],
): string {
  const editor = new EntryEditor(text, config.path, at);
  const [program = '', ...args] = words;
  editor.set(dialect.command, dialect.args === undefined ? words : program);
  if (dialect.args !== undefined) editor.set(dialect.args, args, dialect.command);
  return editor.text;
}

function inserted(config: Config, text: string, name: string, words: readonly string[]): string {
  const [command = '', ...args] = words;
  const { value } = parseDocument(text, config.path);
  const eol = text.includes('\r\n') ? '\r\n' : '\n';
  const syntax = syntaxOf(config.path);
  if (syntax === 'toml') {
    const list = args.map((it) => JSON.stringify(it)).join(', ');
    const key = /^[\w-]+$/.test(name) ? name : JSON.stringify(name);
    const lines = [
      `[mcp_servers.${key}]`,
      `command = ${JSON.stringify(command)}`,
      `args = [${list}]`,
      '',
    ];
    return (
      text + (text.trim() === '' ? '' : text.endsWith('\n') ? eol : eol + eol) + lines.join(eol)
    );
  }
  const [mark, body] = text.startsWith('\uFEFF') ? ['\uFEFF', text.slice(1)] : ['', text];
  if (syntax === 'yaml') {
    const document = parseYaml(body);
    const put = (path: string[], it: unknown): void => {
      if (value[path[0] ?? ''] === null) document.delete(path[0]);
      document.setIn(path, document.createNode(it));
    };
    const listed = document.get('mcpServers');
    if (config.client === 'Goose' || 'extensions' in value) {
      put(['extensions', name], {
        name,
        type: 'stdio',
        enabled: true,
        cmd: command,
        args,
        timeout: 300,
      });
    } else if (isSeq(listed)) listed.add(document.createNode({ name, command, args }));
    else if (isObject(value['mcpServers'])) put(['mcpServers', name], { command, args });
    else put(['mcpServers'], [{ name, command, args }]);
    return (
      mark +
      document.toString({ lineWidth: 0, flowCollectionPadding: false }).replace(/\r?\n/g, eol)
    );
  }
  const [section, entry] = inJson(config, value, command, args);
  const indent = /^[ \t]+(?=")/m.exec(body)?.[0] ?? '  ';
  const formattingOptions = {
    eol,
    insertSpaces: !indent.includes('\t'),
    tabSize: indent.includes('\t') ? 4 : indent.length,
  };
  const base = body.trim() === '' ? `{}${eol}` : body;
  return mark + applyEdits(base, modify(base, [...section, name], entry, { formattingOptions }));
}

function inJson(
  { client, path }: Config,
  value: JsonObject,
  command: string,
  args: string[],
): [string[], JsonObject] {
  const usual = { command, args };
  const isCode = client === 'VS Code' || (client === undefined && 'servers' in value);
  if (client === 'opencode' || /^opencode\.jsonc?$/.test(basename(path))) {
    return [['mcp'], { type: 'local', command: [command, ...args] }];
  }
  if (client === 'Zed' || 'context_servers' in value) return [['context_servers'], usual];
  if (!isCode) return [['mcpServers'], usual];
  const inSettings = 'mcp.servers' in value ? ['mcp.servers'] : ['mcp', 'servers'];
  return [
    basename(path) === 'settings.json' ? inSettings : ['servers'],
    { type: 'stdio', ...usual },
  ];
}
