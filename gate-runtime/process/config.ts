import { dirname, resolve } from 'node:path';

import { readYaml } from '../../src/core/config/yaml.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { isArray, isObject, type Json } from '../../src/core/json/json.js';
import { childPointer } from '../../src/core/json/pointer.js';
import { Shape } from '../../src/core/json/shape.js';
import { splitRelease } from '../../src/core/manifest/reference.js';
import { quote, suggest } from '../../src/core/text/text.js';
import { roleSettingsFrom } from './role-settings.js';
import { Config, type ServerSettings, type Settings } from './settings.js';
import { expandVariables } from './variables.js';

const configShape = new Shape(Config);

/** What a server is handed as text. YAML would turn `1.10` into 1.1, and `0755` into 755. */
const TEXT = /^(\/servers\/[^/]+)?\/(command|env|headers|vars)\/[^/]+$/;

/**
 * Reads `acle.yaml`, with its variables filled in. Its relative paths start at its own folder.
 * `isUnused` says which JSON Pointers this command won't read, so their variables need no values.
 */
export async function readConfig(
  path: string,
  isUnused: (pointer: string) => boolean = () => false,
): Promise<Settings> {
  const { value: written, placeOf } = await readYaml(path, 'configuration', configShape, TEXT);
  const expand = (node: Json | undefined, at: string): Json | undefined => {
    // Headers are filled in later, together with those of --header.
    if (isUnused(at) || /^(\/servers\/[^/]+)?\/headers$/.test(at)) return node;
    if (typeof node === 'string') return expandVariables(node, () => `${placeOf(at)}: This value`);
    if (isArray(node)) return node.map((item, index) => expand(item, `${at}/${index}`) ?? null);
    if (!isObject(node)) return node;
    const members = Object.entries(node).map(([key, it]) => [
      key,
      expand(it, childPointer(at, key)),
    ]);
    return Object.fromEntries(members) as Json;
  };
  const value = expand(written, '') as typeof written;
  const folder = dirname(resolve(path));
  const { format: _format, servers, tls, hostPolicy, ...rest } = value;
  const single = (['manifest', 'command', 'url'] as const).find((key) => rest[key] !== undefined);
  if (servers && single) {
    const advice = 'Move it under one of the servers.';
    throw new AcleError(
      'input_invalid',
      `${placeOf(`/${single}`)}: "${single}" can't stand beside "servers". ${advice}`,
    );
  }
  return {
    ...rest,
    ...located(folder, { cwd: '.', ...rest }),
    hostPolicy: hostPolicy && resolve(folder, hostPolicy),
    tls: tls && { cert: resolve(folder, tls.cert), key: resolve(folder, tls.key) },
    servers: servers && mapValues(servers, (server) => located(folder, server)),
  };
}

/** `over` wins, member by member where both hold a map. What is undefined there is not set. */
export function overlay<T extends object>(under: T, over: T): T {
  const merged = new Map<string, unknown>(Object.entries(under));
  for (const [key, value] of Object.entries(over)) {
    const old = merged.get(key);
    if (value !== undefined)
      merged.set(key, isObject(old) && isObject(value) ? overlay(old, value) : value);
  }
  return Object.fromEntries(merged) as T;
}

/** Each server by its name. The only server of a gate has the empty name. */
export function serversOf({ servers, ...shared }: Settings): [string, ServerSettings][] {
  if (servers === undefined) return [['', shared]];
  return Object.entries(servers).map(([name, own]) => [name, overlay<ServerSettings>(shared, own)]);
}

/** The server that `--server` names, which may be left out if there is only one. */
export function chosenServer(settings: Settings, chosen: string | undefined): ServerSettings {
  const servers = new Map(serversOf(settings));
  const server = servers.get(chosen ?? (servers.size === 1 ? ([...servers.keys()][0] ?? '') : ''));
  if (server) return server;
  const names = [...servers.keys()].filter(Boolean);
  const cause =
    chosen === undefined
      ? 'The configuration has several servers.'
      : `There is no server ${quote(chosen)}.${suggest(chosen, names)}`;
  const advice =
    names.length > 0 ? `Give --server with one of: ${names.join(', ')}.` : 'Leave out --server.';
  throw new AcleError('usage', `${cause} ${advice}`);
}

function located(folder: string, server: ServerSettings): ServerSettings {
  const { manifest, policy, cwd, vars, secretFiles } = server;
  const from = (path: string): string =>
    path === '' || path.startsWith('~') ? path : resolve(folder, path);
  return {
    ...server,
    ...roleSettingsFrom(folder, server),
    manifest: manifest && (splitRelease(manifest) ? manifest : from(manifest)),
    policy: policy && from(policy),
    cwd: cwd && from(cwd),
    secretFiles: secretFiles && mapValues(secretFiles, from),
    vars: vars && mapValues(vars, from),
  };
}

function mapValues<A, B>(map: Record<string, A>, change: (value: A) => B): Record<string, B> {
  return Object.fromEntries(Object.entries(map).map(([key, value]) => [key, change(value)]));
}
