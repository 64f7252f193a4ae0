import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';

import { readYaml } from '../../src/core/config/yaml.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { childPointer, isArray, isObject, type Json } from '../../src/core/json/json.js';
import { Shape } from '../../src/core/json/shape.js';
import { namedRelease } from '../../src/core/manifest/reference.js';
import {
  Config,
  expandVariables,
  type ServerSettings,
  type Settings,
  type Variables,
} from './settings.js';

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
    return mapValues(node, (it, key) => expand(it, childPointer(at, key)));
  };
  const value = expand(written, '') as typeof written;
  const folder = dirname(resolve(path));
  const { format: _format, servers, tls, hostPolicy, ...rest } = value;
  const single = (['manifest', 'command', 'url'] as const).find((key) => rest[key] !== undefined);
  if (servers && single) {
    const advice = 'Move it under one of the servers.';
    const cause = `${placeOf(`/${single}`)}: "${single}" can't stand beside "servers".`;
    throw new AcleError('input_invalid', `${cause} ${advice}`);
  }
  return {
    ...rest,
    ...located(folder, { cwd: '.', ...rest }),
    hostPolicy: hostPolicy && resolve(folder, hostPolicy),
    tls: tls && { cert: resolve(folder, tls.cert), key: resolve(folder, tls.key) },
    servers: servers && mapValues(servers, (server) => located(folder, server)),
  };
}

function located(folder: string, server: ServerSettings): ServerSettings & Variables {
  const { manifest, policy, cwd, vars, secretFiles, serviceCa } = server;
  const from = (path: string): string =>
    path === '' || path.startsWith('~') ? path : resolve(folder, path);
  return {
    ...server,
    serviceCa: serviceCa && resolve(folder, serviceCa),
    manifest:
      manifest &&
      (namedRelease(manifest) && !existsSync(from(manifest)) ? manifest : from(manifest)),
    policy: policy && from(policy),
    cwd: cwd && from(cwd),
    secretFiles: secretFiles && mapValues(secretFiles, from),
    vars: vars && mapValues(vars, from),
    ...(Object.values(vars ?? {}).some((it) => from(it) !== it) && { written: vars }),
  };
}

function mapValues<A, B>(
  map: Record<string, A>,
  change: (value: A, key: string) => B,
): Record<string, B> {
  return Object.fromEntries(Object.entries(map).map(([key, value]) => [key, change(value, key)]));
}
