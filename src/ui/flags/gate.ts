import { resolve } from 'node:path';

import { Flags, type Interfaces } from '@oclif/core';

import type { Settings, TargetSettings } from '../../../gate-runtime/process/settings.js';
import { AcleError } from '../../core/errors/errors.js';
import { useProxy } from '../../core/http/proxy.js';
import { pointerSegments, valueAt } from '../../core/json/json.js';
import { quote } from '../../core/text/text.js';
import { inGroup, listFlag, valueFlag } from './define.js';
import { proxyFlag } from './proxy.js';
import { roleFlags, roleSettingsIn } from './role.js';

/** Where a server is, and what it is given. A server to launch follows `--`. */
export const targetFlags = inGroup('SERVER', {
  url: valueFlag('URL', 'A remote server. It can be neither measured nor confined.'),
  header: listFlag('"NAME: VALUE"', 'For the remote server. ${NAME} is read from the environment.'),
  port: Flags.integer({
    min: 1,
    max: 65_535,
    helpValue: 'N',
    description: 'The command is an HTTP server that listens here, in its sandbox.',
  }),
  path: valueFlag('/mcp', "That HTTP server's path."),
  env: listFlag(
    'NAME[=VALUE]',
    "A variable for the server. With no value, acle's own is passed on.",
  ),
  'secret-file': listFlag(
    'NAME=PATH',
    "Where a secret's value is. Default: acle's own variable of that name.",
  ),
  var: listFlag('NAME=VALUE', "What ${NAME} means in the manifest: a path, or an endpoint's host."),
  resolve: listFlag('NAME=ADDRESS', 'Dial this address for this name, even if it is not public.'),
  ...proxyFlag,
  unconfined: Flags.boolean({
    description: 'Run the server with no sandbox. Every receipt says so.',
  }),
});

/** What a gate takes wherever it runs. */
export const gateFlags = {
  ...inGroup('GATE', {
    manifest: valueFlag('F|NAME[@VERSION]', "The server's signed manifest."),
    config: valueFlag('acle.yaml', 'Read the settings from a file. Flags override it.'),
  }),
  ...targetFlags,
  ...inGroup('GATE', {
    policy: valueFlag('F', "The provider's policy."),
    isolation: Flags.option({
      options: ['per-paths', 'shared', 'per-tool', 'per-call'] as const,
      description: 'Which calls share a process. Default: per-paths.',
    })(),
    'share-instances': Flags.boolean({
      description: 'Let one instance serve different principals.',
    }),
    'public-url': valueFlag('URL', 'The URL by which clients reach the gate.'),
    'admin-listen': valueFlag(
      'HOST:PORT',
      'Where the admin routes listen. Default: any loopback port.',
    ),
    ledger: valueFlag('URL', 'A Redis that replicas share. Default: a file in the home.'),
    'revocation-poll': valueFlag('60s', "How often the manifest's registry is asked."),
    'revocation-grace': valueFlag('1d', 'How long that registry may be unreachable.'),
  }),
  ...roleFlags,
};

export const serverFlag = Flags.string({
  description: "Which of the configuration's servers.",
  helpValue: 'NAME',
  dependsOn: ['config'],
});

export type TargetFlags = Partial<Interfaces.InferredFlags<typeof targetFlags>>;
export type GateFlags = Partial<Interfaces.InferredFlags<typeof gateFlags>>;

export function targetSettingsIn(flags: TargetFlags, command: readonly string[]): TargetSettings {
  const { url, port, path, proxy, unconfined } = flags;
  const env = flags.env?.flatMap((entry) => {
    const inherited = process.env[entry];
    return entry.includes('=') ? entry : inherited === undefined ? [] : `${entry}=${inherited}`;
  });
  return {
    ...{ url, port, proxy, unconfined, path: path && `/${path.replace(/^\//, '')}` },
    ...(command.length > 0 && { command: [...command], cwd: process.cwd() }),
    headers: pairs(flags.header, /:\s*/, '--header "NAME: VALUE"'),
    env: pairs(env, /=/, '--env NAME=VALUE'),
    secretFiles: pairs(flags['secret-file'], /=/, '--secret-file NAME=PATH'),
    vars: pairs(flags.var, /=/, '--var NAME=PATH'),
    resolve: pairs(flags.resolve, /=/, '--resolve NAME=ADDRESS'),
  };
}

/** The configuration file's settings, if one is named, under those of the flags. */
export async function settingsIn(
  flags: GateFlags & { server?: string },
  command: readonly string[],
  more: Settings = {},
  leftOut: readonly string[] = [],
): Promise<Settings> {
  const { overlay } = await import('../../../gate-runtime/process/settings.js');
  const { manifest, policy, isolation, ledger } = flags;
  const given: Settings = {
    ...{ manifest, policy, isolation, ledger },
    ...targetSettingsIn(flags, command),
    ...roleSettingsIn(flags),
    shareInstances: flags['share-instances'],
    publicUrl: flags['public-url'],
    adminListen: flags['admin-listen'],
    revocationPoll: flags['revocation-poll'],
    revocationGrace: flags['revocation-grace'],
    ...more,
  };
  const isUnused = (pointer: string): boolean => {
    const [top = '', name, key = ''] = pointerSegments(pointer);
    if (leftOut.includes(top === 'servers' ? key : top)) return true;
    if (top === 'servers') return name !== undefined && name !== (flags.server ?? name);
    return typeof valueAt(given, pointer) === 'string';
  };
  if (flags.config === undefined) return given;
  const { readConfig } = await import('../../../gate-runtime/process/config.js');
  const settings = overlay(await readConfig(flags.config, isUnused), given);
  if (settings.proxy !== undefined) useProxy(settings.proxy);
  if (settings.servers && (given.manifest ?? given.command ?? given.url) !== undefined) {
    const cause = `${quote(flags.config)} lists its own servers.`;
    throw new AcleError('usage', `${cause} Leave out --manifest, --url and the command.`);
  }
  return settings;
}

export function loadedFiles({ config }: GateFlags): string[] {
  return config === undefined ? [] : [resolve(config)];
}

/** A value may be a secret, so an error never repeats the entry. */
function pairs(
  entries: string[] | undefined,
  between: RegExp,
  form: string,
): Record<string, string> | undefined {
  const split = (entry: string): [string, string] => {
    const found = between.exec(entry);
    if (!found?.index)
      throw new AcleError('usage', `A flag is not in the form ${form}. Correct it.`);
    return [entry.slice(0, found.index).trim(), entry.slice(found.index + found[0].length)];
  };
  return entries && Object.fromEntries(entries.map(split));
}

/** For a command that takes only a part of a gate's settings. */
export const configFlags = {
  config: valueFlag('acle.yaml', 'Take what no flag gives from this file.'),
  server: serverFlag,
};

/** The server that `--config` and `--server` name, under the flags. Only `keys` need their variables. */
export async function configuredServer(
  flags: GateFlags & { server?: string },
  command: readonly string[],
  keys: readonly string[],
): Promise<Settings> {
  const { chosenServer, Config } = await import('../../../gate-runtime/process/settings.js');
  const leftOut = Object.keys(Config.properties).filter(
    (key) => key !== 'servers' && !keys.includes(key),
  );
  return chosenServer(await settingsIn(flags, command, {}, leftOut), flags.server);
}

/** The manifest and the policies: those of the flags, or else of `--config`. */
export async function rulesIn(flags: {
  config?: string;
  server?: string;
  manifest?: string;
  policy?: string;
  'host-policy'?: string;
}): Promise<Pick<Settings, 'manifest' | 'policy' | 'hostPolicy'>> {
  const { config, server } = flags;
  const saved =
    config === undefined
      ? {}
      : await configuredServer({ config, server }, [], ['manifest', 'policy', 'hostPolicy']);
  return {
    manifest: flags.manifest ?? saved.manifest,
    policy: flags.policy ?? saved.policy,
    hostPolicy: flags['host-policy'] ?? saved.hostPolicy,
  };
}

export function needManifest(manifest: string | undefined): string {
  if (manifest !== undefined) return manifest;
  throw new AcleError('usage', 'Name the manifest: --manifest F, or --config F.');
}
