import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import type { Source } from '../../../gate-runtime/instances/server.js';
import { remoteOf } from '../../../gate-runtime/process/remote.js';
import { builderOf, launchOf } from '../../../gate-runtime/process/target.js';
import { separatesSockets } from '../../../gate-runtime/sandbox/landlock.js';
import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';
import { privateHomeOf } from '../../../gate-runtime/sandbox/private-home.js';
import { Programs } from '../../../gate-runtime/sandbox/programs.js';
import { draftWorkload, prepareWorkload } from '../../../gate-runtime/workload/prepare.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { silentLog } from '../../core/errors/log.js';
import { distinct, type Need } from '../../core/errors/need.js';
import { objectOf } from '../../core/json/json.js';
import { draftManifest, type Listing } from '../../core/manifest/draft.js';
import type { DeclaredWorkload, Manifest } from '../../core/manifest/format.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { isFolder, stringOf } from '../../core/platform/disk.js';
import { follow, isWithin } from '../../core/platform/paths.js';
import { captureListings } from '../capture.js';
import type { Entry } from './configs.js';
import { refuseDataInNpxCache, requireDataGranted, settingsBeside } from './data-beside-code.js';
import { endpointNeed, isRefusal } from './endpoints.js';
import { stateOf } from './missing-paths.js';
import { lacksSocket } from './need-text.js';
import { offersFor } from './offers.js';
import type { Mode, Options } from './options.js';
import { guessDenied, hiddenData, outermost, pathNeeds, whyWithheld } from './path-needs.js';
import { hasCredential, type Server, valuesOf } from './server.js';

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
  readonly unixSockets: boolean | undefined;
}

export interface Drafted {
  /** It declares nothing yet. */
  readonly manifest: Manifest;
  /** What the server was refused as it started. */
  readonly needs?: readonly Need[];
  readonly offers?: readonly Need[];
  /** Why a dry run could not list the server, whose tools are then not in the manifest. */
  readonly unlisted?: string;
}

/**
 * Starts a server as it will run once wrapped, and pins it. A dry run lets it write and contact
 * nothing, and doesn't start a server that can't be held to that.
 * @param signed holds the server to the code that this manifest pins
 */
export async function draftFor(
  server: Server,
  setting: Setting,
  signed?: Manifest,
): Promise<Drafted> {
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
  const measuring = signed?.workload
    ? prepareWorkload(command, signed, around).then((workload) => {
        return { workload, declared: signed.workload, about: {}, code: undefined, refused: [] };
      })
    : draftWorkload(command, around, leaveOut);
  const measured = await measuring.catch((error: unknown) => {
    if (dryRun && hasCode(error, 'unreachable')) return undefined;
    throw error;
  });
  if (measured === undefined) return unlisted('a dry run installs no package');
  const { declared, workload, about, code, refused } = measured;
  if (declared) refuseDataInNpxCache(server, declared);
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
  const tried = new Set<Attempt>();
  const ofInstall = refused.flatMap((endpoint) => endpointNeed({ endpoint, reason: '' }) ?? []);
  const listed = await list(source, dryRun ? withoutEffects(setting) : setting, tried).catch(
    asAcleError,
  );
  // The sandbox must be known to work first: without one, the server would see its data.
  if (!unconfined && !hasCode(listed, 'sandbox_unavailable')) {
    requireDataGranted(server, code, declaredPaths, entry.name);
  }
  const failure = listed instanceof AcleError ? listed.message : undefined;
  const lacked = { denied: source.onFile && denied, tried, failure };
  const settings = settingsBeside(code, declaredPaths).filter((it) => !whyWithheld(it, home));
  const needs = unconfined
    ? []
    : distinct([...ofInstall, ...settings, ...needsOf(lacked, server, setting)]);
  if (listed instanceof AcleError) {
    if (listed.code !== 'server_failed') throw listed;
    const wasHeldBack =
      tried.size > 0 ||
      denied.some(({ mode }) => mode === 'write') ||
      /read-only/i.test(listed.message);
    if (dryRun && wasHeldBack) return unlisted("it doesn't start while it can't write or connect");
    throw listed.with({ needs });
  }
  const manifest = manifestOf(setting, { ...listed, ...about, workload: declared });
  const offers = unconfined ? [] : await offersFor(code, manifest, hasCredential(server));
  return { manifest, needs, offers };
}

/** What a start lacked. `denied` is absent where files can't be traced. */
function needsOf(
  lacked: { denied?: readonly FileAccess[]; tried: ReadonlySet<Attempt>; failure?: string },
  { folder: cwd }: Server,
  { name, home, dryRun, ...setting }: Setting,
): Need[] {
  const { denied, tried, failure } = lacked;
  const real = (paths: readonly string[]): string[] => paths.map((it) => follow(it).real);
  const around = { home, cwd, reads: real(setting.reads), writes: real(setting.writes) };
  const accesses = denied ?? (failure === undefined ? [] : guessDenied(failure, [], around));
  const stored = privateHomeOf(stateOf(name, home), [...around.reads, ...around.writes]);
  const paths = [
    ...pathNeeds(accesses, [], { ...around, privateHome: stored }, failure !== undefined),
    ...(stored && !dryRun ? hiddenData(stored, around) : []),
  ];
  const isRefusedSockets = !setting.unixSockets && !separatesSockets(new Programs(around.writes));
  return distinct([
    ...outermost(paths.filter((need) => whyWithheld(need, home) === undefined)),
    ...[...tried].flatMap((attempt) => endpointNeed(attempt) ?? []),
    ...(isRefusedSockets && declaresFolder(around) ? lacksSocket(failure) : []),
  ]);
}

function declaresFolder({ reads, writes }: Pick<Setting, 'reads' | 'writes'>): boolean {
  return [...reads, ...writes].some(isFolder);
}

function withoutEffects(setting: Setting): Setting {
  const reads = [...setting.reads, ...setting.writes];
  return { ...setting, reads, writes: [], mode: 'enforce', endpoints: [], blocked: [] };
}

function hasCode(error: unknown, code: AcleError['code']): boolean {
  return error instanceof AcleError && error.code === code;
}

interface Listed {
  readonly listings: readonly Listing[];
  readonly version?: string;
  readonly workload?: DeclaredWorkload;
}

/** Adds to `refused` each attempt that was. */
async function list(source: Source, setting: Setting, refused: Set<Attempt>): Promise<Listed> {
  const { name, home, reads, writes, mode, endpoints, blocked, resolve, log } = setting;
  const onAttempt = (attempt: Attempt): void => {
    if (attempt.verdict !== 'blocked' && isRefusal(attempt)) refused.add(attempt);
  };
  const { listings, about } = await captureListings(source, {
    name,
    reads,
    writes,
    state: { folder: setting.dryRun ? undefined : stateOf(name, home) },
    unixSockets: setting.unixSockets,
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
