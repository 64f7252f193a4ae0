import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { getStaticTOMLValue, parseTOML } from 'toml-eslint-parser';

import { orUndefined } from '../../../../src/core/errors/errors.js';
import { isArray, type Json, type JsonObject, objectOf } from '../../../../src/core/json/json.js';
import { isFile, isFolder, stringOf, textOf } from '../../../../src/core/platform/disk.js';
import { ancestors } from '../../../../src/core/platform/paths.js';

/** A folder with a pyproject.toml, and the folder of its workspace's lock file. */
export interface Project {
  readonly folder: string;
  readonly root: string;
}

export function findProject(from: string): Project | undefined {
  const folders = ancestors(from).filter((folder) => isFile(join(folder, 'pyproject.toml')));
  const isWorkspace = (at: string): boolean => tableIn(at, 'tool', 'uv')['workspace'] !== undefined;
  const [folder] = folders;
  if (folder === undefined) return undefined;
  // uv itself is left to say what is wrong with a file that doesn't parse.
  const isProject = /^\W*\[project\b/m.test(textOf(join(folder, 'pyproject.toml')));
  if (!isProject && !isWorkspace(folder)) return undefined;
  return { folder, root: folders.find(isWorkspace) ?? folder };
}

/** The block in which a script names its own dependencies (PEP 723). */
export function inlineMetadata(script: string): string | undefined {
  return /^# \/\/\/ script\r?\n(#.*\r?\n)+?# \/\/\/\r?$/m.exec(textOf(script))?.[0];
}

export function nameOfProject(folder: string): string {
  return stringOf(tableIn(folder, 'project')['name']) ?? '';
}

/**
 * Writes what an editable install of a folder would leave in an environment. The real one would
 * run the project's build backend.
 */
export function writeEditable(folder: string, site: string): void {
  const project = tableIn(folder, 'project');
  const stem = nameOfProject(folder)
    .toLowerCase()
    .replace(/[^a-z\d]+/g, '_');
  const version = /^[\w.!+]+$/.exec(stringOf(project['version']) ?? '')?.[0] ?? '0';
  const line = (value: Json | undefined): string => (stringOf(value) ?? '').replace(/\s+/g, ' ');
  const points = Object.entries({
    ...objectOf(project['entry-points']),
    console_scripts: project['scripts'],
  }).flatMap(([group, members]) => [
    `[${line(group)}]`,
    ...Object.entries(objectOf(members)).map(([name, to]) => `${line(name)} = ${line(to)}`),
  ]);
  const { dependencies } = project;
  const files = {
    METADATA: [
      ...['Metadata-Version: 2.1', `Name: ${line(project['name'])}`, `Version: ${version}`],
      `Summary: ${line(project['description'])}`,
      ...(isArray(dependencies) ? dependencies : []).map((it) => `Requires-Dist: ${line(it)}`),
    ],
    'entry_points.txt': points,
    'direct_url.json': ['{"dir_info": {"editable": true}}'],
    RECORD: [`${stem}.pth,,`],
  };
  const info = join(site, `${stem}-${version}.dist-info`);
  mkdirSync(info, { recursive: true });
  for (const [name, lines] of Object.entries(files)) {
    writeFileSync(join(info, name), `${lines.join('\n')}\n`);
  }
  writeFileSync(join(site, `${stem}.pth`), `${importRootOf(folder)}\n`);
}

function importRootOf(folder: string): string {
  const named = tableIn(folder, 'tool', 'uv', 'build-backend')['module-root'];
  const mapped = tableIn(folder, 'tool', 'setuptools', 'package-dir')[''];
  const [script] = Object.values(objectOf(tableIn(folder, 'project')['scripts']));
  // Some projects import from a package that is itself called src.
  const usual = stringOf(script)?.startsWith('src.') ? '' : 'src';
  const root = join(folder, stringOf(named) ?? stringOf(mapped) ?? usual);
  return isFolder(root) ? root : folder;
}

function tableIn(folder: string, ...keys: string[]): JsonObject {
  const text = textOf(join(folder, 'pyproject.toml')).replace(/^\uFEFF/, '');
  const all = orUndefined(() => getStaticTOMLValue(parseTOML(text)) as JsonObject);
  return keys.reduce((table, key) => objectOf(table[key]), all ?? {});
}
