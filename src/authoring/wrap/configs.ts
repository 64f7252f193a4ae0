import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';

import { projectConfigs, userConfigs } from '../../../gate-runtime/sandbox/client-configs.js';
import { readUserFile } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import {
  childPointer,
  isArray,
  isObject,
  type JsonObject,
  objectOf,
  valueAt,
} from '../../core/json/json.js';
import { isFile, isFolder, jsonOf, namesIn, realPath, stringOf } from '../../core/platform/disk.js';
import { ancestors } from '../../core/platform/paths.js';
import {
  CODEX,
  type Dialect,
  GOOSE,
  inUsualWords,
  OPENCODE,
  USUAL,
  ZED_NESTED,
} from './dialects.js';
import { parseDocument, syntaxOf } from './document.js';
import type { KeyPath } from './document-parts.js';
import { objectAt } from './editor.js';

/** Where the clients list servers, from the top of a file. */
const SECTIONS: readonly KeyPath[] = [
  ['mcpServers'],
  ['servers'],
  ['mcp', 'servers'],
  ['mcp.servers'],
  ['mcp_servers'],
  ['context_servers'],
  ['mcp'],
  ['extensions'],
];
const PLUGIN_FOLDER = '.claude-plugin';

export interface Config {
  /** With links followed, so that one file has one name. */
  readonly path: string;
  readonly client?: string;
  /** The folder that the file belongs to, unless it applies everywhere. */
  readonly project?: string;
  /** The folder of the Claude Code plugin that it belongs to. */
  readonly plugin?: string;
}

/** One server as a configuration lists it. */
export interface Entry {
  readonly config: Config;
  readonly name: string;
  readonly at: KeyPath;
  readonly project: string | undefined;
  readonly dialect: Dialect;
  /** In the usual words, whatever the dialect. */
  readonly fields: JsonObject;
}

/** The files and projects named, or else the user's files, the current project's and `others`. */
export function findConfigs(paths: readonly string[], cwd: string, others: string[]): Config[] {
  const ofProject = (folder: string): string[] => [
    ...projectConfigs(folder).map(({ path }) => path),
    ...continueBlocks(folder),
    ...ofPlugin(folder),
  ];
  const ofUser = [...userConfigs().map(({ path }) => path), ...continueBlocks(homedir())];
  const usual = [...ofUser, ...installedPlugins().flatMap(ofPlugin), ...others, ...ofProject(cwd)];
  const named = paths
    .map((path) => resolve(cwd, path))
    .flatMap((path) => (isFolder(path) ? ofProject(path).filter(isFile) : path));
  const found = (paths.length > 0 ? named : usual.filter(isFile)).map(describeConfig);
  return [...new Map(found.map((config) => [config.path, config])).values()];
}

function describeConfig(given: string): Config {
  const path = realPath(given) ?? given;
  const user = userConfigs().find((it) => (realPath(it.path) ?? it.path) === path);
  if (user) return { path, client: user.client };
  const folders = ancestors(dirname(given)).slice(0, 3);
  const plugin = folders.slice(0, 2).find((folder) => ofPlugin(folder).includes(given));
  // A plugin's own repository may be a project too, and then its file has no placeholder for it.
  if (plugin && plugin !== process.cwd()) return { path, client: 'Claude Code plugin', plugin };
  for (const project of folders) {
    const client = continueBlocks(project).includes(given)
      ? 'Continue'
      : projectConfigs(project).find((it) => it.path === given)?.client;
    if (client) return project === homedir() ? { path } : { path, client, project, plugin };
  }
  return { path, plugin };
}

function continueBlocks(folder: string): string[] {
  const blocks = join(folder, '.continue', 'mcpServers');
  return namesIn(blocks)
    .filter((name) => /\.(ya?ml|json)$/.test(name))
    .map((name) => join(blocks, name));
}

function installedPlugins(): string[] {
  const settings = process.env['CLAUDE_CONFIG_DIR'] || join(homedir(), '.claude');
  const { plugins } = jsonOf(join(settings, 'plugins', 'installed_plugins.json'));
  return Object.values(objectOf(plugins))
    .flat()
    .flatMap((install) => stringOf(objectOf(install)['installPath']) ?? []);
}

/** The files in which a plugin may list servers. A folder that is no plugin has none. */
function ofPlugin(folder: string): string[] {
  const description = join(folder, PLUGIN_FOLDER, 'plugin.json');
  if (!isFile(description) && !installedPlugins().includes(folder)) return [];
  const { mcpServers: named } = jsonOf(description);
  const files = ['.mcp.json', ...[named].flat().filter((it) => typeof it === 'string')];
  return [...files.map((it) => resolve(folder, it)), ...(isObject(named) ? [description] : [])];
}

/** The text keeps its byte order mark, so it encodes back to the same bytes. */
export async function readConfig({ path }: Config): Promise<string> {
  const bytes = await readUserFile(path, 'client configuration');
  const text = bytes.toString();
  if (!bytes.includes(0) && Buffer.from(text).equals(bytes)) return text;
  const cause = `${path} is not UTF-8 text, which is what clients read.`;
  throw new AcleError('input_invalid', `${cause} It was left untouched. Save it as UTF-8.`);
}

export function entriesOf(config: Config, text: string): Entry[] {
  const { value } = parseDocument(text, config.path);
  const listed = (section: KeyPath, project: string | undefined): Entry[] => {
    const servers = valueAt(value, section.reduce(childPointer, ''));
    // Continue has a list, in which each entry holds its name.
    const isList = isArray(servers) && syntaxOf(config.path) === 'yaml';
    return Object.entries(isList ? servers : objectOf(servers)).flatMap(([key, written]) => {
      const found = isObject(written) && locate(config, [...section, key], written);
      const name = isList ? (stringOf(objectOf(written)['name']) ?? key) : key;
      if (!found) return [];
      const fields = inUsualWords(objectAt(value, found.at), found.dialect);
      return { config, name, project, ...found, fields };
    });
  };
  // A plugin's file may list its servers at the top.
  const isFlat = config.plugin !== undefined && value['mcpServers'] === undefined;
  if (isFlat) return listed([], undefined);
  // Claude Code keeps a user's servers for one project in the user's file.
  const projects = Object.keys(objectOf(value['projects']));
  return [
    ...SECTIONS.flatMap((section) => listed(section, config.project)),
    ...projects.flatMap((project) => listed(['projects', project, 'mcpServers'], project)),
  ];
}

/** Where an entry's command stands and in whose words, unless this is no server's entry. */
function locate(
  { path }: Config,
  at: KeyPath,
  { type, command }: JsonObject,
): Pick<Entry, 'at' | 'dialect'> | undefined {
  const section = at.slice(0, -1).join('/');
  const isOfType = (types: RegExp): boolean => types.test(stringOf(type) ?? '');
  if (at[0] === 'mcp' && isOfType(/^(local|remote)$/)) return { at, dialect: OPENCODE };
  if (section === 'mcp') return undefined;
  if (section === 'extensions') {
    return isOfType(/^(stdio|sse|streamable_http)$/) ? { at, dialect: GOOSE } : undefined;
  }
  if (isObject(command)) return { at: [...at, 'command'], dialect: ZED_NESTED };
  return { at, dialect: syntaxOf(path) === 'toml' ? CODEX : USUAL };
}
