import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { Type } from '@sinclair/typebox';

import { jsonLocator, requireShape } from '../config/faults.js';
import { parseUserJson, readUserText } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { isArray, type Json, type JsonObject, objectOf, stringifyJson } from '../json/json.js';
import { AnyObject, oneOf, Shape } from '../json/shape.js';
import type { Manifest } from '../manifest/format.js';
import { quote } from '../text/text.js';
import { type Pointer, PUBLISHER_META } from './entry.js';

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
  return { serverJson: objectOf(serverJson), packageJson: objectOf(packageJson) };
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
    description: manifest.description ?? packageJson['description'],
    ...given,
    version: manifest.version,
    ...(packages.length > 0 && { packages }),
    _meta: { ...meta, [PUBLISHER_META]: fitted(objectOf(meta[PUBLISHER_META]), pointer) },
  };
  const faults = [
    ...serverFaults(server, manifest),
    ...packageFaults(manifest, packageJson),
    ...ownerFaults(manifest.name, githubOwner ?? repositoryOwner(packageJson)),
  ];
  if (faults.length === 0) return server;
  const message = `The MCP registry would refuse this release:\n- ${faults.join('\n- ')}`;
  throw new AcleError('publish_refused', message, { faults });
}

/** Why a registry can't hold this version, if it can't. */
export function versionFault(version: string): string | undefined {
  const isRange = /^[\^~<>=]|\|\||^[^-+]*\.[x*](\.|$)|^[x*]$/i.test(version);
  if (!isRange && !/^(latest|\.\.?)$|[\s\p{C}]/u.test(version)) return undefined;
  return `The version ${quote(version)} is not one exact version. Write one such as 1.2.0.`;
}

function packagesOf(manifest: Manifest, { serverJson, packageJson }: Project): readonly Json[] {
  const listed = isArray(serverJson['packages']) ? serverJson['packages'] : [];
  const release = releaseOf(manifest, packageJson);
  if (!release) return listed;
  const { registry: registryType, name: identifier, version } = release;
  const isOurs = (item: Json): boolean => objectOf(item)['identifier'] === identifier;
  return listed.some(isOurs)
    ? listed.map((item) => (isOurs(item) ? { ...objectOf(item), version } : item))
    : [...listed, { registryType, identifier, version, transport: { type: 'stdio' } }];
}

function releaseOf(
  { workload }: Manifest,
  packageJson: JsonObject,
): { registry: string; name: string; version: string } | undefined {
  if (!workload || workload.package) return workload?.package;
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

function* packageFaults(manifest: Manifest, packageJson: JsonObject): Generator<string> {
  const release = releaseOf(manifest, packageJson);
  if (release?.registry !== 'npm' || release.name !== packageJson['name']) return;
  if (packageJson['mcpName'] !== manifest.name) {
    yield `package.json needs "mcpName": ${quote(manifest.name)}, case included, before "npm publish".`;
  }
  if (packageJson['version'] !== manifest.version || release.version !== manifest.version) {
    yield `package.json and the manifest must have the same version, ${quote(manifest.version)}.`;
  }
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
