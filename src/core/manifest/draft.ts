import { AcleError } from '../errors/errors.js';
import { type Json, type JsonObject, objectOf, own, stringsOf } from '../json/json.js';
import {
  type DeclaredWorkload,
  formsOf,
  higherRisk,
  type Launch,
  type Manifest,
  type Pinned,
  type Risk,
  type ToolProfile,
} from './format.js';
import { destinationsOf } from './moves.js';
import { differingParts, isSameDefinition, type ListKind, LISTS, varyingIn } from './pinned.js';

/** What a server listed in one protocol era, to a client with one set of capabilities. */
export interface Listing {
  revision: string;
  instructions?: string;
  tools: JsonObject[];
  prompts: JsonObject[];
  resourceTemplates: JsonObject[];
  /** Set if it is known to have listed no resources. */
  hasNoResources?: boolean;
  /** Whether its greeting offered something that MCP has no name for. */
  isExperimental?: boolean;
  /** What another launch listed to the same client. */
  again?: Listing;
}

type Server = NonNullable<Manifest['server']>;

interface DraftInput {
  name: string;
  version: string;
  description?: string;
  listings: readonly Listing[];
  workload?: DeclaredWorkload;
  launch?: Launch;
  server: Server;
  lowestRisk: Risk;
}

/** Pins the union of the listings. Other forms of one definition become its `alternates`. */
export function draftManifest(input: DraftInput): Manifest {
  const { name, version, description, listings, workload, launch, server, lowestRisk } = input;
  const instructions = listings.find((listing) => listing.instructions)?.instructions;
  const prompts = pin(listings, 'prompts', 'name');
  const templates = pin(listings, 'resourceTemplates', 'uriTemplate');
  const hasNoResources = listings.length > 0 && listings.every((it) => it.hasNoResources);
  return {
    format: 1,
    name,
    version,
    ...(description !== undefined && { description }),
    revisions: [...new Set(listings.map(({ revision }) => revision))],
    ...(workload && { workload }),
    ...(launch && { launch }),
    ...(isEager(listings) && { eager: true }),
    server,
    ...(instructions !== undefined && { instructions }),
    tools: mapValues(pin(listings, 'tools', 'name'), (tool) => draftTool(tool, lowestRisk)),
    ...(Object.keys(prompts).length > 0 && { prompts }),
    ...((Object.keys(templates).length > 0 || hasNoResources) && { resourceTemplates: templates }),
  };
}

/** Whether a client would lose something if it were answered from the manifest. */
function isEager(listings: readonly Listing[]): boolean {
  const namesIn = ({ tools, prompts, resourceTemplates }: Listing): string =>
    JSON.stringify([tools, prompts, resourceTemplates].map((list) => list.map((it) => it['name'])));
  const differsInEra = ({ revision }: Listing): boolean =>
    hasAlternates(listings.filter((it) => it.revision === revision));
  return (
    new Set(listings.map(namesIn)).size > 1 ||
    listings.some((it) => it.isExperimental === true || differsInEra(it))
  );
}

/**
 * Takes what the server and its code say from the new draft, and keeps what the author declared:
 * name, version, permissions, risks and waivers. The draft's `server` lists add to the old ones, and
 * a risk rises if a tool's annotations now say that it does more.
 */
export function refreshManifest(old: Manifest, drafted: Manifest): Manifest {
  const { revisions, workload, instructions, prompts, resourceTemplates: templates } = drafted;
  return {
    ...old,
    revisions,
    workload,
    launch: refreshLaunch(old, drafted),
    eager: old.eager ?? drafted.eager,
    server: mergeServer(old.server ?? {}, drafted.server ?? {}),
    instructions,
    tools: mapValues(repin(old.tools, drafted.tools), (tool, name) =>
      withRaisedRisk(tool, own(old.tools, name)),
    ),
    prompts: prompts && repin(old.prompts, prompts),
    resourceTemplates: templates && repin(old.resourceTemplates, templates),
  };
}

/** An author's `${name}` in an argument stays, since one run can't show where it belongs. */
function refreshLaunch({ launch: old }: Manifest, { launch }: Manifest): Launch | undefined {
  const isKept =
    old?.args?.some((it) => it.includes('${')) && !launch?.args?.some((it) => it.includes('${'));
  return launch && old && isKept ? { ...launch, args: old.args } : (launch ?? old);
}

function withRaisedRisk(tool: ToolProfile, old: ToolProfile | undefined): ToolProfile {
  const riskOf = (it: Pinned): Risk => formsOf(it).map(annotatedRisk).reduce(higherRisk);
  const now = riskOf(tool);
  if (old === undefined || higherRisk(riskOf(old), now) === riskOf(old)) return tool;
  const operation = tool.operation === 'read' ? 'write' : tool.operation;
  return { ...tool, risk: higherRisk(tool.risk, now), ...(operation && { operation }) };
}

function pin(listings: readonly Listing[], kind: ListKind, field: string): Record<string, Pinned> {
  const found = new Map<string, Pinned>();
  const varying = varyingParts(listings, kind, field);
  for (const form of listings.flatMap((listing) => listing[kind])) {
    const key = form[field];
    if (typeof key !== 'string') {
      const cause = `One of the server's ${kind} has no "${field}", so it can't be pinned.`;
      throw new AcleError('server_failed', `${cause} Fix the server's list.`);
    }
    const pinned = found.get(key);
    const parts = varying.get(key) ?? [];
    if (!pinned) found.set(key, { definition: form, ...asVaries(parts) });
    else if (!formsOf(pinned).some((known) => isSameDefinition(known, form, parts))) {
      (pinned.alternates ??= []).push(form);
    }
  }
  return Object.fromEntries(found);
}

/** By an entry's name, where it differed between two launches for one client. */
function varyingParts(
  listings: readonly Listing[],
  kind: ListKind,
  field: string,
): Map<Json | undefined, string[]> {
  const pairs = listings.flatMap((listing) => {
    const later = new Map(listing.again?.[kind].map((form) => [form[field], form]));
    return listing[kind].map((form) => [form, later.get(form[field]) ?? form] as const);
  });
  const parts = pairs.map(([one, other]) => [one[field], differingParts(one, other)] as const);
  return new Map(parts.filter(([, differing]) => differing.length > 0));
}

function asVaries(parts: readonly string[]): Pick<Pinned, 'varies' | 'variesAt'> {
  const varies = (['description', 'title'] as const).filter((it) => parts.includes(`/${it}`));
  const variesAt = [...new Set(parts)].filter((part) => !varies.some((it) => part === `/${it}`));
  return { ...(varies.length > 0 && { varies }), ...(variesAt.length > 0 && { variesAt }) };
}

/** Whether any entry was listed in two forms. */
export function hasAlternates(listings: readonly Listing[]): boolean {
  return (['tools', 'prompts', 'resourceTemplates'] as const).some((kind) =>
    Object.values(pin(listings, kind, LISTS[kind].key)).some(({ alternates }) => alternates),
  );
}

function draftTool(pinned: Pinned, lowestRisk: Risk): ToolProfile {
  const annotated = formsOf(pinned).map(annotatedRisk).reduce(higherRisk);
  return {
    ...pinned,
    risk: higherRisk(annotated, lowestRisk),
    ...(annotated !== 'high' && { operation: annotated === 'low' ? 'read' : 'write' }),
    ...draftedObject(pinned),
    endpoints: [],
    reads: [],
    writes: [],
  };
}

const PATH_ARGUMENT = /^(path|file|filename|(file|repo|notebook|document)_?path)$/i;

/**
 * A tool plainly acts on its one required path, and a move on its source. With an optional one, a
 * call might name nothing.
 */
function draftedObject(pinned: Pinned): Pick<ToolProfile, 'object'> {
  const found = formsOf(pinned).map(({ name: tool, inputSchema }) => {
    const { required, properties } = objectOf(inputSchema);
    const texts = stringsOf(required).filter(
      (name) => objectOf(objectOf(properties)[name])['type'] === 'string',
    );
    const isSource = (name: string): boolean =>
      typeof tool === 'string' && destinationsOf(tool, name).some((it) => texts.includes(it));
    const paths = texts.filter((name) => PATH_ARGUMENT.test(name) || isSource(name));
    return paths.length === 1 ? paths[0] : undefined;
  });
  const [name] = found;
  return name !== undefined && found.every((it) => it === name) ? { object: `/${name}` } : {};
}

/** In MCP a tool counts as destructive unless it says otherwise. */
function annotatedRisk(definition: JsonObject): Risk {
  const { readOnlyHint, destructiveHint } = objectOf(definition['annotations']);
  if (readOnlyHint === true) return 'low';
  return destructiveHint === false ? 'medium' : 'high';
}

function repin<T extends Pinned>(
  old: Record<string, T> | undefined,
  drafted: Record<string, T>,
): Record<string, T> {
  return mapValues(drafted, (fresh, key) => {
    const kept = own(old, key);
    if (!kept) return fresh;
    const { definition, alternates } = fresh;
    return { ...kept, definition, alternates, ...asVaries([kept, fresh].flatMap(varyingIn)) };
  });
}

function mergeServer(old: Server, drafted: Server): Server {
  const merged = { ...old };
  for (const key of ['endpoints', 'blocked', 'reads', 'writes', 'env'] as const) {
    if (drafted[key]?.length) merged[key] = [...new Set([...(old[key] ?? []), ...drafted[key]])];
  }
  if (drafted.secrets) merged.secrets = { ...old.secrets, ...drafted.secrets };
  return merged;
}

function mapValues<A, B>(
  record: Record<string, A>,
  change: (value: A, key: string) => B,
): Record<string, B> {
  return Object.fromEntries(Object.entries(record).map(([key, item]) => [key, change(item, key)]));
}

/**
 * The draft for a gate in front of another gate starts from what that gate's manifest declares.
 * Code, files and variables are left out: they are on the other gate's machine.
 */
export function inheritTerms(draft: Manifest, inner: Manifest, lowestRisk: Risk): Manifest {
  const tools = Object.entries(draft.tools).map(([name, drafted]): [string, ToolProfile] => {
    const declared = own(inner.tools, name);
    if (declared === undefined) return [name, drafted];
    const { reads: _reads, writes: _writes, ...terms } = declared;
    const { definition, alternates } = drafted;
    return [name, { ...terms, definition, alternates, risk: higherRisk(terms.risk, lowestRisk) }];
  });
  const endpoints = [...(draft.server?.endpoints ?? []), ...(inner.server?.endpoints ?? [])];
  return {
    ...draft,
    server: { ...draft.server, endpoints: [...new Set(endpoints)] },
    tools: Object.fromEntries(tools),
  };
}
