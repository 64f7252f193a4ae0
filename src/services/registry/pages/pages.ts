import type { IncomingMessage, ServerResponse } from 'node:http';

import { compareManifests } from '../../../core/manifest/changes.js';
import type { Manifest } from '../../../core/manifest/format.js';
import { lintManifest } from '../../../core/manifest/lint/lint.js';
import { parseManifest } from '../../../core/manifest/parse.js';
import { compareVersions } from '../../../core/manifest/version.js';
import type { RegistryStore, Row } from '../../../core/registry/store.js';
import { printable } from '../../../core/text/text.js';
import { STYLE } from './style.js';
import { compareView, layout, notFoundView, searchView, serverView, type View } from './views.js';

const PAGE_SIZE = 30;
const VERSIONS_SHOWN = 50;
const POLICY =
  "default-src 'none'; style-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

export interface PageRequest {
  readonly path: readonly string[];
  readonly params: URLSearchParams;
  /** What the command that adds a server names as its registry. */
  readonly registryUrl: string;
}

/** Answers a browser: `/`, `/servers/NAME[/VERSION]` and `/compare/NAME?from=…&to=…`. */
export async function servePage(
  store: RegistryStore,
  page: PageRequest,
  response: ServerResponse,
): Promise<void> {
  if (page.path.join('/') === 'style.css') {
    send(response, 200, 'text/css', STYLE);
    return;
  }
  const root = rootOf(response.req);
  const search = printable((page.params.get('q') ?? '').trim().slice(0, 200));
  const view =
    page.path.length === 0
      ? listing(store, root, search, page.params)
      : await viewOf(store, root, page);
  send(
    response,
    view ? 200 : 404,
    'text/html',
    layout(root, search, view ?? notFoundView(root)).source,
  );
}

function rootOf({ url = '/' }: IncomingMessage): string {
  return '../'.repeat(Math.max(0, url.replace(/\?.*/s, '').split('/').length - 2)) || './';
}

function listing(
  store: RegistryStore,
  root: string,
  search: string,
  params: URLSearchParams,
): View {
  const afterId = Number(/^\d{1,15}$/.exec(params.get('after') ?? '')?.[0] ?? 0);
  const query = { search, version: 'latest', updatedSince: undefined, includeRevoked: false };
  const rows = store.list({ ...query, afterId, limit: PAGE_SIZE + 1 });
  const last = rows.length > PAGE_SIZE ? rows[PAGE_SIZE - 1] : undefined;
  const next = last && new URLSearchParams({ q: search, after: String(last.id) }).toString();
  return searchView(root, search, rows.slice(0, PAGE_SIZE), next);
}

async function viewOf(
  store: RegistryStore,
  root: string,
  { path, params, registryUrl }: PageRequest,
): Promise<View | undefined> {
  const [kind, space, leaf, version, ...rest] = path;
  if (rest.length > 0) return undefined;
  const name = `${space}/${leaf}`;
  const find = (wanted: string | null | undefined): Row | undefined =>
    store.find({ name, version: wanted ?? 'latest' });
  if (kind === 'compare' && version === undefined) {
    const [from, to] = [find(params.get('from') ?? ''), find(params.get('to'))];
    return (
      from &&
      to &&
      compareView(
        root,
        from,
        to,
        compareManifests(await manifestOf(store, from), await manifestOf(store, to)),
      )
    );
  }
  if (kind !== 'servers') return undefined;
  const versions = store
    .versionsOf(name, VERSIONS_SHOWN)
    .sort((a, b) => compareVersions(b.version, a.version));
  // A server whose every version is revoked has no latest, and its page must still say why.
  const row = find(version) ?? (version === undefined ? versions[0] : undefined);
  if (row === undefined) return undefined;
  const manifest = await manifestOf(store, row);
  return serverView(root, {
    row,
    manifest,
    findings: lintManifest(manifest),
    versions,
    registryUrl,
  });
}

function manifestOf(store: RegistryStore, { digest }: Row): Promise<Manifest> {
  return parseManifest(Buffer.from(store.files(digest)?.manifest ?? '', 'base64'), digest);
}

function send(response: ServerResponse, status: number, type: string, body: string): void {
  response.writeHead(status, {
    'content-type': `${type}; charset=utf-8`,
    'content-security-policy': POLICY,
    'x-content-type-options': 'nosniff',
    'referrer-policy': 'no-referrer',
    // A cached page would hide a revocation.
    'cache-control': 'no-cache',
  });
  response.end(body);
}
