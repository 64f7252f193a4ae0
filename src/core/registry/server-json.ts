import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { Type } from '@sinclair/typebox';

import { jsonLocator, requireShape } from '../config/faults.js';
import { parseUserJson, readUserText } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { isArray, type Json, type JsonObject, objectOf, own, stringifyJson } from '../json/json.js';
import { AnyObject, oneOf, Shape } from '../json/shape.js';
import type { Manifest } from '../manifest/format.js';
import { namesIn, stringOf, textOf } from '../platform/disk.js';
import { quote } from '../text/text.js';
import { type Pointer, PUBLISHER_META } from './entry.js';
import { itemsOf, listingFaults } from './listing-rules.js';
import { claimedNames, normalName, type PythonProject, readPythonProject } from './pyproject.js';

export const SERVER_SCHEMA =
  'https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json';
export const MAX_DESCRIPTION = 100;

const MAX_META_BYTES = 4096;

const text = Type.String({ minLength: 1 });

/** What the registry requires of the parts that an author adds. Unknown members pass through. */
const shape = new Shape(
  Type.Object({
    title: Type.Optional(Type.String({ minLength: 1, maxLength: 100 })),
    repository: Type.Optional(Type.Object({ url: text, source: text })),
    packages: Type.Optional(
      Type.Array(
        Type.Object({
          registryType: text,
          identifier: text,
          transport: Type.Object({ type: oneOf(['stdio', 'streamable-http', 'sse']) }),
        }),
      ),
    ),
    remotes: Type.Optional(
      Type.Array(Type.Object({ type: oneOf(['streamable-http', 'sse']), url: text })),
    ),
    _meta: Type.Optional(AnyObject),
  }),
);

/** The author's files beside the manifest. Either may be empty. */
export interface Project {
  readonly serverJson: JsonObject;
  readonly packageJson: JsonObject;
  readonly python?: PythonProject;
  /** The texts in which other kinds of package claim the server's name, by kind. */
  readonly claims?: Readonly<Record<string, string | undefined>>;
}

export async function readProject(serverJsonPath: string): Promise<Project> {
  const read = async (path: string): Promise<[string, Json]> => {
    const source = existsSync(path) ? await readUserText(path, 'file') : '{}';
    return [source, await parseUserJson(source, path)];
  };
  const [source, serverJson] = await read(serverJsonPath);
  const [, packageJson] = await read(join(dirname(serverJsonPath), 'package.json'));
  const locate = async (pointer: string): Promise<string> =>
    `${serverJsonPath}:${(await jsonLocator(source))(pointer)}`;
  await requireShape(shape, serverJson, 'input_invalid', locate);
  const folder = dirname(serverJsonPath);
  const beside = (pattern: RegExp): string | undefined => {
    const found = namesIn(folder).filter((it) => pattern.test(it));
    return found.length > 0 ? found.map((it) => textOf(join(folder, it))).join('\n') : undefined;
  };
  const readme = beside(/^readme(\.\w+)?$/i);
  const claims = {
    nuget: beside(/\.[cf]sproj$/) && (readme ?? ''),
    cargo: beside(/^Cargo\.toml$/) && (readme ?? ''),
    oci: beside(/^(Docker|Container)file$/),
  };
  const python = await readPythonProject(folder);
  return { serverJson: objectOf(serverJson), packageJson: objectOf(packageJson), python, claims };
}

/**
 * The author's `server.json` with this release's version, package and pointer. Every fault that
 * the registry would find only after the npm release is reported here, all at once.
 */
export function buildServerJson(
  manifest: Manifest,
  pointer: Pointer,
  project: Project,
  githubOwner?: string,
): JsonObject {
  const { serverJson: given, packageJson } = project;
  const packages = packagesOf(manifest, project);
  const meta = objectOf(given['_meta']);
  const server = {
    $schema: SERVER_SCHEMA,
    name: manifest.name,
    description: manifest.description ?? packageJson['description'] ?? project.python?.description,
    ...given,
    version: manifest.version,
    ...(packages.length > 0 && { packages }),
    _meta: { ...meta, [PUBLISHER_META]: fitted(objectOf(meta[PUBLISHER_META]), pointer) },
  };
  const faults = [
    ...serverFaults(server, manifest),
    ...listingFaults(server),
    ...packageFaults(manifest, project),
    ...itemsOf(packages).flatMap((item) => claimFault(item, manifest.name, project) ?? []),
    ...ownerFaults(manifest.name, githubOwner ?? repositoryOwner(packageJson)),
  ];
  if (faults.length === 0) return server;
  throw wouldRefuse(faults);
}

export function wouldRefuse(faults: string[]): AcleError {
  const message = `The MCP registry would refuse this release:\n- ${faults.join('\n- ')}`;
  return new AcleError('publish_refused', message, { faults });
}

/** Why a registry can't hold this version, if it can't. */
export function versionFault(version: string): string | undefined {
  const isRange = /^[\^~<>=]|\|\||^[^-+]*\.[x*](\.|$)|^[x*]$/i.test(version);
  if (!isRange && !/^(latest|\.\.?)$|[\s\p{C}]/u.test(version)) return undefined;
  return `The version ${quote(version)} is not one exact version. Write one such as 1.2.0.`;
}

function packagesOf(manifest: Manifest, project: Project): readonly Json[] {
  const { serverJson } = project;
  const [release, was] = [releaseOf(manifest, project), stringOf(serverJson['version'])];
  const isOurs = (item: JsonObject): boolean =>
    item['registryType'] === release?.registry && isNamed(item, release?.name);
  // A package that had the server's last version moves on with it.
  const moved = (item: JsonObject): JsonObject => {
    if (isOurs(item)) return { ...item, version: release?.version };
    const { registryType: type, identifier, version } = item;
    if (was === undefined || type === 'mcpb') return item;
    if (type !== 'oci') return version === was ? { ...item, version: manifest.version } : item;
    const [, image = '', tag] = /^(.*:v?)([^:/]+)$/.exec(stringOf(identifier) ?? '') ?? [];
    return tag === was ? { ...item, identifier: image + manifest.version } : item;
  };
  const listed = itemsOf(serverJson['packages']);
  if (!release || listed.some(isOurs)) return listed.map(moved);
  const { registry: registryType, name: identifier, version } = release;
  return [
    ...listed.map(moved),
    { registryType, identifier, version, transport: { type: 'stdio' } },
  ];
}

function isNamed({ registryType, identifier }: JsonObject, name: Json | undefined): boolean {
  return (registryType === 'pypi' ? normalName(stringOf(identifier) ?? '') : identifier) === name;
}

function releaseOf(
  { workload, launch }: Manifest,
  { packageJson, python }: Project,
): { registry: string; name: string; version: string } | undefined {
  if (!workload || workload.package) return workload?.package;
  if (launch) return { ...launch, name: launch.package };
  if (python?.version && !python.isPrivate && workload.files.some((it) => it.endsWith('.py'))) {
    return { registry: 'pypi', name: python.name, version: python.version };
  }
  const { name, version } = packageJson;
  const isPublished = packageJson['private'] !== true && workload.files.includes('package.json');
  return isPublished && typeof name === 'string' && typeof version === 'string'
    ? { registry: 'npm', name, version }
    : undefined;
}

/** Drops endpoints from the pointer's summary until the registry will keep it. */
function fitted(others: JsonObject, pointer: Pointer): JsonObject {
  const meta = { ...others, acle: pointer };
  const { endpoints, moreEndpoints } = pointer;
  if (storedSize(meta) <= MAX_META_BYTES || endpoints.length <= 1) return meta;
  return fitted(others, {
    ...pointer,
    endpoints: endpoints.slice(0, -1),
    moreEndpoints: moreEndpoints + 1,
  });
}

/** As Go encodes it, which escapes a few more characters. */
function storedSize(value: Json): number {
  return Buffer.byteLength(stringifyJson(value).replace(/[<>&\u2028\u2029]/g, '\\u0000'));
}

function* serverFaults(server: JsonObject, { name, version }: Manifest): Generator<string> {
  const { description } = server;
  const length = typeof description === 'string' ? Array.from(description).length : 0;
  if (server['name'] !== name)
    yield `The name in server.json must be ${quote(name)}, case included.`;
  if (length === 0 || length > MAX_DESCRIPTION) {
    yield `The description has ${length} characters. Give server.json one of 1 to ${MAX_DESCRIPTION}.`;
  }
  const packages = isArray(server['packages']) ? server['packages'] : [];
  for (const it of new Set([version, ...packages.map((item) => objectOf(item)['version'])])) {
    const fault = typeof it === 'string' && versionFault(it);
    if (fault) yield fault;
  }
  const size = storedSize(objectOf(server['_meta'])[PUBLISHER_META] ?? {});
  if (size > MAX_META_BYTES) {
    yield `The publisher's _meta has ${size} bytes. Shorten it, or the URL, to ${MAX_META_BYTES}.`;
  }
}

function* packageFaults(manifest: Manifest, project: Project): Generator<string> {
  const { name, version } = manifest;
  const [release, was] = [releaseOf(manifest, project), stringOf(project.serverJson['version'])];
  const [file, local] =
    release?.registry === 'npm'
      ? ['package.json', project.packageJson]
      : ['pyproject.toml', project.python];
  const isBeside = release !== undefined && release.name === local?.name;
  if (isBeside && ((local.version ?? version) !== version || release.version !== version)) {
    yield `${file} and the manifest must have the same version, ${quote(version)}.`;
  }
  const isStale = ({ registryType, identifier }: JsonObject): boolean =>
    registryType === 'mcpb' &&
    was !== version &&
    stringOf(identifier)?.includes(`${was}/`) === true;
  if (itemsOf(project.serverJson['packages']).some(isStale)) {
    yield `The mcpb package is still that of ${quote(was ?? '')}. Give the URL and fileSha256 of ${name} ${quote(version)}.`;
  }
}

/** Each package must name its server. That can be checked where its sources lie beside server.json. */
function claimFault(
  item: JsonObject,
  name: string,
  { packageJson, python, claims }: Project,
): string | undefined {
  const type = stringOf(item['registryType']) ?? '';
  if (type === 'npm') {
    if (!isNamed(item, packageJson['name']) || packageJson['mcpName'] === name) return undefined;
    return `package.json needs "mcpName": ${quote(name)}, case included, before "npm publish".`;
  }
  const text = type === 'pypi' && isNamed(item, python?.name) ? python?.readme : own(claims, type);
  if (text === undefined) return undefined;
  if (type === 'oci') {
    const [, label] =
      /io\.modelcontextprotocol\.server\.name"?[= ]+["']?([^\s"']+)/.exec(text) ?? [];
    if (label === name || label?.includes('$')) return undefined;
    return `The image needs LABEL io.modelcontextprotocol.server.name=${quote(name)} before it is pushed.`;
  }
  if (claimedNames(text).includes(name)) return undefined;
  const where =
    type === 'pypi'
      ? 'The README that pyproject.toml names as its "readme"'
      : `The ${type} package's README`;
  return `${where} needs the line "mcp-name: ${name}", case included, before the package is released.`;
}

function* ownerFaults(name: string, owner: string | undefined): Generator<string> {
  const claimed = /^io\.github\.([^/]+)\//.exec(name)?.[1];
  if (owner !== undefined && claimed !== owner && claimed?.toLowerCase() === owner.toLowerCase()) {
    yield `The namespace must be spelt as GitHub spells the owner: ${quote(`io.github.${owner}`)}.`;
  }
}

function repositoryOwner({ repository }: JsonObject): string | undefined {
  const url = typeof repository === 'string' ? repository : objectOf(repository)['url'];
  return typeof url === 'string' ? /github(?:\.com)?[:/]([\w-]+)\//.exec(url)?.[1] : undefined;
}
