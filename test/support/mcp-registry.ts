import { type KeyObject, verify } from 'node:crypto';

import { loopback, type Reply, type Seen } from './loopback.js';

const PUBLISHER = 'io.modelcontextprotocol.registry/publisher-provided';
const OFFICIAL = 'io.modelcontextprotocol.registry/official';

/**
 * A stand-in for the official MCP registry, written from its OpenAPI description. It also plays
 * GitHub's token service, at /oidc, and a host of release assets, at /assets/NAME.
 */
export async function standInMcpRegistry() {
  const state = {
    entries: [] as {
      server: { name: string; version: string; [other: string]: unknown };
      _meta: Record<string, object>;
    }[],
    assets: new Map<string, string | Uint8Array>(),
    /** What DNS or /.well-known would hold for example.com. */
    domainKey: undefined as KeyObject | undefined,
    /** What goes wrong with the next publish: before it is stored, or after. */
    fault: undefined as 'before' | 'after' | undefined,
    /** What its own check finds in any server.json. */
    issues: [] as object[],
    /** How many more publishes fail because npm doesn't show the package yet. */
    unseen: 0,
  };
  const problem = (status: number, detail: string): Reply => [status, { status, detail }];

  function authenticate(method: string, body: Record<string, string>): Reply {
    const { domain, timestamp = '', signed_timestamp: signature = '' } = body;
    const key = state.domainKey;
    const proven =
      {
        'github-oidc': body.oidc_token === `oidc-for-${host.url}`,
        'github-at': body.github_token === 'github-secret',
      }[method] ??
      (key !== undefined &&
        domain === 'example.com' &&
        /^[\d-]+T[\d:]+Z$/.test(timestamp) &&
        Math.abs(Date.parse(timestamp) - Date.now()) <= 15_000 &&
        verify(
          key.asymmetricKeyType === 'ec' ? 'sha384' : null,
          Buffer.from(timestamp),
          { key, dsaEncoding: 'ieee-p1363' },
          Buffer.from(signature, 'hex'),
        ));
    return proven
      ? [200, { registry_token: 'registry-secret' }]
      : problem(401, 'Token exchange failed');
  }

  function publish(body: string): Reply {
    const { _meta, ...server } = JSON.parse(body);
    const { fault } = state;
    state.fault = undefined;
    if (fault === 'before') return problem(502, 'Bad gateway');
    if (state.unseen > 0) {
      state.unseen -= 1;
      return problem(400, "NPM package 'fx' not found (status: 404)");
    }
    if (!server.$schema || !server.description || [...server.description].length > 100) {
      return problem(422, 'validation failed');
    }
    if (JSON.stringify(_meta[PUBLISHER]).length > 4096) return problem(400, 'exceeds 4KB limit');
    if (find(server.name, server.version)) return problem(400, 'cannot publish duplicate version');
    const entry = {
      server: { ...server, _meta: { [PUBLISHER]: _meta[PUBLISHER] } },
      _meta: { [OFFICIAL]: { status: 'active' } },
    };
    state.entries.push(entry);
    return fault === 'after' ? problem(504, 'Gateway timeout') : [200, entry];
  }

  const find = (name: string, version: string) =>
    state.entries.findLast(
      ({ server }) => server.name === name && [server.version, 'latest'].includes(version),
    );

  function route({ method, url, headers, body }: Seen): Reply {
    const [root, kind, name = '', , version = ''] = url.pathname
      .slice(1)
      .split('/')
      .map(decodeURIComponent);
    if (root === 'assets') return [302, '', { location: `/storage/${kind}` }];
    if (root === 'storage') return state.assets.has(kind) ? [200, state.assets.get(kind)] : [404];
    if (root === 'oidc') {
      const value = `oidc-for-${url.searchParams.get('audience')}`;
      return headers.authorization === 'Bearer job-secret' ? [200, { value }] : [401];
    }
    if (root !== 'v0.1') return problem(404, 'Not found');
    if (kind === 'validate')
      return [200, { valid: state.issues.length === 0, issues: state.issues }];
    if (kind === 'auth') return authenticate(name, JSON.parse(body));
    if (method !== 'GET' && headers.authorization !== 'Bearer registry-secret') {
      return problem(401, 'Invalid or expired Registry JWT token');
    }
    if (kind === 'publish') return publish(body);
    if (name === '') {
      const found = state.entries.filter(({ server }) =>
        server.name.includes(url.searchParams.get('search') ?? ''),
      );
      const at = Number(url.searchParams.get('cursor'));
      const nextCursor = at + 2 < found.length ? String(at + 2) : undefined;
      return [200, { servers: found.slice(at, at + 2), metadata: { nextCursor } }];
    }
    const entry = find(name, version);
    if (entry && method === 'PATCH') {
      if (JSON.stringify(entry._meta[OFFICIAL]) === body)
        return problem(400, 'No changes to apply');
      entry._meta[OFFICIAL] = JSON.parse(body);
    }
    return entry ? [200, entry] : problem(404, 'Server not found');
  }

  const host = await loopback(route);
  return Object.assign(state, host);
}
