import { join } from 'node:path';

import { getStaticTOMLValue, parseTOML } from 'toml-eslint-parser';

import { readUserText } from '../config/user-file.js';
import { AcleError, messageOf } from '../errors/errors.js';
import { type JsonObject, objectOf, stringsOf, valueAt } from '../json/json.js';
import { isFile, stringOf, textOf } from '../platform/disk.js';
import { quote } from '../text/text.js';

/** What a pyproject.toml says of its package. */
export interface PythonProject {
  readonly name: string;
  /** Absent if the build works it out. */
  readonly version: string | undefined;
  readonly description: string | undefined;
  /** What PyPI will show as the description. Absent if the build works it out. */
  readonly readme: string | undefined;
  /** `module:function`, by command. */
  readonly scripts: ReadonlyMap<string, string>;
  readonly isPrivate: boolean;
}

/** PEP 503. */
export function normalName(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, '-');
}

export async function readPythonProject(folder: string): Promise<PythonProject | undefined> {
  const path = join(folder, 'pyproject.toml');
  if (!isFile(path)) return undefined;
  const all = parse(await readUserText(path, 'file'), path);
  const project = { ...objectOf(valueAt(all, '/tool/poetry')), ...objectOf(all['project']) };
  const { name, version, description, readme, scripts, dynamic, classifiers } = project;
  if (typeof name !== 'string') return undefined;
  const files =
    typeof readme === 'string' ? [readme] : stringsOf([objectOf(readme)['file'] ?? readme].flat());
  const text =
    stringOf(objectOf(readme)['text']) ?? files.map((it) => textOf(join(folder, it))).join('\n');
  const commands = Object.entries(objectOf(scripts)).map(
    ([it, to]) => [it, stringOf(to) ?? ''] as const,
  );
  const isDynamic = (key: string): boolean => stringsOf(dynamic).includes(key);
  return {
    name: normalName(name),
    version: isDynamic('version') ? undefined : stringOf(version),
    description: stringOf(description),
    readme: isDynamic('readme') && readme === undefined ? undefined : text,
    scripts: new Map(commands),
    isPrivate: stringsOf(classifiers).some((it) => it.startsWith('Private ::')),
  };
}

/** The server names that a README claims, as the MCP registry reads them. */
export function claimedNames(readme: string): string[] {
  const claims = readme.matchAll(/mcp-name: ([\w./-]+?)(?=--!?>|[^\w./-]|$)/g);
  return [...claims].map(([, name = '']) => name);
}

function parse(text: string, path: string): JsonObject {
  try {
    return getStaticTOMLValue(parseTOML(text, { tomlVersion: '1.1' })) as JsonObject;
  } catch (error) {
    throw new AcleError(
      'input_invalid',
      `${path} is not TOML: ${quote(messageOf(error))}. Correct it.`,
    );
  }
}
