import { AcleError } from '../../src/core/errors/errors.js';
import {
  isArray,
  isObject,
  type JsonObject,
  objectOf,
  stringifyJson,
} from '../../src/core/json/json.js';
import { LISTS, type ListKind } from '../../src/core/manifest/pinned.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { type Answer, errorText } from '../../src/core/mcp/message.js';
import {
  type ClientProfile,
  isStateless,
  paramsFor,
  SESSION_REVISIONS,
} from '../../src/core/mcp/revision.js';
import { VERSION } from '../../src/core/platform/package.js';
import { quote } from '../../src/core/text/text.js';
import type { Listed } from '../guards/discovery.js';
import type { Peer } from '../upstream/peer.js';

const MAX_PAGES = 1000;

/** A server's answer to `initialize` or `server/discover`. */
export interface Greeting {
  /** The revision that the server chose. */
  readonly revision: string;
  readonly result: JsonObject;
}

/** Opens the conversation in the client's own era, with the client's own capabilities. */
export async function greet(peer: Peer, profile: ClientProfile): Promise<Greeting> {
  if (isStateless(profile)) {
    const answer = await peer.request('server/discover', paramsFor(profile));
    const offered = answer.result?.['supportedVersions'];
    if (answer.result && isArray(offered) && offered.includes(profile.revision)) {
      return { revision: profile.revision, result: answer.result };
    }
    throw noCommonRevision(profile, answer.error ? errorText(answer.error) : 'it is not offered');
  }
  const { result, error } = await peer.request('initialize', {
    protocolVersion: profile.revision,
    capabilities: profile.capabilities,
    clientInfo: profile.info ?? { name: 'acle', version: VERSION },
  });
  if (error) throw noCommonRevision(profile, errorText(error));
  const revision = SESSION_REVISIONS.find((known) => known === result['protocolVersion']);
  if (revision === undefined)
    throw noCommonRevision(profile, 'it chose one that acle does not know');
  peer.notify('notifications/initialized');
  return { revision, result };
}

export function noCommonRevision({ revision }: ClientProfile, why: string): AcleError {
  const cause = `The client speaks MCP ${revision} and the server does not: ${quote(why, 300)}.`;
  const advice = 'acle does not translate between revisions, so upgrade the older of the two.';
  return new AcleError('protocol_mismatch', `${cause} ${advice}`, { ran: false });
}

/** Tools are always asked for, since some servers serve them without saying so. */
export function offers(greeting: JsonObject, kind: ListKind): boolean {
  const capability = kind === 'resourceTemplates' ? 'resources' : kind;
  return kind === 'tools' || objectOf(greeting['capabilities'])[capability] !== undefined;
}

/** The one way that a list is read, both for signing and for serving. */
export async function readList(
  peer: Peer,
  profile: ClientProfile,
  kind: ListKind,
): Promise<Listed> {
  const { method, key } = LISTS[kind];
  const entries: JsonObject[] = [];
  const cursors = new Set<string>();
  let first: Answer | undefined;
  let size = 0;
  for (let cursor: string | undefined; ;) {
    const answer = await peer.request(method, paramsFor(profile, { cursor }));
    if (answer.error) return { entries: [], answer };
    first ??= answer;
    const { [kind]: page, nextCursor } = answer.result;
    for (const entry of isArray(page) ? page : []) {
      if (isObject(entry) && typeof entry[key] === 'string') entries.push(entry);
    }
    // Pages add up to what one message may hold.
    if (cursor !== undefined || typeof nextCursor === 'string')
      size += stringifyJson(page ?? null).length;
    checkListSize(method, entries.length, size, peer.limits);
    // Before 2026-07-28, servers sent an empty cursor to mean that there is no more.
    const isLast = nextCursor === '' && !isStateless(profile);
    if (typeof nextCursor !== 'string' || isLast) return { entries, answer: first };
    if (cursors.has(nextCursor) || cursors.size === MAX_PAGES) {
      throw new AcleError('server_failed', `The pages of the server's ${method} never end.`);
    }
    cursors.add((cursor = nextCursor));
  }
}

function checkListSize(method: string, count: number, size: number, limits: Limits): void {
  const refuse = (setting: keyof Limits, unit: string): AcleError => {
    const cause = `The server's ${method} has over ${limits[setting]} ${unit}.`;
    return new AcleError('limit_exceeded', `${cause} Raise limits.${setting}.`);
  };
  if (count > limits.tools) throw refuse('tools', 'entries');
  if (size > limits.messageBytes) throw refuse('messageBytes', 'bytes');
}
