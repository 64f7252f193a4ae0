import { setTimeout as sleep } from 'node:timers/promises';

import { greet, offers, readList } from '../../gate-runtime/instances/handshake.js';
import { launchServer, withinStart } from '../../gate-runtime/instances/launch.js';
import type { LaunchOptions, RunningServer, Source } from '../../gate-runtime/instances/server.js';
import { AcleError } from '../core/errors/errors.js';
import { silentLog } from '../core/errors/log.js';
import { type JsonObject, objectOf, sameJson } from '../core/json/json.js';
import { hasAlternates, type Listing } from '../core/manifest/draft.js';
import type { ListKind } from '../core/manifest/pinned.js';
import { type Answer, METHOD_NOT_FOUND, type Request } from '../core/mcp/message.js';
import {
  type ClientProfile,
  LATEST_SESSION_REVISION,
  META_SERVER,
  paramsFor,
  STATELESS_REVISION,
  TASKS_EXTENSION,
} from '../core/mcp/revision.js';

const APP_VIEWS = { 'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] } };

/** Servers list more tools to a client that can do more. */
const CAPABLE: JsonObject = {
  sampling: { tools: {} },
  elicitation: { form: {}, url: {} },
  roots: { listChanged: true },
};
const CAPABILITIES: Readonly<Record<string, JsonObject>> = {
  [LATEST_SESSION_REVISION]: {
    ...CAPABLE,
    extensions: APP_VIEWS,
    tasks: { requests: { sampling: { createMessage: {} }, elicitation: { create: {} } } },
  },
  [STATELESS_REVISION]: { ...CAPABLE, extensions: { ...APP_VIEWS, [TASKS_EXTENSION]: {} } },
};

/** Some older servers meet `server/discover` with silence. It gets this long, or three starts. */
const PROBE_SECONDS = 3;
const RESOURCES_MS = 1000;

/** While a server is asked for its resources, what it tries is no part of its start. */
interface Probe {
  isOpen: boolean;
  hasConnected: boolean;
}

export interface Captured {
  readonly listings: Listing[];
  /** The server's `serverInfo`. */
  readonly about: JsonObject[string];
}

type Options = Omit<LaunchOptions, 'events' | 'inputSchemas'>;

/**
 * Lists a server in both eras, to a plain client and to a capable one, each in a fresh launch. If
 * those disagree, one more launch shows what differs by chance and not by client.
 */
export async function captureListings(source: Source, options: Options): Promise<Captured> {
  const { about, listings } = await captureEras(source, options);
  const [first, ...others] = listings;
  if (first === undefined || !hasAlternates(listings)) return { about, listings };
  const plain = { revision: first.revision, capabilities: {}, info: undefined };
  const [again] = (await captureAs(source, options, plain)).listings;
  return { about, listings: [{ ...first, again }, ...others] };
}

async function captureEras(source: Source, options: Options): Promise<Captured> {
  const startedAt = Date.now();
  const older = await captureEra(source, options, LATEST_SESSION_REVISION).catch(unlessOtherEra);
  if (older instanceof AcleError) {
    const only = await captureEra(source, options, STATELESS_REVISION).catch(unlessOtherEra);
    if (only instanceof AcleError) throw older;
    return only;
  }
  const startSeconds = Math.max(PROBE_SECONDS, Math.ceil(((Date.now() - startedAt) * 1.5) / 1000));
  const probing = { ...options, serverLog: silentLog, limits: { ...options.limits, startSeconds } };
  const newer = await captureEra(source, probing, STATELESS_REVISION).catch(() => undefined);
  return { about: older.about, listings: [...older.listings, ...(newer?.listings ?? [])] };
}

/** What a server of the other era would answer, over stdio or HTTP. */
function unlessOtherEra(error: unknown): AcleError {
  if (!(error instanceof AcleError)) throw error;
  if (error.code === 'protocol_mismatch' || error.details['status'] === 400) return error;
  throw error;
}

async function captureEra(source: Source, options: Options, revision: string): Promise<Captured> {
  const as = (capabilities: JsonObject = {}): Promise<Captured> =>
    captureAs(source, options, { revision, capabilities, info: undefined });
  const plain = await as();
  const capable = await as(CAPABILITIES[revision]);
  return { about: plain.about, listings: [...plain.listings, ...capable.listings] };
}

async function captureAs(
  source: Source,
  options: Options,
  profile: ClientProfile,
): Promise<Captured> {
  const probe: Probe = { isOpen: false, hasConnected: false };
  const onAttempt: Options['egress']['onAttempt'] = (attempt) => {
    if (probe.isOpen) probe.hasConnected = true;
    else options.egress.onAttempt(attempt);
  };
  const upstream: RunningServer = await launchServer(source, {
    ...options,
    egress: { ...options.egress, onAttempt },
    inputSchemas: () => undefined,
    events: {
      unprompted: (message) => {
        if (message.kind === 'request') upstream.peer.respond(message.id, decline(message));
      },
      closed: () => undefined,
    },
  });
  try {
    return await withinStart(list(upstream, profile, probe), upstream, options.limits);
  } finally {
    await upstream.end(new AcleError('cancelled', 'The listing is complete.'), 'stop');
  }
}

async function list(
  { peer }: RunningServer,
  profile: ClientProfile,
  probe: Probe,
): Promise<Captured> {
  const { revision, result } = await greet(peer, profile);
  const entries = async (kind: ListKind): Promise<JsonObject[]> =>
    offers(result, kind) ? (await readList(peer, profile, kind)).entries : [];
  const { instructions } = result;
  const listing = {
    revision,
    instructions: typeof instructions === 'string' ? instructions : undefined,
    tools: await entries('tools'),
    prompts: await entries('prompts'),
    resourceTemplates: await entries('resourceTemplates'),
  };
  const hasNoResources =
    listing.resourceTemplates.length === 0 &&
    (!offers(result, 'resourceTemplates') || (await listsNoResources(peer, profile, probe)));
  const { experimental } = objectOf(result['capabilities']);
  const isExperimental = Object.keys(objectOf(experimental)).length > 0;
  return {
    listings: [{ ...listing, hasNoResources, isExperimental }],
    about: result['serverInfo'] ?? objectOf(result['_meta'])[META_SERVER],
  };
}

/** A list that is slow, or that comes from another host, may well have resources later. */
async function listsNoResources(
  peer: RunningServer['peer'],
  profile: ClientProfile,
  probe: Probe,
): Promise<boolean> {
  probe.isOpen = true;
  const { result } =
    (await Promise.race([
      peer.request('resources/list', paramsFor(profile)).catch(() => undefined),
      sleep(RESOURCES_MS, undefined, { ref: false }),
    ])) ?? {};
  return sameJson(result?.['resources'], []) && !result?.['nextCursor'] && !probe.hasConnected;
}

function decline({ method }: Request): Answer {
  if (method === 'ping') return { result: {} };
  if (method === 'roots/list') return { result: { roots: [] } };
  return { error: { code: METHOD_NOT_FOUND, message: 'acle is only listing this server.' } };
}
