import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';

import { Type } from '@sinclair/typebox';

import { readConfig as readSettings } from '../../../gate-runtime/process/config.js';
import { AcleError } from '../../core/errors/errors.js';
import { stringifyJson } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { launchCommand } from '../../core/manifest/launch.js';
import { describeRelease, splitRelease } from '../../core/manifest/reference.js';
import { PACKAGE_ROOT } from '../../core/platform/package.js';
import { Records } from '../../core/storage/records.js';
import { quote } from '../../core/text/text.js';
import { type Config, entriesOf, type Entry, readConfig } from '../wrap/configs.js';
import { isAdded, pairOf, readWrapped } from '../wrap/route.js';
import { withCommand, withNewEntry } from './clients.js';
import { type Given, type Prompt, type Values, valuesFor } from './values.js';

/** By a manifest's name: the configurations that it was added to, for `update` to find. */
export const added = new Records(
  ['added'],
  Type.Object({ name: Type.String(), configs: Type.Array(Type.String()) }),
);

/** An entry as it will be. */
export interface PlannedEntry {
  /** Absent if no client was found, so that the user pastes the entry. */
  readonly config: Config | undefined;
  readonly name: string;
  readonly values: Values;
  /** The gate's configuration that holds `values.env`. */
  readonly settings: string;
  readonly server: readonly string[];
  readonly words: readonly string[];
}

export interface Placing {
  readonly configs: readonly Config[];
  /** The name of the entry to write. With none, those that exist are rewritten and none is made. */
  readonly entryName: string | undefined;
  readonly homeRoot: string;
  readonly given: Given;
  readonly prompt: Prompt;
}

/** The entries that `add` wrote for a manifest's name, with the version that each runs. */
export async function entriesFor(
  name: string,
  config: Config,
  homeRoot: string,
): Promise<(Entry & { version: string })[]> {
  return entriesOf(config, await textOf(config)).flatMap((entry) => {
    const { route } = readWrapped(entry.fields) ?? {};
    const release =
      route && isAdded(route) && route.home === homeRoot ? splitRelease(route.manifest) : undefined;
    return release?.name === name ? { ...entry, version: release.version } : [];
  });
}

export async function textOf(config: Config): Promise<string> {
  return existsSync(config.path) ? readConfig(config) : '';
}

/** Works out each entry, asking once for what they lack. It writes nothing. */
export async function planEntries(manifest: Manifest, placing: Placing): Promise<PlannedEntry[]> {
  const { configs, entryName, homeRoot, given } = placing;
  const answers = new Map<string, Promise<string>>();
  const prompt: Prompt =
    placing.prompt &&
    ((question, isSecret) => {
      const answer =
        answers.get(question) ?? placing.prompt?.(question, isSecret) ?? Promise.resolve('');
      answers.set(question, answer);
      return answer;
    });
  const plan = async (
    config: Config | undefined,
    name: string,
    old?: Entry,
  ): Promise<PlannedEntry> => {
    const { ours = [] } = (old && readWrapped(old.fields)) ?? {};
    const id = hash('sha256', JSON.stringify([manifest.name, name, config?.path]), 'hex').slice(
      0,
      32,
    );
    const before = old && (await valuesOf(old));
    const values = await valuesFor(manifest, given, before, prompt, entryName !== undefined);
    const [settings, server] = [join(homeRoot, 'added', `${id}.yaml`), serverOf(manifest, values)];
    // Flags that the user has put in stay.
    const flags = ours.slice(ours.indexOf('connect') + 1);
    const theirs = flags.filter(
      (word, at) => ![word, flags[at - 1]].some((it) => /^--(manifest|var|config)$/.test(it ?? '')),
    );
    const words = [
      ...[process.execPath, join(PACKAGE_ROOT, 'bin', 'run.js'), 'wrapped', '--home', homeRoot],
      ...['connect', '--manifest', describeRelease(manifest), ...theirs],
      ...[...values.vars].flatMap((pair) => ['--var', pair.join('=')]),
      ...(values.env.size > 0 ? ['--config', settings] : []),
      ...(old ? [] : ['--lazy']),
      ...['--', ...server],
    ];
    return { config, name, values, settings, server, words };
  };
  const planned: PlannedEntry[] = [];
  for (const config of configs) {
    const old = (await entriesFor(manifest.name, config, homeRoot)).filter(
      ({ name }) => name === (entryName ?? name),
    );
    for (const entry of old) planned.push(await plan(config, entry.name, entry));
    if (old.length === 0 && entryName !== undefined) planned.push(await plan(config, entryName));
  }
  return configs.length === 0 && entryName !== undefined
    ? [await plan(undefined, entryName)]
    : planned;
}

/** A configuration's text with the planned entry in it. @throws if another server has its name */
export function withEntry(
  text: string,
  config: Config,
  { name, words }: PlannedEntry,
  manifest: Manifest,
): string {
  const [old] = entriesOf(config, text).filter(
    (it) => it.name === name && it.project === config.project,
  );
  if (old === undefined) return withNewEntry(config, text, name, words);
  const { route } = readWrapped(old.fields) ?? {};
  if (route && isAdded(route) && splitRelease(route.manifest)?.name === manifest.name)
    return withCommand(old, text, words);
  throw new AcleError(
    'usage',
    `${config.path} already has a server ${quote(name)}. Choose another name with --name.`,
  );
}

/** JSON is YAML too. A configuration expands `${…}`, which a value must not set off. */
export function settingsText({ env }: Values): string {
  const escaped = [...env].map(
    ([name, value]) => [name, value.replaceAll('${', () => '$${')] as const,
  );
  return `${stringifyJson({ format: 1, env: Object.fromEntries(escaped) }, 2)}\n`;
}

/** What an entry that `add` wrote gives its server. */
export async function valuesOf({ fields }: Entry): Promise<Values> {
  const { route, ours = [] } = readWrapped(fields) ?? {};
  const kept = ours.includes('--config') ? ours[ours.indexOf('--config') + 1] : undefined;
  return { vars: new Map(route?.vars.map(pairOf)), env: await savedEnv(kept) };
}

async function savedEnv(path: string | undefined): Promise<Map<string, string>> {
  const { env = {} } = path !== undefined && existsSync(path) ? await readSettings(path) : {};
  return new Map(Object.entries(env).map(([name, value]) => [name, String(value)]));
}

export function requireLaunch(manifest: Manifest): void {
  const release = describeRelease(manifest);
  if (!manifest.launch || !manifest.workload) {
    const advice = `Ask its author for one with "launch". Or accept it with "acle manifest accept", and name the server yourself.`;
    throw new AcleError('manifest_invalid', `${release} names no package to install. ${advice}`);
  }
  if (/^[\w.!+-]+$/.test(manifest.version)) return;
  throw new AcleError(
    'manifest_invalid',
    `A client could take the version of ${release} for a placeholder. Tell its author.`,
  );
}

function serverOf(manifest: Manifest, { vars }: Values): string[] {
  requireLaunch(manifest);
  return launchCommand(manifest, vars) ?? [];
}
