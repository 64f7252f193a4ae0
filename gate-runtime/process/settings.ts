import {
  type Static,
  type TInteger,
  type TOptional,
  type TString,
  type TUnion,
  Type,
} from '@sinclair/typebox';

import { closed, mapOf, oneOf } from '../../src/core/json/shape.js';
import { Limits } from '../../src/core/mcp/limits.js';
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
  proxy: text('An HTTP proxy for public destinations.'),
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
