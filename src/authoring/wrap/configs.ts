import { homedir } from 'node:os';
import { basename, dirname, resolve } from 'node:path';

import { projectConfigs, userConfigs } from '../../../gate-runtime/sandbox/client-configs.js';
import { readUserFile } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { isObject, type JsonObject, objectOf, own } from '../../core/json/json.js';
import { isFile, isFolder, realPath } from '../../core/platform/disk.js';
import { type KeyPath, parseDocument } from './document.js';

/** Where the clients list servers, from the top of a file. */
const SECTIONS: readonly KeyPath[] = [
  ['mcpServers'],
  ['servers'],
  ['mcp', 'servers'],
  ['mcp.servers'],
  ['mcp_servers'],
];

export interface Config {
  /** With links followed, so that one file has one name. */
  readonly path: string;
  readonly client?: string;
  /** The folder that the file belongs to, unless it applies everywhere. */
  readonly project?: string;
}

/** One server as a configuration lists it. */
export interface Entry {
  readonly config: Config;
  readonly name: string;
  readonly at: KeyPath;
  readonly project: string | undefined;
  readonly fields: JsonObject;
}

/** The files and projects named, or else the user's files, the current project's and `others`. */
export function findConfigs(paths: readonly string[], cwd: string, others: string[]): Config[] {
  const ofProject = (folder: string): string[] => projectConfigs(folder).map(({ path }) => path);
  const usual = [...userConfigs().map(({ path }) => path), ...others, ...ofProject(cwd)];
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
  const project = basename(given) === '.mcp.json' ? dirname(given) : dirname(dirname(given));
  const client = projectConfigs(project).find((it) => it.path === given)?.client;
  return client && project !== homedir() ? { path, client, project } : { path };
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
    const servers = section.reduce((parent, key) => objectOf(own(parent, key)), value);
    return Object.entries(servers).flatMap(([name, fields]) =>
      isObject(fields) ? { config, name, at: [...section, name], project, fields } : [],
    );
  };
  // Claude Code keeps a user's servers for one project in the user's file.
  const projects = Object.keys(objectOf(value['projects']));
  return [
    ...SECTIONS.flatMap((section) => listed(section, config.project)),
    ...projects.flatMap((project) => listed(['projects', project, 'mcpServers'], project)),
  ];
}
