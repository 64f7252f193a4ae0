import { dirname } from 'node:path';

import { decide, grantsOf } from '../../../gate-runtime/guards/egress/decide.js';
import { AcleError } from '../../core/errors/errors.js';
import { type Change, compareManifests } from '../../core/manifest/changes.js';
import { refreshManifest } from '../../core/manifest/draft.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { bindPaths } from '../../core/manifest/paths.js';
import { isFile, statOf, stringOf } from '../../core/platform/disk.js';
import { quote } from '../../core/text/text.js';
import type { PathNeed } from '../learn/paths.js';
import type { Entry } from './configs.js';
import { codeOf, pinsGrantedData, requireDataGranted } from './data-beside-code.js';
import { type Declarations, declare, union, withPlaces } from './declare.js';
import { isLocal, namedServices } from './endpoints.js';
import { fixedVariables } from './known-servers.js';
import { type Drafted, draftFor, type Setting } from './listing.js';
import { type MovedStore, movedStoreFor } from './moved-store.js';
import type { Mode, Options } from './options.js';
import { carriedPaths, createMissing, type NamedPath, namedPaths, placesOf } from './paths.js';
import { pairOf, readWrapped, type Route, unwrapped } from './route.js';
import type { Sighting } from './seen.js';
import { declaredVariables, hasPlaceholder, type Server, serverOf, skip } from './server.js';
import { idOf, manifestPathOf, policyPathOf } from './store.js';

const UNNAMED = 'a local service that the entry does not name';

/** How one server is to be wrapped. Making a plan changes nothing that a client uses. */
export interface Plan extends Pick<Drafted, 'unlisted'> {
  readonly route: Route;
  readonly mode: Mode;
  readonly manifest: Manifest;
  /** Against the manifest that is in use, if there is one. */
  readonly changes: readonly Change[] | undefined;
  readonly paths: readonly NamedPath[];
  /** What the server gets if it is started here and now. */
  readonly allowed: Declarations;
  readonly isRemote: boolean;

  readonly missed: readonly PathNeed[];
  readonly standIns: readonly string[];
  readonly store: MovedStore | undefined;
  readonly sightings: readonly Sighting[];
}

export type SightingsOf = (name: string) => Promise<Sighting[] | undefined>;

export async function planEntry(entry: Entry, options: Options, seen: SightingsOf): Promise<Plan> {
  const { home, grants, refresh, dryRun } = options;
  const { old, signed } = await currentOf(entry, options);
  const name = signed?.name ?? `local.wrap/${idOf(entry)}`;
  const { mode, sightings: logged } = await modeOf(old, options, () => seen(name));
  const resolve = new Map([...(old?.resolve ?? []).map(pairOf), ...options.resolve]);
  const steering = {
    policy: options.mode === undefined && old ? old.policy : policyPathOf(mode, home),
    resolve: [...resolve].map((pair) => pair.join('=')),
  };
  // A change of mode needs nothing of the entry, whose placeholders may have no value here.
  const onlyMode = old && signed && options.mode !== undefined && !refresh;
  const reading = serverOf(entry, options.vars);
  const known = await (onlyMode ? reading.catch(() => undefined) : reading);
  const folder = known?.folder ?? entry.project ?? process.cwd();
  const carried = old && signed ? carriedPaths(old, signed, folder) : [];
  const named = known && !known.url ? namedServices(known) : [];
  const open = [...named, ...grants.endpoints, ...(signed?.server?.endpoints ?? [])];
  const { services, sightings } = await withConsent(logged, open, entry.name, options);
  const additions = { grants, sightings, services: [...named, ...services] };
  const finish = (plan: Pick<Plan, 'route' | 'manifest' | 'paths'> & Partial<Plan>): Plan => {
    const changes = signed && compareManifests(signed, plan.manifest);
    const places = placesOf(plan.paths, known, home);
    const allowed = withPlaces(plan.manifest.server ?? {}, plan.paths, places);
    const notes = { missed: [], standIns: [], store: undefined };
    const isRemote = readWrapped(entry.fields)?.url !== undefined;
    return { mode, sightings, changes, allowed, isRemote, ...notes, ...plan };
  };
  if (onlyMode) {
    const server = declare(signed.server ?? {}, { ...additions, paths: carried, variables: [] });
    return finish({
      route: { ...old, ...steering },
      manifest: { ...signed, server },
      paths: carried,
    });
  }

  const server = await reading;
  const paths = namedPaths(server, entry.project !== undefined, carried, home);
  const places = placesOf(paths, server, home);
  const store = await movedStoreFor(server, entry, old, home);
  const variables = server.url ? [] : declaredVariables(server);
  const declared = (tried: readonly Sighting[]): Declarations =>
    declare(signed?.server ?? {}, {
      ...additions,
      paths,
      variables,
      sightings: [...sightings, ...tried],
    });
  const granted = declared([]);
  if (!dryRun) createMissing([...places.values()].flat());
  const setting: Setting = {
    ...{ name, entry, home, log: options.log, resolve, mode, dryRun },
    ...{ endpoints: granted.endpoints ?? [], blocked: granted.blocked ?? [] },
    unconfined: options.unconfined || old?.unconfined === true,
    ...bound(withPlaces(granted, paths, places), paths),
  };
  const isPinned = signed && !refresh && !(await pinsGrantedData(server, signed, setting));
  const listed = isPinned ? undefined : await list(server, setting, options);
  if (!listed && !setting.unconfined) {
    const all = [...setting.reads, ...setting.writes];
    requireDataGranted(server, codeOf(server, signed?.workload), all, entry.name);
  }
  const route: Route = {
    ...{ home: home.root, ...placeholdersOf(entry, server), ...remoteOf(entry, server) },
    ...{ manifest: old?.manifest ?? manifestPathOf(idOf(entry), home), ...steering },
    vars: paths.map((it) => `${it.name}=${it.binding}`),
    env: store ? [`${store.variable}=${store.file}`] : fixedVariables(server.command),
    unconfined: server.url === undefined && (listed ?? setting).unconfined,
  };
  const { missed = [], refused = [], unlisted } = listed ?? {};
  return finish({
    ...{ route, paths, store, missed, unlisted, isRemote: server.url !== undefined },
    manifest: { ...pinned(signed, listed), server: withOurs(declared(refused), route, store) },
    standIns: listed ? server.standIns : [],
    sightings: [...sightings, ...refused],
  });
}

/** A local service that a server merely tried is declared only if a person says yes. */
async function withConsent(
  logged: readonly Sighting[],
  open: readonly string[],
  name: string,
  options: Options,
): Promise<{ services: string[]; sightings: Sighting[] }> {
  const terms = { open: grantsOf(open), blocked: [], observing: false };
  const services: string[] = [];
  const sightings: Sighting[] = [];
  for (const sighting of logged) {
    const { endpoint, observed } = sighting;
    if (!observed || !isLocal(endpoint)) sightings.push(sighting);
    else if (decide(endpoint, terms).kind === 'declared') continue;
    else if (!options.dryRun && (await options.mayReach(name, endpoint))) services.push(endpoint);
    else sightings.push({ ...sighting, reached: false, reason: UNNAMED });
  }
  return { services, sightings };
}

/** A path that is not there now may be there when the client starts the server. */
function bound(
  { reads = [], writes = [], env = [] }: Declarations,
  paths: readonly NamedPath[],
): Pick<Setting, 'reads' | 'writes' | 'variables'> {
  const vars = new Map(paths.map(({ name, path }) => [name, path]));
  const present = (list: string[]): string[] => bindPaths(list, vars).filter(statOf);
  return { reads: present(reads), writes: present(writes), variables: env };
}

/** The route and the manifest of an entry that is wrapped already. */
async function currentOf(
  { fields }: Entry,
  { home, mode }: Options,
): Promise<{ old?: Route; signed?: Manifest }> {
  const wrapped = readWrapped(fields);
  if (wrapped === undefined) {
    if (mode === 'enforce') throw skip('It is not wrapped. "acle wrap" wraps it, or says why not.');
    return {};
  }
  const { route: old, isEdited } = wrapped;
  if (isEdited) throw skip("It is wrapped, with flags of your own that acle wrap won't rewrite.");
  if (old.home !== home.root) {
    throw skip(`It is wrapped with the home ${quote(old.home, 400)}. Set ACLE_HOME to that.`);
  }
  if (!isFile(old.manifest)) return { old };
  return { old, signed: (await loadManifest(old.manifest, home)).manifest };
}

async function modeOf(
  old: Route | undefined,
  { mode, only, home }: Options,
  seen: () => Promise<Sighting[] | undefined>,
): Promise<{ mode: Mode; sightings: Sighting[] }> {
  const isObserved = old === undefined || old.policy === policyPathOf('observe', home);
  if (mode !== 'enforce')
    return { mode: mode ?? (isObserved ? 'observe' : 'enforce'), sightings: [] };
  const sightings = await seen();
  if (sightings === undefined && isObserved && only.length === 0) {
    throw skip('It has not run since it was wrapped, so it stays observed. Name it with --server.');
  }
  // Once enforced, an endpoint that someone has since removed must not come back from the log.
  return { mode, sightings: (sightings ?? []).filter((it) => isObserved || !it.observed) };
}

async function list(
  server: Server,
  setting: Setting,
  options: Options,
): Promise<Drafted & { unconfined: boolean }> {
  try {
    return { ...(await draftFor(server, setting)), unconfined: setting.unconfined };
  } catch (error) {
    const isUnavailable = error instanceof AcleError && error.code === 'sandbox_unavailable';
    if (!isUnavailable || !(await options.mayRunUnconfined(error.message))) throw error;
    return { ...(await draftFor(server, { ...setting, unconfined: true })), unconfined: true };
  }
}

function pinned(signed: Manifest | undefined, listed: Drafted | undefined): Manifest {
  const drafted = signed && listed?.unlisted !== undefined ? undefined : listed?.manifest;
  if (signed && drafted) return { ...refreshManifest(signed, drafted), version: drafted.version };
  const manifest = drafted ?? signed;
  if (manifest === undefined) throw new AcleError('internal', 'The server was not listed.');
  return manifest;
}

/** Adds what acle itself gives the server. */
function withOurs(server: Declarations, { env }: Route, store?: MovedStore): Declarations {
  const names = env.map((pair) => pairOf(pair)[0]);
  const writes = union(server.writes, store ? [dirname(store.file)] : []);
  return { ...server, writes, env: union(server.env, names) };
}

function placeholdersOf(entry: Entry, { env }: Server): Pick<Route, 'project' | 'expand'> {
  const expand = [...env].filter(([, { typed }]) => hasPlaceholder(typed)).map(([name]) => name);
  const usesProject = JSON.stringify(entry.fields).includes('${workspace');
  return { expand, project: usesProject ? entry.project : undefined };
}

function remoteOf({ fields }: Entry, server: Server): Pick<Route, 'type' | 'urlKey' | 'headers'> {
  if (server.url === undefined) return { headers: [] };
  const { type, urlKey } = unwrapped(fields);
  const named = urlKey === 'url' ? undefined : stringOf(urlKey);
  return { type: stringOf(type), urlKey: named, headers: [...server.env.keys()] };
}
