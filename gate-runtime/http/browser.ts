import type { IncomingMessage, ServerResponse } from 'node:http';

import { AcleError, orUndefined } from '../../src/core/errors/errors.js';
import { quote } from '../../src/core/text/text.js';

const EXPOSED = 'mcp-session-id, mcp-protocol-version, www-authenticate, retry-after';

/** CORS for the pages that `--allow-origin` names. They still need a token. */
export class AllowedOrigins {
  readonly #origins: ReadonlySet<string>;

  constructor(typed: readonly string[]) {
    this.#origins = new Set(typed.map(originOf));
  }

  /** True if the request was a preflight, and is answered. Any other page is refused later. */
  answers(request: IncomingMessage, out: ServerResponse): boolean {
    const { origin, 'access-control-request-headers': asked = '' } = request.headers;
    out.setHeader('vary', 'origin');
    if (origin === undefined || !this.#origins.has(origin)) return false;
    // From here on it counts as a request from no page, also at another replica.
    delete request.headers.origin;
    out.setHeader('access-control-allow-origin', origin);
    out.setHeader('access-control-expose-headers', EXPOSED);
    if (request.method !== 'OPTIONS') return false;
    out.writeHead(204, {
      'access-control-allow-methods': 'GET, POST, DELETE',
      // MCP mirrors arguments in headers, so their names can't be listed.
      'access-control-allow-headers': asked,
      'access-control-max-age': '600',
    });
    out.end();
    return true;
  }
}

/** As a browser spells it. An extension's page has a scheme of its own. */
function originOf(typed: string): string {
  const url = orUndefined(() => new URL(typed));
  const origin = url?.host ? `${url.protocol}//${url.host}` : undefined;
  if (origin && url?.href.replace(/\/$/, '') === origin && !origin.includes('*')) return origin;
  const advice = 'Name each one like https://app.example.com, with no path or wildcard.';
  throw new AcleError('usage', `--allow-origin ${quote(typed)} is not an origin. ${advice}`);
}
