import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import type { Source } from '../../../gate-runtime/instances/server.js';
import { builderOf, launchOf, remoteOf } from '../../../gate-runtime/process/target.js';
import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';
import { Programs } from '../../../gate-runtime/sandbox/programs.js';
import { draftWorkload } from '../../../gate-runtime/workload/prepare.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { silentLog } from '../../core/errors/log.js';
import { objectOf } from '../../core/json/json.js';
import { draftManifest, type Listing } from '../../core/manifest/draft.js';
import type { DeclaredWorkload, Manifest } from '../../core/manifest/format.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { stringOf } from '../../core/platform/disk.js';
import { isWithin } from '../../core/platform/paths.js';
import { shellWord } from '../../core/text/text.js';
import { captureListings } from '../capture.js';
import { declarable } from '../learn/attempts.js';
import { type PathNeed, pathNeeds } from '../learn/paths.js';
import type { Entry } from './configs.js';
import { refuseDataInNpxCache, requireDataGranted } from './data-beside-code.js';
import { isLocal } from './endpoints.js';
import type { Mode, Options } from './options.js';
import { AT_START, type Sighting } from './seen.js';
import { type Server, valuesOf } from './server.js';

/** How a server is to be started. Paths are absolute. */
export interface Setting extends Pick<
  Options,
  'home' | 'log' | 'resolve' | 'unconfined' | 'dryRun'
> {
  readonly name: string;
  readonly entry: Entry;
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  readonly variables: readonly string[];
  readonly mode: Mode;
  readonly endpoints: readonly string[];
  readonly blocked: readonly string[];
}

export interface Drafted {
  /** It declares nothing yet. */
  readonly manifest: Manifest;
  /** The files that the server looked for as it started, and was not given. */
  readonly missed?: readonly PathNeed[];
  /** The endpoints that the server was refused as it started. */
  readonly refused?: readonly Sighting[];
  /** Why a dry run could not list the server, whose tools are then not in the manifest. */
  readonly unlisted?: string;
}

/**
 * Starts a server as it will run once wrapped, and pins it. A dry run lets it write and contact
 * nothing, and doesn't start a server that can't be held to that.
 */
export async function draftFor(server: Server, setting: Setting): Promise<Drafted> {
  const { entry, home, log, reads, writes, variables, unconfined, dryRun } = setting;
  const unlisted = (why: string): Drafted => ({
    manifest: manifestOf(setting, { listings: [] }),
    unlisted: why,
  });
  if (server.url) {
    if (dryRun) return unlisted('a dry run contacts no remote server');
    const target = { url: server.url.href, headers: valuesOf(server.env) };
    const listed = await list(await remoteOf(target, home, log), setting, new Set());
    return { manifest: manifestOf(setting, listed) };
  }
  if (dryRun && unconfined) return unlisted('a dry run starts no server without a sandbox');
  const all = { ...process.env, ...valuesOf(server.env) };
  const declaredPaths = [...reads, ...writes];
  const around = {
    home,
    log,
    cwd: server.folder,
    env: all,
    declaredPaths,
    unconfined,
    offline: dryRun,
    builder: builderOf({ resolve: setting.resolve }, setting.endpoints),
  };
  const command = server.command.map(({ value }) => value);
  const leaveOut = [entry.config.path, server.envFile ?? []].flat();
  const measured = await draftWorkload(command, around, leaveOut).catch((error: unknown) => {
    if (dryRun && hasCode(error, 'unreachable')) return undefined;
    throw error;
  });
  if (measured === undefined) return unlisted('a dry run installs no package');
  const { declared, workload, about, code } = measured;
  refuseDataInNpxCache(server, declared);
  const denied: FileAccess[] = [];
  const onFile = (access: FileAccess): void => {
    if (!access.allowed && !isWithin(home.root, access.path)) denied.push(access);
  };
  const env = Object.fromEntries(
    Object.entries(valuesOf(server.env)).filter(([it]) => variables.includes(it)),
  );
  const source: Source = {
    ...launchOf({ env, unconfined }, { env: [...variables] }, home, log),
    workload,
    loaded: [],
    onFile: new Programs(writes).find('strace') === undefined ? undefined : onFile,
  };
  const tried = new Set<string>();
  const listed = await list(source, dryRun ? withoutEffects(setting) : setting, tried).catch(
    asAcleError,
  );
  // The sandbox must be known to work first: without one, the server would see its data.
  if (!unconfined && !hasCode(listed, 'sandbox_unavailable')) {
    requireDataGranted(server, code, declaredPaths, entry.name);
  }
  if (listed instanceof AcleError) {
    if (listed.code !== 'server_failed') throw listed;
    const wasHeldBack =
      tried.size > 0 ||
      denied.some(({ mode }) => mode === 'write') ||
      /read-only/i.test(listed.message);
    if (dryRun && wasHeldBack) return unlisted("it doesn't start while it can't write or connect");
    throw withRefused(listed, tried, entry.name);
  }
  const manifest = manifestOf(setting, { ...listed, ...about, workload: declared });
  const ungranted = denied.filter(({ path }) => !writes.some((it) => isWithin(it, path)));
  const refused = (dryRun ? [] : [...tried]).map((endpoint): Sighting => {
    return { endpoint, tools: [], reached: false, observed: true, reason: AT_START };
  });
  return { manifest, missed: pathNeeds(dryRun ? ungranted : denied, [], true), refused };
}

function withoutEffects(setting: Setting): Setting {
  const reads = [...setting.reads, ...setting.writes];
  return { ...setting, reads, writes: [], mode: 'enforce', endpoints: [], blocked: [] };
}

function hasCode(error: unknown, code: AcleError['code']): boolean {
  return error instanceof AcleError && error.code === code;
}

function withRefused(error: AcleError, tried: ReadonlySet<string>, name: string): AcleError {
  if (tried.size === 0) return error;
  const flags = [...tried].map((it) => `--endpoint ${shellWord(it)}`).join(' ');
  const advice = `To allow what it was refused, add: --server ${shellWord(name)} ${flags}`;
  return new AcleError(error.code, `${error.message}\n${advice}`, error.details);
}

interface Listed {
  readonly listings: readonly Listing[];
  readonly version?: string;
  readonly workload?: DeclaredWorkload;
}

/** Adds to `refused` each endpoint that was refused for want of a declaration. */
async function list(source: Source, setting: Setting, refused: Set<string>): Promise<Listed> {
  const { name, reads, writes, mode, endpoints, blocked, resolve, log } = setting;
  const onAttempt = ({ endpoint: tried, verdict }: Attempt): void => {
    const endpoint = declarable(tried);
    if (endpoint === undefined || verdict === 'blocked') return;
    if (verdict === 'violation' || isLocal(endpoint)) refused.add(endpoint);
  };
  const { listings, about } = await captureListings(source, {
    name,
    reads,
    writes,
    log,
    serverLog: silentLog,
    limits: DEFAULT_LIMITS,
    egress: { always: endpoints, blocked, mode, routing: { resolve }, log, onAttempt },
  });
  return { listings, version: stringOf(objectOf(about)['version']) };
}

function manifestOf({ name }: Setting, listed: Listed): Manifest {
  const { listings, workload } = listed;
  const version = /^[\w.+-]{1,64}$/.exec(listed.version ?? '')?.[0] ?? '0.0.0';
  const draft = { name, version, listings, workload, server: {} };
  return draftManifest({ ...draft, lowestRisk: 'medium' });
}
