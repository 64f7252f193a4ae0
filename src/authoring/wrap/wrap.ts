import { constants, copyFile, mkdir } from 'node:fs/promises';
import { basename, dirname } from 'node:path';

import { wrappedConfigs } from '../../../gate-runtime/sandbox/wrapped-configs.js';
import { isUnwritable } from '../../core/config/user-file.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { distinct, type Need, needsIn, wordsOf } from '../../core/errors/need.js';
import { type JsonObject, sameJson } from '../../core/json/json.js';
import { lintManifest } from '../../core/manifest/lint/lint.js';
import { quote } from '../../core/text/text.js';
import { type Config, entriesOf, type Entry, readConfig } from './configs.js';
import { inUsualWords } from './dialects.js';
import { EntryEditor } from './editor.js';
import { usedStateOf } from './missing-paths.js';
import { type MovedStore, savedStoreOf, withStore } from './moved-store.js';
import { isAmong, emptyRecord, readRecord, updateRecord } from './need-record.js';
import { grantCommand, risksOf } from './need-text.js';
import type { Options } from './options.js';
import { isPath } from './path-needs.js';
import { type Plan, planEntry, type SightingsOf } from './plan.js';
import { Review } from './review.js';
import { isAdded, readWrapped, unwrapEntry, wrapEntry } from './route.js';
import { readSightings } from './seen.js';
import {
  idOf,
  originalOf,
  restoreConfig,
  rewriteConfig,
  saveManifest,
  savePolicy,
} from './store.js';

const MAX_SUGGESTED = 8;

export interface ServerReport {
  readonly name: string;
  readonly status: 'wrapped' | 'updated' | 'unchanged' | 'restored' | 'skipped' | 'failed';
  readonly plan?: Plan;
  /** The server's data, which a restored entry now names. */
  readonly store?: MovedStore;
  /** What the user has said no to. */
  readonly declined?: readonly Need[];
  /** The private home that a restored entry leaves behind, if it holds anything. */
  readonly state?: string;
  /** Why it was skipped, or failed. Its entry is then as it was. */
  readonly error?: AcleError;
}

export interface ConfigReport {
  readonly config: Config;
  readonly servers: readonly ServerReport[];
  readonly backup?: string;
  /** Why the whole file was left untouched. */
  readonly error?: AcleError;
}

type Planned = ServerReport & { readonly entry: Entry };

export function wrapConfigs(configs: readonly Config[], options: Options): Promise<ConfigReport[]> {
  let log: ReturnType<typeof readSightings> | undefined;
  const seen: SightingsOf = async (name) => {
    const sightings = (await (log ??= readSightings(options.home))).get(name);
    return sightings && [...sightings.values()];
  };
  return eachConfig(configs, async (config) => {
    const text = await readConfig(config);
    const servers: Planned[] = [];
    for (const entry of chosen(config, text, options)) {
      servers.push({ entry, name: entry.name, ...(await prepare(entry, text, options, seen)) });
    }
    if (options.dryRun) return { config, servers };
    const backup = await rewriteConfig(config, options.home, (now) => servers.reduce(route, now));
    return { config, servers, backup };
  });
}

/** Puts back each file's own bytes. In a file that has changed since, it puts back the entries. */
export function undoConfigs(configs: readonly Config[], options: Options): Promise<ConfigReport[]> {
  const { home, only, dryRun } = options;
  const wrappedIn = (config: Config, text: string): Entry[] =>
    chosen(config, text, options).filter(({ fields }) => {
      const wrapped = readWrapped(fields);
      return wrapped !== undefined && !isAdded(wrapped.route);
    });
  return eachConfig(configs, async (config) => {
    const wrapped = wrappedIn(config, await readConfig(config));
    const servers = wrapped.map((it) => ({
      name: it.name,
      status: 'restored' as const,
      store: savedStoreOf(it),
      state: usedStateOf(
        `local.wrap/${basename(readWrapped(it.fields)?.route.manifest ?? '', '.json')}`,
        home,
      ),
    }));
    if (dryRun) return { config, servers };
    const backup = await restoreConfig(config, home, async (now) => {
      const text = (only.length === 0 ? await originalOf(config, now, home) : undefined) ?? now;
      const restored = wrappedIn(config, text).reduce((edited, { at, dialect }) => {
        const editor = new EntryEditor(edited, config.path, at);
        unwrapEntry(editor, dialect);
        return editor.text;
      }, text);
      return wrappedIn(config, now).reduce((edited, entry) => {
        const store = savedStoreOf(entry);
        return store === undefined ? edited : withStore(edited, entry, store);
      }, restored);
    });
    if (only.length === 0) {
      await wrappedConfigs.remove(home, config.path).catch((error: unknown) => {
        if (!isUnwritable(error)) throw error;
      });
    }
    return { config, servers, backup };
  });
}

async function eachConfig(
  configs: readonly Config[],
  work: (config: Config) => Promise<ConfigReport>,
): Promise<ConfigReport[]> {
  const reports: ConfigReport[] = [];
  for (const config of configs) {
    const untouched = (error: unknown): ConfigReport => ({
      config,
      servers: [],
      error: kept(error),
    });
    reports.push(await work(config).catch(untouched));
  }
  return reports;
}

function chosen(config: Config, text: string, { only }: Options): Entry[] {
  return entriesOf(config, text).filter(({ name }) => only.length === 0 || only.includes(name));
}

/** Plans one server and saves what its new entry will name. */
async function prepare(
  entry: Entry,
  text: string,
  options: Options,
  seen: SightingsOf,
): Promise<Omit<ServerReport, 'name'>> {
  try {
    const { plan, declined } = await reviewed(entry, options, seen);
    const isRerouted = route(text, { entry, plan }) !== text;
    const isResigned = plan.isChanged || plan.unlisted !== undefined;
    if (!options.dryRun) {
      await savePolicy(plan.mode, options.home);
      if (plan.store) await mkdir(dirname(plan.store.file), { recursive: true, mode: 0o700 });
      if (plan.store?.earlier)
        await copyFile(plan.store.earlier, plan.store.file, constants.COPYFILE_EXCL);
      if (isResigned) await saveManifest(plan.route.manifest, plan.manifest, options.home);
    }
    if (readWrapped(entry.fields) === undefined) return { status: 'wrapped', plan, declined };
    return { status: isRerouted || isResigned ? 'updated' : 'unchanged', plan, declined };
  } catch (failure) {
    const error = kept(failure);
    return { status: error.code === 'usage' ? 'skipped' : 'failed', error };
  }
}

/** Plans a server, and again after each yes: with that, it may get further and need more. */
async function reviewed(
  entry: Entry,
  options: Options,
  seen: SightingsOf,
): Promise<{ plan: Plan; declined: Need[] }> {
  const { home, dryRun } = options;
  const review = new Review(entry.name, options);
  const isNew = readWrapped(entry.fields) === undefined;
  for (let { grants } = options; ;) {
    const outcome = await planEntry(entry, { ...options, grants, ask: review.ask }, seen).catch(
      kept,
    );
    const plan = outcome instanceof AcleError ? undefined : outcome;
    const lacking =
      outcome instanceof AcleError ? { needs: needsIn(outcome), offers: [] } : outcome;
    const name = plan?.manifest.name ?? `local.wrap/${idOf(entry)}`;
    const blocked = (plan?.allowed.blocked ?? []).map((value): Need => ({
      flag: '--endpoint',
      value,
    }));
    const earlier = isNew ? [] : [...(await readRecord(home, name)).declined, ...blocked];
    const granted = await review.granted(lacking, earlier);
    grants = [...grants, ...granted];
    if (granted.length > 0) continue;

    if (!dryRun && (plan ?? lacking.needs.length > 0)) {
      await updateRecord(home, name, (old) => {
        const record = isNew ? emptyRecord(entry.name) : { ...old, entry: entry.name };
        return {
          ...record,
          refused: plan || isNew ? [...lacking.needs] : [...record.refused, ...lacking.needs],
          offers: plan ? [...plan.offers] : record.offers,
          declined: [...record.declined.filter((it) => !isAmong(grants, it)), ...review.declined],
          update: plan?.isListed ? undefined : old.update,
        };
      });
    }
    if (outcome instanceof AcleError) throw withCommand(outcome, entry.name, grants);
    return { plan: outcome, declined: [...earlier, ...review.declined] };
  }
}

/** A failed run keeps no grant, so the command repeats those that it was given. */
function withCommand(error: AcleError, server: string, given: readonly Need[]): AcleError {
  const needs = needsIn(error).slice(0, MAX_SUGGESTED);
  if (needs.length === 0) return error;
  const command = grantCommand(server, distinct([...given, ...needs]));
  const risks = needs.flatMap((need) => risksOf(need).map((risk) => `${wordsOf(need)}: ${risk}`));
  const lines = [error.message, `To allow what it was refused, run: ${command}`, ...risks];
  return new AcleError(error.code, lines.join('\n'), error.details);
}

function route(text: string, { entry, plan }: Pick<Planned, 'entry' | 'plan'>): string {
  if (plan === undefined) return text;
  const { config, at, dialect, fields, name } = entry;
  const editor = new EntryEditor(text, config.path, at);
  const isAsRead = (): boolean => sameJson(inUsualWords(editor.entry, dialect), fields);
  if (!isAsRead()) {
    const cause = `The entry ${quote(name)} of ${config.path} changed while it was being wrapped.`;
    throw new AcleError('input_invalid', `${cause} The file was left untouched. Run this again.`);
  }
  wrapEntry(editor, dialect, plan.route);
  // A client may have laid the entry out in its own way, which is no reason to rewrite it.
  return isAsRead() ? text : editor.text;
}

/** One server's or file's failure ends only that one, but a person's Ctrl-C ends the run. */
function kept(failure: unknown): AcleError {
  const error = asAcleError(failure);
  if (error.code === 'cancelled') throw error;
  return error;
}

/** What `--json` prints. */
export function summarise(reports: readonly ConfigReport[]): JsonObject[] {
  const why = (error: AcleError | undefined): JsonObject => ({
    code: error?.code,
    message: error?.message,
  });
  return reports.map(({ config: { path, client }, backup, servers, error }) => ({
    ...{ path, client, backup, ...why(error) },
    servers: servers.map(({ name, status, plan, error: reason }) => ({
      ...{ name, status, ...why(reason) },
      needs: reason ? needsIn(reason) : [],
      ...(plan && summarisePlan(plan)),
    })),
  }));
}

function summarisePlan({ route, mode, manifest, paths, changes, ...plan }: Plan): JsonObject {
  return {
    manifest: route.manifest,
    mode,
    confined: !plan.isRemote && !route.unconfined,
    tools: Object.keys(manifest.tools),
    unlisted: plan.unlisted,
    allowed: plan.allowed,
    vars: Object.fromEntries(paths.map(({ name, binding }) => [name, binding])),
    changes,
    seen: plan.sightings,
    needs: [...plan.needs],
    offers: [...plan.offers],
    missed: plan.needs
      .filter(isPath)
      .map(({ flag, value }) => ({ kind: `${flag.slice(2)}s`, value })),
    findings: plan.unlisted === undefined ? lintManifest(manifest) : [],
  };
}

/** A file that can't be read fails the run, and so does a name that no file has. */
export function failureOfFiles(
  reports: readonly { servers: readonly { name: string }[]; error?: AcleError }[],
  named: readonly string[],
): AcleError | undefined {
  const servers = reports.flatMap((report) => report.servers);
  const unreadable = reports.find(({ error }) => error)?.error;
  const missing = named.find((name) => !servers.some((it) => it.name === name));
  if (unreadable || missing === undefined) return unreadable;
  const advice = 'Run "acle wrap --status" for the names, or give the file.';
  return new AcleError('usage', `No configuration has a server ${quote(missing)}. ${advice}`);
}

/**
 * A server that can't be wrapped fails the run only if it was named or no other could be, since most
 * configurations hold a server that has stopped working.
 */
export function failureOf(
  reports: readonly ConfigReport[],
  named: readonly string[],
): AcleError | undefined {
  const servers = reports.flatMap((report) => report.servers);
  const ofFiles = failureOfFiles(reports, named);
  if (ofFiles) return ofFiles;
  if (named.length === 0 && servers.some(({ plan }) => plan)) return undefined;
  const failed = servers.find(({ status, error }) => status === 'failed' || (error && named[0]));
  return failed?.error;
}
