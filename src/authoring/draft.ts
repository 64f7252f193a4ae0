import { basename, join, resolve } from 'node:path';

import type { Source } from '../../gate-runtime/instances/server.js';
import { readConfig } from '../../gate-runtime/process/config.js';
import {
  serversOf,
  typedVars,
  type Settings,
  type TargetSettings,
} from '../../gate-runtime/process/settings.js';
import { remoteOf } from '../../gate-runtime/process/remote.js';
import { builderOf, commandOf, launchOf, routingOf } from '../../gate-runtime/process/target.js';
import { draftWorkload } from '../../gate-runtime/workload/prepare.js';
import type { About } from '../../gate-runtime/workload/sources/program.js';
import { type Log, silentLog, withoutRepeats } from '../core/errors/log.js';
import { objectOf } from '../core/json/json.js';
import { draftManifest, inheritTerms } from '../core/manifest/draft.js';
import type { DeclaredWorkload, Launch, Manifest, Risk } from '../core/manifest/format.js';
import { bindPaths } from '../core/manifest/paths.js';
import { bindEndpoint, variableOf } from '../core/manifest/variables.js';
import { DEFAULT_LIMITS } from '../core/mcp/limits.js';
import { isFile } from '../core/platform/disk.js';
import { bundlePathOf } from '../core/signing/bundle.js';
import type { Home } from '../core/storage/home.js';
import { captureListings } from './capture.js';
import { declarable } from './learn/attempts.js';
import { draftLaunch } from './release/launch.js';
import { signDescriptor } from './release/packed-descriptor.js';

export interface Drafting {
  readonly target: TargetSettings;
  /** What the server is allowed while it is listed, and in the draft. */
  readonly server: NonNullable<Manifest['server']>;
  /** The defaults come from the server's package, or else from what it says of itself. */
  readonly name?: string;
  readonly version?: string;
  /** Where the manifest will be saved, so that it is not taken for a part of the code. */
  readonly out: string;
  /** The gate's own files, such as secrets and policies, which are no part of the code either. */
  readonly settingsFiles?: readonly string[];
  readonly lowestRisk: Risk;
  readonly home: Home;
  readonly log: Log;
}

interface Found {
  readonly source: Source;
  readonly declared?: DeclaredWorkload;
  readonly about?: About;
  readonly launch?: Launch;
  /** If the server is another gate, its manifest. */
  readonly inner?: Manifest;
}

/**
 * Runs a server in its sandbox, lists it and drafts its manifest. The undeclared endpoints that it
 * tried meanwhile were refused, and are in `blocked` and in the draft.
 */
export async function draftFromServer(
  drafting: Drafting,
): Promise<{ manifest: Manifest; blocked: string[]; packageVersion?: string }> {
  const { target, server, lowestRisk, log } = drafting;
  const vars = new Map(Object.entries(target.vars ?? {}));
  const reads = bindPaths(server.reads ?? [], vars);
  const writes = bindPaths(server.writes ?? [], vars);
  const routing = routingOf(target);
  const { source, declared, about, launch, inner } = await find(drafting, reads, writes);

  const tried = new Set<string>();
  const { listings, about: said } = await captureListings(source, {
    reads,
    writes,
    name: 'server',
    limits: DEFAULT_LIMITS,
    log: withoutRepeats(log),
    serverLog: silentLog,
    egress: {
      always: boundEndpoints(server.endpoints, target),
      blocked: boundEndpoints(server.blocked, target),
      mode: 'enforce',
      routing,
      log,
      onAttempt: ({ endpoint, verdict }) => verdict === 'violation' && tried.add(endpoint),
    },
  });

  const blocked = asEndpoints([...tried]);
  const { name: calledItself, version: saidVersion } = objectOf(said);
  const manifest = draftManifest({
    name: drafting.name ?? localName(about?.name ?? calledItself),
    version:
      drafting.version ??
      about?.version ??
      (typeof saidVersion === 'string' && saidVersion ? saidVersion : '0.0.0'),
    description: about?.description,
    listings,
    workload: declared,
    launch,
    server: { ...server, blocked: [...(server.blocked ?? []), ...blocked] },
    lowestRisk,
  });
  return {
    manifest: inner ? inheritTerms(manifest, inner, lowestRisk) : manifest,
    blocked,
    packageVersion: about?.version,
  };
}

/** A server can be listed without the endpoints whose variables have no value here. */
function boundEndpoints(
  endpoints: readonly string[] | undefined,
  target: TargetSettings,
): string[] {
  const vars = typedVars(target);
  const isBound = (name: string | undefined): boolean => name === undefined || vars.has(name);
  return (endpoints ?? [])
    .filter((it) => isBound(variableOf(it)))
    .map((it) => bindEndpoint(it, vars));
}

/** The files that these settings name for any server, and those that an `acle.yaml` here names. */
export async function settingsFilesOf(settings: Settings): Promise<string[]> {
  const nearby = ['acle.yaml', 'acle.yml'].map((name) => join(settings.cwd ?? '.', name));
  // A configuration that was not asked for must not stop the draft.
  const others = nearby.filter(isFile).map((path) => readConfig(path).catch((): Settings => ({})));
  return [settings, ...(await Promise.all(others))]
    .flatMap((all) => [
      ...[all.hostPolicy, all.tls?.cert, all.tls?.key],
      ...[all, ...serversOf(all).map(([, server]) => server)].flatMap((it) => [
        ...[it.manifest, it.policy, it.serviceCa],
        ...Object.values(it.secretFiles ?? {}),
      ]),
    ])
    .filter((path) => path !== undefined && isFile(path))
    .map(String);
}

async function find(
  { target, server, out, settingsFiles = [], home, log }: Drafting,
  reads: string[],
  writes: string[],
): Promise<Found> {
  const command = commandOf(target);
  if (command === undefined) return findRemote(target, home, withoutRepeats(log));
  const cwd = target.cwd ?? process.cwd();
  const [{ unconfined }, declaredPaths] = [target, [...reads, ...writes]];
  const builder = builderOf(routingOf(target), boundEndpoints(server.endpoints, target));
  const surroundings = { home, cwd, env: process.env, log, unconfined, declaredPaths, builder };
  const leaveOut = [out, bundlePathOf(out), ...settingsFiles, ...writes].map((it) => resolve(it));
  const { workload, ...drafted } = await draftWorkload(command, surroundings, leaveOut);
  const started = {
    ...drafted,
    command,
    argv: workload.unconfined.argv,
    cwd,
    vars: typedVars(target),
  };
  const packageJson = signDescriptor(drafted.code);
  const declared = { ...drafted.declared, ...(packageJson && { packageJson }) };
  const source = { ...launchOf(target, server, home, log), workload, loaded: [] };
  return { source, declared, ...(await draftLaunch(started, log)) };
}

async function findRemote(target: TargetSettings, home: Home, log: Log): Promise<Found> {
  const source = await remoteOf(target, home, log);
  const host = await source.gate?.openHost();
  await host?.close();
  return { source, inner: host?.terms.signed.manifest };
}

/** A lookup that no connection followed has no port. HTTPS is the likeliest. */
function asEndpoints(tried: readonly string[]): string[] {
  const lookups = tried.filter((name) => !tried.some((other) => other.startsWith(`${name}:`)));
  return [...new Set(lookups.flatMap((attempt) => declarable(attempt) ?? []))].sort();
}

function localName(given: unknown): string {
  const name = typeof given === 'string' ? basename(given).replace(/[^\w.-]+/g, '-') : '';
  return `local/${name.slice(0, 100) || 'server'}`;
}
