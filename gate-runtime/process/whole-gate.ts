import type { IncomingMessage, ServerResponse } from 'node:http';

import { cachedAuthority } from '../../src/core/admission/check-token.js';
import { AcleError } from '../../src/core/errors/errors.js';
import type { TokenAuthority } from '../../src/core/identity/access-token.js';
import { type JsonObject, sameJson } from '../../src/core/json/json.js';
import { checkSite, sendFailure } from '../../src/core/mcp/http/incoming.js';
import { sendJson } from '../../src/core/mcp/http/reply.js';
import type * as Combining from '../http/combined/target.js';
import { Route, type RouteTarget } from '../http/route.js';
import { authorityOf } from './roles.js';
import type { Served, Shared } from './served.js';
import { serversOf, type Settings } from './settings.js';

/** What a gate with named servers has at `/mcp`: the list of them, and perhaps the combined endpoint. */
export class WholeGate {
  readonly #listPaths: readonly string[];
  #combined: { readonly code: typeof Combining; readonly authority: TokenAuthority } | undefined;
  #route: Route<RouteTarget> | undefined;

  constructor(
    private readonly entries: ReadonlyMap<string, { readonly served: Served; open: number }>,
    private readonly urls: readonly [string, ...string[]],
    private readonly shared: Shared,
  ) {
    this.#listPaths = urls.map((url) => `${new URL(url).pathname}/servers`);
  }

  /** At the start, and at each reload. */
  async configure(settings: Settings): Promise<void> {
    if (!settings.combined) return;
    if (!settings.servers) {
      const advice = 'List them under "servers" in acle.yaml, or leave it out.';
      throw new AcleError('usage', `"combined" is for a gate with named servers. ${advice}`);
    }
    const [other] =
      serversOf(settings).find(([, { oauth }]) => !sameJson(oauth, settings.oauth)) ?? [];
    if (other !== undefined) {
      const cause = `A combined gate has one login, and the server ${other} has its own "oauth".`;
      throw new AcleError('usage', `${cause} Move it to the top, and ask for scopes in a policy.`);
    }
    const context = { home: this.shared.home, urls: this.urls, clock: Date.now };
    const authority = cachedAuthority(await authorityOf(settings, context), Date.now);
    this.#combined = { code: await import('../http/combined/target.js'), authority };
    if (this.#route)
      this.#route.target = this.#combined.code.combinedTarget(this.entries, this.urls, authority);
  }

  /** @throws `usage` if this server would share a name with another at the combined endpoint */
  checkNames(name: string, served: Served): void {
    this.#combined?.code.checkNames(new Map([...this.entries, [name, { served, open: 0 }]]));
  }

  /** False if the request is for one server's own route. */
  answers(request: IncomingMessage, out: ServerResponse): boolean {
    const { url = '', method } = request;
    if (method === 'GET' && this.#listPaths.includes(url)) {
      try {
        checkSite(request, (host) =>
          this.urls.some((it) => new URL(it).host === host.toLowerCase()),
        );
        sendJson(out, 200, this.#list());
      } catch (error) {
        sendFailure(out, error, null);
      }
      return true;
    }
    if (this.#combined === undefined) return false;
    const { code, authority } = this.#combined;
    this.#route ??= new Route(code.combinedTarget(this.entries, this.urls, authority), this.shared);
    // Some clients look for the metadata only at the origin.
    const isOurs = this.#route.serves(request) || url === '/.well-known/oauth-protected-resource';
    if (isOurs) this.#route.handle(request, out);
    return isOurs;
  }

  announce(): void {
    this.#route?.announce(['tools', 'prompts', 'resources']);
  }

  async close(): Promise<void> {
    await this.#route?.close();
  }

  #list(): JsonObject {
    return {
      servers: [...this.entries.keys()].filter(Boolean),
      combined: this.#combined !== undefined,
    };
  }
}
