import { dirname } from 'node:path';

import { decide, grantsOf } from '../../../gate-runtime/guards/egress/decide.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { distinct, type Need, needsIn } from '../../core/errors/need.js';
import { type Change, compareManifests } from '../../core/manifest/changes.js';
import { draftManifest, refreshManifest } from '../../core/manifest/draft.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { bindPaths } from '../../core/manifest/paths.js';
import { describeRelease, splitRelease } from '../../core/manifest/reference.js';
import { isFile, statOf, stringOf } from '../../core/platform/disk.js';
import { quote } from '../../core/text/text.js';
import { authoredFor, authoredVars, tryAuthored } from './authored.js';
import type { Entry } from './configs.js';
import { codeOf, pinsGrantedData, requireDataGranted } from './data-beside-code.js';
import { type Declarations, declare, union, withPlaces } from './declare.js';
import { isLocal, namedEndpoints } from './endpoints.js';
import { isMet, valuesFor, withNeeds } from './grants.js';
import { fixedVariables } from './known-servers.js';
import { type Drafted, draftFor, type Setting } from './listing.js';
import { type MovedStore, movedStoreFor } from './moved-store.js';
import { makeGranted } from './missing-paths.js';
import { emptyRecord, isAmong, type NeedRecord, readRecord } from './need-record.js';
import type { Mode, Options } from './options.js';
import { carriedPaths, createMissing, type NamedPath, namedPaths, placesOf } from './paths.js';
import { isAdded, pairOf, readWrapped, type Route, unwrapped } from './route.js';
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
  /** Whether it differs from that one, also in a way that needs no review. */
  readonly isChanged: boolean;
  readonly paths: readonly NamedPath[];
  /** What the server gets if it is started here and now. */
  readonly allowed: Declarations;
  readonly isRemote: boolean;

  /** What it was refused, as it started or in use, and still lacks. */
  readonly needs: readonly Need[];
  /** What it will probably need, and lacks. */
  readonly offers: readonly Need[];
  /** Whether its code and tools were pinned anew. */
  readonly isListed: boolean;
  readonly standIns: readonly string[];
  readonly store: MovedStore | undefined;
  readonly sightings: readonly Sighting[];
}

export type SightingsOf = (name: string) => Promise<Sighting[] | undefined>;

export async function planEntry(entry: Entry, options: Options, seen: SightingsOf): Promise<Plan> {
  const { home, grants, refresh, dryRun } = options;
  const { old, signed } = await currentOf(entry, options);
  const authored = await planAuthored(entry, old, options);
  if (authored) return authored;
  const name = signed?.name ?? `local.wrap/${idOf(entry)}`;
  const record = signed ? await readRecord(home, name) : emptyRecord(entry.name);
  makeGranted(grants, name, dryRun ? undefined : home);
  const { mode, sightings: logged } = await modeOf(entry, old, options, () => seen(name));
  const mappings = [...(old?.resolve ?? []), ...valuesFor('--resolve', grants)];
  const resolve = new Map([...mappings.map(pairOf), ...options.resolve]);
  const isSameMode = options.mode === undefined && (mode === 'observe' || !isObserved(old, home));
  const steering = {
    policy: isSameMode && old ? old.policy : policyPathOf(mode, home),
    resolve: [...resolve].map((pair) => pair.join('=')),
  };
  // A change of mode needs nothing of the entry, whose placeholders may have no value here.
  const onlyMode = old && signed && options.mode !== undefined && !refresh;
  const reading = serverOf(entry, options.vars);
  const known = await (onlyMode ? reading.catch(() => undefined) : reading);
  const folder = known?.folder ?? entry.project ?? process.cwd();
  const carried = old && signed ? carriedPaths(old, signed, folder) : [];
  const named = known && !known.url ? namedEndpoints(known) : [];
  const open = [...named, ...valuesFor('--endpoint', grants), ...(signed?.server?.endpoints ?? [])];
  const { services, sightings } =
    mode === 'enforce'
      ? await withConsent(logged, open, entry.name, options)
      : { services: [], sightings: logged };
  const declareWith = (paths: readonly NamedPath[], variables: readonly string[]): Declarations => {
    const additions = {
      paths,
      variables: [...variables, ...options.env],
      sightings: mode === 'enforce' ? sightings : [],
      services: [...named, ...services],
    };
    return withNeeds(declare(signed?.server ?? {}, additions), grants);
  };
  const finish = (plan: Pick<Plan, 'route' | 'manifest' | 'paths'> & Partial<Plan>): Plan => {
    const changes = signed && compareManifests(signed, plan.manifest);
    const isChanged =
      changes?.length !== 0 || !signed?.resourceTemplates !== !plan.manifest.resourceTemplates;
    const places = placesOf(plan.paths, known, home);
    const allowed = withPlaces(plan.manifest.server ?? {}, plan.paths, places);
    const has = { ...allowed, ...bound(allowed, plan.paths), resolve: steering.resolve };
    const lacking = (needs: readonly Need[]): Need[] =>
      distinct(needs).filter((it) => !isMet(it, has));
    const needs = lacking([...(plan.needs ?? []), ...record.refused]);
    const offers = lacking(plan.offers ?? record.offers).filter(
      (it) => mode === 'enforce' && !isAmong(needs, it),
    );
    const notes = { standIns: [], store: undefined, isListed: false, isChanged };
    const isRemote = readWrapped(entry.fields)?.url !== undefined;
    return { mode, sightings, changes, allowed, isRemote, ...notes, ...plan, needs, offers };
  };
  if (onlyMode) {
    const server = declareWith(carried, []);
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
  const granted = declareWith(paths, variables);
  if (!dryRun) createMissing([...places.values()].flat());
  const setting: Setting = {
    ...{ name, entry, home, log: options.log, resolve, mode, dryRun },
    ...{ endpoints: granted.endpoints ?? [], blocked: granted.blocked ?? [] },
    unixSockets: granted.unixSockets,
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
    // Only a fresh listing shows whether the manifest can stand in for the server.
    lazy: old?.lazy ?? (listed ? true : undefined),
  };
  const isRemote = server.url !== undefined;
  const mayNeedMore =
    signed && !listed && grants.length > 0 && !dryRun && !isRemote && !route.unconfined;
  const again = mayNeedMore ? await listAgain(server, setting, signed) : undefined;
  const manifest = withTools(
    pinned(signed, listed && withLaterTools(listed, record)),
    again?.manifest,
  );
  const state = isRemote || route.unconfined ? undefined : true;
  return finish({
    route,
    paths,
    store,
    isRemote,
    manifest: { ...manifest, server: { ...withOurs(granted, route, store), state } },
    needs: (listed ?? again)?.needs,
    offers: listed?.offers,
    unlisted: listed?.unlisted,
    isListed: listed !== undefined,
    standIns: listed ? server.standIns : [],
  });
}

/** The plan for a server whose code an accepted manifest signs. Such a manifest is never widened. */
async function planAuthored(
  entry: Entry,
  old: Route | undefined,
  options: Options,
): Promise<Plan | undefined> {
  const { home, refresh, dryRun, grants } = options;
  const current = old && splitRelease(old.manifest) ? old : undefined;
  if (old && !current && !refresh) return undefined;
  const isKept = current !== undefined && !refresh;
  const server = isKept ? undefined : await serverOf(entry, options.vars);
  const manifest = server
    ? await authoredFor(server, options)
    : (await loadManifest(old?.manifest ?? '', home)).manifest;
  if (manifest === undefined) {
    if (current === undefined) return undefined;
    const name = splitRelease(current.manifest)?.name ?? '';
    throw skip(
      `No accepted manifest signs its code any more. Run "acle update ${name}", and this again.`,
    );
  }
  const release = describeRelease(manifest);
  if (grants.length > 0 || options.env.length > 0 || options.mode === 'observe') {
    throw skip(`It runs under its author's manifest, ${release}, which acle doesn't widen.`);
  }
  const route: Route | undefined = server
    ? {
        ...{ home: home.root, ...placeholdersOf(entry, server), headers: [] },
        manifest: release,
        policy: policyPathOf('enforce', home),
        vars: [
          ...authoredVars(
            manifest,
            server,
            new Map([...(current?.vars ?? []).map(pairOf), ...options.vars]),
          ),
        ].map((it) => it.join('=')),
        env: fixedVariables(server.command),
        resolve: [...new Map([...(old?.resolve ?? []).map(pairOf), ...options.resolve])].map((it) =>
          it.join('='),
        ),
        unconfined: options.unconfined || old?.unconfined === true,
        lazy: old?.lazy ?? true,
      }
    : current;
  if (route === undefined) return undefined;
  if (server && !dryRun)
    await tryAuthored(manifest, server, new Map(route.vars.map(pairOf)), entry, options);
  options.log.info(`${quote(entry.name)} runs under its author's manifest, ${release}.`);
  return {
    route,
    manifest,
    mode: 'enforce',
    allowed: manifest.server ?? {},
    changes: [],
    isChanged: false,
    paths: [],
    needs: [],
    offers: [],
    sightings: [],
    standIns: [],
    store: undefined,
    isRemote: false,
    isListed: server !== undefined,
  };
}

/** With what it was just granted, the pinned code may get further, and need or list more. */
function listAgain(server: Server, setting: Setting, signed: Manifest): Promise<Partial<Drafted>> {
  return draftFor(server, setting, signed).catch((error: unknown) => {
    return { needs: needsIn(asAcleError(error)) };
  });
}

/** Adds the tools that only `other` has. */
function withTools(manifest: Manifest, other: Manifest | undefined): Manifest {
  const added = Object.entries(other?.tools ?? {}).filter(
    ([it]) => !Object.hasOwn(manifest.tools, it),
  );
  if (added.length === 0) return manifest;
  // Only the server knows which of them it offers at a given time.
  return { ...manifest, eager: true, tools: { ...manifest.tools, ...Object.fromEntries(added) } };
}

/** A tool that another switches on is in no first list, but this same code was seen to offer it. */
function withLaterTools<T extends Drafted>(listed: T, { laterTools: tools, code }: NeedRecord): T {
  const { manifest } = listed;
  if (code !== manifest.workload?.digest) return listed;
  const listings = [{ revision: '', tools, prompts: [], resourceTemplates: [] }];
  const later = draftManifest({ ...manifest, listings, server: {}, lowestRisk: 'medium' });
  return { ...listed, manifest: withTools(manifest, later) };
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
    const question = `${quote(name)} tried the local service ${endpoint}. Allow that?`;
    if (!observed || !isLocal(endpoint)) sightings.push(sighting);
    else if (decide(endpoint, terms).kind === 'declared') continue;
    else if (!options.dryRun && (await options.ask?.(question))) services.push(endpoint);
    else sightings.push({ ...sighting, reached: false, reason: UNNAMED });
  }
  return { services, sightings };
}

/** A path that is not there now may be there when the client starts the server. */
function bound(
  { reads = [], writes = [], env = [] }: Declarations,
  paths: readonly NamedPath[],
): Record<'reads' | 'writes' | 'variables', string[]> {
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
  if (isAdded(old))
    throw skip('"acle add" put it under its author\'s manifest. "acle update" updates it.');
  if (isEdited) throw skip("It is wrapped, with flags of your own that acle wrap won't rewrite.");
  if (old.home !== home.root) {
    throw skip(`It is wrapped with the home ${quote(old.home, 400)}. Set ACLE_HOME to that.`);
  }
  if (!isFile(old.manifest)) return { old };
  return { old, signed: (await loadManifest(old.manifest, home)).manifest };
}

function isObserved(route: Route | undefined, home: Options['home']): boolean {
  return route?.policy === policyPathOf('observe', home);
}

/** An entry is enforced, unless it is observed and stays so. `sightings` are what it did meanwhile. */
async function modeOf(
  { name }: Entry,
  old: Route | undefined,
  { mode, only, home, ask }: Options,
  seen: () => Promise<Sighting[] | undefined>,
): Promise<{ mode: Mode; sightings: Sighting[] }> {
  if (mode === 'observe' || !isObserved(old, home))
    return { mode: mode ?? 'enforce', sightings: [] };
  const logged = await seen();
  if (mode === 'enforce' && logged === undefined && only.length === 0) {
    throw skip('It has not run since it was wrapped, so it stays observed. Name it with --server.');
  }
  const sightings = logged ?? [];
  const reached = sightings.filter((it) => it.reached).map(({ endpoint }) => endpoint);
  const question =
    reached.length > 0
      ? `${quote(name)} may contact any public host, and has contacted ${reached.join(', ')}. Hold it to that?`
      : `${quote(name)} may contact any public host, and has contacted none. Block them, and ask when it tries one?`;
  return { mode: mode ?? ((await ask?.(question)) ? 'enforce' : 'observe'), sightings };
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
