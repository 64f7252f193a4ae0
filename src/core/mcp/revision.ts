import { AcleError } from '../errors/errors.js';
import { isObject, type JsonObject, objectOf, stringifyJson, textOf } from '../json/json.js';
import { weightOf } from '../json/large.js';
import { parseJson } from '../json/parse-json.js';
import { quote } from '../text/text.js';
import { INVALID_PARAMS, RpcError, UNSUPPORTED_REVISION } from './message.js';

/*
 * MCP has two eras. In the session era a client sends `initialize` once; in the stateless era each
 * request carries its revision and capabilities. acle carries both and never translates.
 */

export const SESSION_REVISIONS: readonly string[] = [
  '2025-11-25',
  '2025-06-18',
  '2025-03-26',
  '2024-11-05',
];
export const LATEST_SESSION_REVISION = '2025-11-25';
export const STATELESS_REVISION = '2026-07-28';

export const META_REVISION = 'io.modelcontextprotocol/protocolVersion';
const META_CAPABILITIES = 'io.modelcontextprotocol/clientCapabilities';
export const META_SUBSCRIPTION = 'io.modelcontextprotocol/subscriptionId';
export const META_SERVER = 'io.modelcontextprotocol/serverInfo';
export const TASKS_EXTENSION = 'io.modelcontextprotocol/tasks';
const META_CLIENT = 'io.modelcontextprotocol/clientInfo';

/** What a server is told of its client. It may list other tools to another. */
export interface ClientProfile {
  readonly revision: string;
  readonly capabilities: JsonObject;
  readonly info: JsonObject | undefined;
}

export function isStateless({ revision }: Pick<ClientProfile, 'revision'>): boolean {
  return revision === STATELESS_REVISION;
}

/** The revision that a request of the stateless era names. */
export function statedRevision(params: JsonObject | undefined): string | undefined {
  return textOf(objectOf(params?.['_meta']), META_REVISION);
}

/** The profile in a request of the stateless era, or nothing if the request is not of that era. */
export function statelessProfile(params: JsonObject | undefined): ClientProfile | undefined {
  const revision = statedRevision(params);
  if (revision === undefined) return undefined;
  if (revision !== STATELESS_REVISION) {
    const data = { supported: [STATELESS_REVISION], requested: revision };
    throw new RpcError(UNSUPPORTED_REVISION, `Unsupported revision ${quote(revision, 20)}.`, data);
  }
  const { [META_CAPABILITIES]: capabilities, [META_CLIENT]: info } = objectOf(params?.['_meta']);
  if (!isObject(capabilities)) {
    throw new RpcError(INVALID_PARAMS, `The request's _meta lacks ${META_CAPABILITIES}.`);
  }
  return { revision, capabilities, info: isObject(info) ? info : undefined };
}

/** The profile in `initialize`. For a revision that acle doesn't know, it offers its newest. */
export function sessionProfile(params: JsonObject | undefined): ClientProfile {
  const { protocolVersion: asked, capabilities, clientInfo } = params ?? {};
  return {
    revision: SESSION_REVISIONS.find((known) => known === asked) ?? LATEST_SESSION_REVISION,
    capabilities: objectOf(capabilities),
    info: isObject(clientInfo) ? clientInfo : undefined,
  };
}

/** In `weightOf`'s bytes, for a client's capabilities and for what it says of itself. */
const MAX_KEPT = 32 * 1024;

/** What a session keeps of a profile. A client's icons are left out if they don't fit. */
export function keptProfile({ revision, capabilities, info }: ClientProfile): ClientProfile {
  if (weightOf(capabilities) > MAX_KEPT) {
    const why = `The client's capabilities take over ${MAX_KEPT} bytes. Declare fewer.`;
    throw new AcleError('limit_exceeded', why);
  }
  const short = (key: string): string | undefined => info && textOf(info, key)?.slice(0, 200);
  const kept =
    weightOf(info) > MAX_KEPT ? { name: short('name'), version: short('version') } : info;
  // A copy, since a part of a text keeps all of that text in memory.
  const copy = (value: JsonObject): JsonObject => objectOf(parseJson(stringifyJson(value)));
  return { revision, capabilities: copy(capabilities), info: kept && copy(kept) };
}

/** The params of a request that acle itself makes on a client's behalf. */
export function paramsFor(profile: ClientProfile, params: JsonObject = {}): JsonObject {
  if (!isStateless(profile)) return params;
  return withMeta(params, {
    [META_REVISION]: profile.revision,
    [META_CAPABILITIES]: profile.capabilities,
    [META_CLIENT]: profile.info,
  });
}

export function withMeta(body: JsonObject | undefined, members: JsonObject): JsonObject {
  return { ...body, _meta: { ...objectOf(body?.['_meta']), ...members } };
}

/** How acle itself speaks to a server with `revisions`: as a plain client, in the older era. */
export function defaultProfile(revisions: readonly string[] = []): ClientProfile {
  const statelessOnly = revisions.length > 0 && revisions.every((r) => r === STATELESS_REVISION);
  const revision = statelessOnly ? STATELESS_REVISION : LATEST_SESSION_REVISION;
  return { revision, capabilities: {}, info: undefined };
}
