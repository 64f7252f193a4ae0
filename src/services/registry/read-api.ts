import { AcleError } from '../../core/errors/errors.js';
import { type JsonObject, objectOf } from '../../core/json/json.js';
import { parseJson } from '../../core/json/parse-json.js';
import { NOTICE_META, OFFICIAL_META } from '../../core/registry/entry.js';
import type { Query, RegistryStore, Row } from '../../core/registry/store.js';
import { printable } from '../../core/text/text.js';

const DEFAULT_PAGE = 30;
const MAX_PAGE = 100;

/** The MCP registry's read API. `path` is what follows `/v0.1/servers`; nothing means 404. */
export function readServers(
  store: RegistryStore,
  path: readonly string[],
  params: URLSearchParams,
): JsonObject | undefined {
  const [name, versions, version, ...rest] = path;
  if (name === undefined) {
    const query = queryOf(params);
    const rows = store.list({ ...query, limit: query.limit + 1 });
    const page = rows.slice(0, query.limit);
    return listOf(page, rows.length > page.length ? String(page.at(-1)?.id) : undefined);
  }
  if (versions !== 'versions' || rest.length > 0) return undefined;
  const isShown = (row: Row): boolean =>
    row.status !== 'revoked' || params.get('include_deleted') === 'true';
  if (version === undefined) {
    const rows = store.versionsOf(name).filter(isShown);
    return rows.length > 0 ? listOf(rows, undefined) : undefined;
  }
  const row = store.find({ name, version });
  return row && isShown(row) ? entryOf(row) : undefined;
}

function queryOf(params: URLSearchParams): Query {
  const count = (name: string, fallback: number): number => {
    const text = params.get(name);
    if (!text) return fallback;
    if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
    throw new AcleError(
      'usage',
      `The ${name} is not valid. Leave it out, or give a positive number.`,
    );
  };
  const since = params.get('updated_since');
  if (since && Number.isNaN(Date.parse(since))) {
    throw new AcleError('usage', 'updated_since must be an RFC 3339 time.');
  }
  return {
    search: printable((params.get('search') ?? '').slice(0, 200)),
    version: params.get('version') || undefined,
    updatedSince: since ? new Date(since).toISOString() : undefined,
    includeRevoked: Boolean(since) || params.get('include_deleted') === 'true',
    afterId: count('cursor', 0),
    limit: Math.min(count('limit', DEFAULT_PAGE), MAX_PAGE),
  };
}

function listOf(rows: readonly Row[], nextCursor: string | undefined): JsonObject {
  return { servers: rows.map(entryOf), metadata: { nextCursor, count: rows.length } };
}

function entryOf({ server, status, notice, latest, published, updated }: Row): JsonObject {
  const signed = notice === null ? undefined : objectOf(parseJson(notice));
  const text = signed?.['notice'];
  return {
    server: parseJson(server),
    _meta: {
      [OFFICIAL_META]: {
        status: status === 'revoked' ? 'deleted' : status,
        statusMessage: typeof text === 'string' ? objectOf(parseJson(text))['reason'] : undefined,
        publishedAt: published,
        updatedAt: updated,
        isLatest: latest === 1,
      },
      [NOTICE_META]: signed,
    },
  };
}
