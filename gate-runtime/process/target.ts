import { randomBytes } from 'node:crypto';
import { isIP } from 'node:net';

import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { requireProxy } from '../../src/core/http/proxy.js';
import { own } from '../../src/core/json/json.js';
import { normaliseEndpoint, splitEndpoint } from '../../src/core/manifest/endpoint.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import type { Home } from '../../src/core/storage/home.js';
import { quote } from '../../src/core/text/text.js';
import type { Routing } from '../guards/egress/dial.js';
import type { LaunchedSource } from '../instances/server.js';
import type { Builder } from '../workload/sources/program.js';
import type { TargetSettings } from './settings.js';

/* From what an operator wrote about a server to what the gate runtime takes. */

/** The command to launch, or nothing for a remote server. @throws `usage` unless it is one of them */
export function commandOf({
  command,
  url,
  port,
  headers,
  unconfined,
}: TargetSettings): string[] | undefined {
  if (url === undefined && !command?.length) {
    throw usage('Name the server: end with "-- COMMAND…" to launch one, or give --url URL.');
  }
  if (url !== undefined && (command?.length || port !== undefined || unconfined)) {
    throw usage('--url names a remote server. Leave out the command, --port and --unconfined.');
  }
  if (url === undefined && headers) throw usage('--header is for a remote server. Add --url.');
  return url === undefined ? command?.map(String) : undefined;
}

/** All of a launched source but its workload. */
export function launchOf(
  settings: TargetSettings,
  { env: declaredEnv = [], secrets = {} }: Manifest['server'] = {},
  home: Home,
  log: Log,
): Omit<LaunchedSource, 'workload' | 'loaded'> {
  const given = Object.entries(settings.env ?? {}).map(
    ([name, value]) => [name, String(value)] as const,
  );
  for (const [name] of given) {
    if (declaredEnv.includes(name) || own(secrets, name)) continue;
    log.warn(`The server gets ${quote(name)}, which its manifest does not list under server.env.`);
  }
  // A manifest could otherwise ask for acle's own token or passphrase.
  const inherited = declaredEnv.flatMap((name) => {
    const value = /^ACLE_/i.test(name) ? undefined : own(process.env, name);
    return value === undefined ? [] : [[name, value] as const];
  });
  const placeholders = Object.keys(secrets).map((name) => [name, placeholderOf(name)] as const);
  // With no sandbox nothing would put a secret in, so a value that is given for one is handed over.
  const chosen = settings.unconfined ? [...placeholders, ...given] : [...given, ...placeholders];
  return {
    kind: 'launched',
    env: Object.fromEntries([...inherited, ...chosen]),
    home,
    sandbox: settings.unconfined ? 'unconfined' : 'confined',
    port: settings.port,
    path: settings.path ?? '/mcp',
  };
}

export function routingOf({ resolve = {}, proxy }: TargetSettings): Routing {
  const mapped = Object.entries(resolve).map(([name, typed]): [string, string] => {
    const address = typed.replace(/^\[(.*)\]$/, '$1');
    if (isIP(address) !== 0) return [splitEndpoint(normaliseEndpoint(`${name}:1`)).host, address];
    const advice = 'Write --resolve NAME=ADDRESS, such as api.test=127.0.0.1, with no port.';
    throw usage(`${quote(typed)} is not an IP address. ${advice}`);
  });
  return {
    resolve: new Map(mapped),
    proxy: proxy === undefined ? undefined : requireProxy(proxy, '--proxy'),
  };
}

/** @param endpoints the server's own, as its manifest declares them */
export function builderOf(routing: Routing, endpoints: readonly string[] = []): Builder {
  return {
    endpoints,
    run: async (build, options) =>
      (await import('../instances/build.js')).runBuild(build, options, routing),
  };
}

/** Made anew for each gate process, so a placeholder that leaks is worth nothing elsewhere. */
const placeholders = new Map<string, string>();

export function placeholderOf(name: string): string {
  const placeholder = placeholders.get(name) ?? `acle_${randomBytes(18).toString('hex')}`;
  placeholders.set(name, placeholder);
  return placeholder;
}

function usage(why: string): AcleError {
  return new AcleError('usage', why);
}
