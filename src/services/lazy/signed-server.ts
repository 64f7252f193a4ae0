import { noCommonRevision } from '../../../gate-runtime/instances/handshake.js';
import type { Principal } from '../../core/identity/access-token.js';
import { type JsonObject, objectOf, own } from '../../core/json/json.js';
import type { Manifest, Pinned } from '../../core/manifest/format.js';
import { listKindOf, LISTS } from '../../core/manifest/pinned.js';
import type { Request } from '../../core/mcp/message.js';
import {
  type ClientProfile,
  isStateless,
  META_SERVER,
  SESSION_REVISIONS,
} from '../../core/mcp/revision.js';
import { callableBy } from '../../core/policy/compile.js';
import { checkFeature } from '../../core/policy/features.js';
import type { Policy } from '../../core/policy/policy.js';

/** What decides which parts of a server its caller may see. */
export interface Visibility {
  readonly policies: readonly Policy[];
  readonly principal: Principal;
}

/** What a server that is not running would say of itself, going by its signed manifest. */
export class SignedServer {
  /** @param visibility is absent if no policy has rules */
  constructor(
    readonly manifest: Manifest,
    private readonly visibility: Visibility | undefined,
  ) {}

  /** False if such a client needs the server's own answers from the start. */
  standsInFor(profile: ClientProfile): boolean {
    const { eager, server, revisions = [], tools, prompts, resourceTemplates } = this.manifest;
    const needsLaunch = Boolean(server?.listens?.length) || Object.values(tools).some(takesTasks);
    if (eager ?? needsLaunch) return false;
    // Each `definition` is from the first era that the server was listed in.
    const [revision = profile.revision] = revisions;
    const pinned = [tools, prompts, resourceTemplates].flatMap((it = {}) => Object.values(it));
    return (
      isStateless({ revision }) === isStateless(profile) || !pinned.some((it) => it.alternates)
    );
  }

  /** The revision that the server would choose. @throws `protocol_mismatch` for another era's */
  revisionFor(profile: ClientProfile): string {
    const { revisions = [profile.revision] } = this.manifest;
    const ofEra = revisions.filter(
      (revision) => isStateless({ revision }) === isStateless(profile),
    );
    const newest = SESSION_REVISIONS.find((it) => ofEra.includes(it)) ?? profile.revision;
    if (ofEra.length > 0) return newest < profile.revision ? newest : profile.revision;
    throw noCommonRevision(profile, `its manifest names only ${revisions.join(' and ')}`);
  }

  /** The result of a request, unless only the server knows it. */
  resultOf(request: Request, profile: ClientProfile): JsonObject | undefined {
    const { method } = request;
    const revision = this.revisionFor(profile);
    const stateless = isStateless(profile);
    if (method === (stateless ? 'server/discover' : 'initialize')) return this.#greeting(revision);
    if (method === 'ping' || (method === 'logging/setLevel' && !stateless)) {
      return stateless ? { resultType: 'complete' } : {};
    }
    const list = this.#list(request);
    return list && { ...list, ...(stateless && UNCACHED) };
  }

  #greeting(revision: string): JsonObject {
    const { name, version, instructions, prompts, resourceTemplates } = this.manifest;
    const hasArguments = !isEmpty(prompts) || !isEmpty(resourceTemplates);
    const capabilities = {
      tools: { listChanged: true },
      prompts: isEmpty(prompts) ? undefined : { listChanged: true },
      // A server that had no resources may have some by now, and no manifest says what is logged.
      resources: { listChanged: true, subscribe: this.#mayHaveResources() || undefined },
      logging: {},
      completions: hasArguments ? {} : undefined,
    };
    const serverInfo = { name, version };
    if (!isStateless({ revision }))
      return { protocolVersion: revision, capabilities, serverInfo, instructions };
    const _meta = { [META_SERVER]: serverInfo };
    return { supportedVersions: [revision], capabilities, instructions, _meta, ...UNCACHED };
  }

  #list(request: Request): JsonObject | undefined {
    const kind = listKindOf(request.method);
    if (kind === undefined && request.method !== 'resources/list') return undefined;
    const { manifest, visibility } = this;
    const hidden = visibility?.policies
      .map((policy) => checkFeature(policy, manifest, request, visibility.principal))
      .find(Boolean);
    if (hidden) return hidden;
    if (kind === undefined) return this.#mayHaveResources() ? undefined : { resources: [] };
    const rules = kind === 'tools' ? visibility : undefined;
    const filters = rules?.policies.map((policy) => callableBy(policy, rules.principal)) ?? [];
    const entries = Object.entries<Pinned>(manifest[kind] ?? {})
      .filter(([name]) => filters.every((mayCall) => mayCall(name)))
      .map(([, { definition }]) => definition);
    return { [kind]: entries };
  }

  #mayHaveResources(): boolean {
    const { resourceTemplates } = this.manifest;
    return resourceTemplates === undefined || !isEmpty(resourceTemplates);
  }
}

const UNCACHED = { resultType: 'complete', ttlMs: 0, cacheScope: 'private' };

/** A result with nothing in it, for each request that the greeting invites. */
const INVITED: Readonly<Record<string, JsonObject>> = {
  'resources/list': { resources: [] },
  [LISTS.resourceTemplates.method]: { resourceTemplates: [] },
  [LISTS.prompts.method]: { prompts: [] },
  'resources/subscribe': {},
  'resources/unsubscribe': {},
  'logging/setLevel': {},
  'completion/complete': { completion: { values: [] } },
};

/** What to answer where the greeting offered a method that the server turns out not to have. */
export function emptyResult(method: string, profile: ClientProfile): JsonObject | undefined {
  const result = own(INVITED, method);
  return result && { ...result, ...(isStateless(profile) && UNCACHED) };
}

function isEmpty(map: object = {}): boolean {
  return Object.keys(map).length === 0;
}

function takesTasks({ definition }: Pinned): boolean {
  return (objectOf(definition['execution'])['taskSupport'] ?? 'forbidden') !== 'forbidden';
}
