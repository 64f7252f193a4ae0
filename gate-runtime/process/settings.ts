import {
  type Static,
  type TInteger,
  type TOptional,
  type TString,
  type TUnion,
  Type,
} from '@sinclair/typebox';

import { AcleError } from '../../src/core/errors/errors.js';
import { isObject, own } from '../../src/core/json/json.js';
import { closed, mapOf, oneOf } from '../../src/core/json/shape.js';
import { Manifest } from '../../src/core/manifest/format.js';
import { bindPaths } from '../../src/core/manifest/paths.js';
import { Limits } from '../../src/core/mcp/limits.js';
import { quote, suggest } from '../../src/core/text/text.js';
import { RoleSettings } from './role-settings.js';

function text(description: string): TOptional<TString> {
  return Type.Optional(Type.String({ minLength: 1, description }));
}

function duration(description: string): TOptional<TString> {
  return Type.Optional(Type.String({ pattern: '^\\d{1,12} ?(ms|s|m|h|d)$', description }));
}

function address(description: string): TOptional<TUnion<[TString, TInteger]>> {
  return Type.Optional(
    Type.Union([Type.String({ minLength: 1 }), Type.Integer()], { description }),
  );
}

/** YAML reads `8080` and `true` as other things than text. */
const Word = Type.Union([Type.String(), Type.Number(), Type.Boolean()]);

/** Where a server is, and what it is given. */
const target = {
  command: Type.Optional(Type.Array(Word, { minItems: 1, description: 'The server to launch.' })),
  cwd: text("Where the command is looked up. The default is this file's folder."),
  port: Type.Optional(
    Type.Integer({ minimum: 1, maximum: 65_535, description: 'Where it listens in its sandbox.' }),
  ),
  path: Type.Optional(Type.String({ pattern: '^/', description: 'Its path there. Default /mcp.' })),
  url: text('A remote server, which is neither measured nor confined.'),
  headers: Type.Optional(
    mapOf(Word, 'For the remote server. ${NAME} is read from the environment.'),
  ),
  env: Type.Optional(mapOf(Word, "Values of the server's variables.")),
  secretFiles: Type.Optional(
    mapOf(Type.String({ minLength: 1 }), 'The file that holds each secret.'),
  ),
  vars: Type.Optional(
    mapOf(Type.String(), "The folder that each of the manifest's ${name}s means."),
  ),
  resolve: Type.Optional(mapOf(Type.String(), 'The address to dial for a name.')),
  proxy: text('An HTTP proxy, in place of HTTPS_PROXY and HTTP_PROXY.'),
  unconfined: Type.Optional(Type.Boolean({ description: 'Run the server with no sandbox.' })),
};
export const TargetSettings = closed(target);
export type TargetSettings = Static<typeof TargetSettings>;

const server = {
  manifest: text('A signed manifest: a file, or NAME@VERSION.'),
  ...target,
  policy: text("The provider's policy."),
  isolation: Type.Optional(oneOf(['per-paths', 'shared', 'per-tool', 'per-call'])),
  shareInstances: Type.Optional(
    Type.Boolean({ description: 'Let one instance serve different principals.' }),
  ),
  plainClients: Type.Optional(
    Type.Boolean({ description: 'Act as the Host for callers who bring only a token.' }),
  ),
  approvalWebhook: text('A URL that is told of each call that waits for approval.'),
  perUser: Type.Optional(
    closed(
      { secrets: Type.Array(Type.String(), { minItems: 1 }) },
      'The secrets that each caller stores for themselves.',
    ),
  ),
  revocationPoll: duration("How often the manifest's registry is asked. Default 60s."),
  revocationGrace: duration('How long that registry may be unreachable. Default 1d.'),
  ...RoleSettings.properties,
};
export const ServerSettings = closed(server);
export type ServerSettings = Static<typeof ServerSettings>;

/** `acle.yaml`. Each setting has a flag, which overrides it. */
export const Config = closed({
  format: Type.Literal(1),
  listen: address('HOST:PORT. Default: loopback.'),
  publicUrl: text('The URL by which clients reach the gate. It ends in /mcp.'),
  allowOrigins: Type.Optional(
    Type.Array(Type.String(), {
      description: 'The origins of the web pages that may call the gate.',
    }),
  ),
  adminListen: address('HOST:PORT of the admin routes. Default: any loopback port.'),
  metricsListen: address('HOST:PORT of the Prometheus metrics. Default: none.'),
  peerListen: address("HOST:PORT for a fleet's other replicas. Default: any port beside listen."),
  otlp: text('The URL of an OTLP/HTTP receiver of spans. Default: none.'),
  traceSample: Type.Optional(
    Type.Number({ minimum: 0, maximum: 1, description: 'The share of new traces to keep.' }),
  ),
  logFormat: Type.Optional(oneOf(['text', 'json'])),
  tls: Type.Optional(closed({ cert: Type.String(), key: Type.String() }, 'PEM files.')),
  ledger: text('A Redis URL, for a fleet. The default ledger is a file in the home.'),
  limits: Type.Optional(Type.Partial(Limits)),
  hostPolicy: text("The Host's policy, for acle invoke and acle connect."),
  combined: Type.Optional(
    Type.Boolean({ description: 'Also serve all servers at /mcp, as SERVER__NAME.' }),
  ),
  ...server,
  servers: Type.Optional(
    Type.Record(Type.String({ pattern: '^[a-z0-9][a-z0-9_-]*$' }), ServerSettings, {
      additionalProperties: false,
      minProperties: 1,
      description: 'Several servers, each at /NAME/mcp. Settings beside this are their defaults.',
    }),
  ),
});
export type Settings = Omit<Static<typeof Config>, 'format'>;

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

/** A configuration's `vars` are made absolute, as paths. `written` keeps them as they stood there. */
export interface Variables {
  readonly vars?: Readonly<Record<string, string>>;
  readonly written?: Readonly<Record<string, string>>;
}

/** The variables as the operator typed them, for those that are no paths. */
export function typedVars({ vars = {}, written }: Variables): Map<string, string> {
  const typed = ([name, value]: [string, string]): [string, string] => [
    name,
    value.startsWith('/') ? (own(written, name) ?? value) : value,
  ];
  return new Map(Object.entries(vars).map(typed));
}

/** Every path that the manifest lets the server or a tool read or write, with its variables bound. */
export function givenPaths(
  { vars = {} }: TargetSettings,
  { server = {}, tools }: Manifest,
): string[] {
  const paths = [server, ...Object.values(tools)].flatMap(({ reads = [], writes = [] }) =>
    reads.concat(writes),
  );
  return bindPaths(paths, new Map(Object.entries(vars)));
}

/**
 * Fills in `${NAME}` and `${NAME:-DEFAULT}` from acle's environment. `$${` gives a plain `${`.
 * `where` names the text in an error, which never repeats it: it may hold a secret.
 */
export function expandVariables(text: string, where: () => string): string {
  return text.replace(/\$\$\{|\$\{([^{}]*)\}/g, (_whole, inside: string | undefined) => {
    if (inside === undefined) return '${';
    const [, name, fallback] = /^(\w+)(?::-(.*))?$/s.exec(inside) ?? [];
    const found = name === undefined ? undefined : own(process.env, name);
    const value = found === '' ? (fallback ?? '') : (found ?? fallback);
    if (value !== undefined) return value;
    const cause =
      name === undefined
        ? 'has a ${…} that names no variable. Write ${NAME}'
        : `needs the variable ${name}. Set it`;
    throw new AcleError('usage', `${where()} ${cause}, or write $\${ for a plain \${.`);
  });
}
