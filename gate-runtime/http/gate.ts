import type { GateConnection } from '../../src/core/host/connection.js';
import type { Json, JsonObject } from '../../src/core/json/json.js';
import { inputSchemasOf } from '../../src/core/manifest/pinned.js';
import type { Channel } from '../../src/core/mcp/conversation.js';
import { wantsScope } from '../../src/core/policy/scopes.js';
import { GateConversation, type GateParts, publishedManifest } from './conversation.js';
import type { Route, RouteOptions, RouteTarget } from './route.js';

export interface GateOptions extends Pick<RouteOptions, 'limits' | 'replica'> {
  /** A JWKS. */
  readonly keys: JsonObject;
  /** What the gate does not enforce on its server, under the policy in force. */
  readonly caveats: () => string[];
}

/** The ways in to one server: its route on the listener, and a connection in this process. */
export class Gate implements RouteTarget {
  /** Only a gate that listens has one. */
  route: Route<Gate> | undefined;
  readonly trust: GateParts['trust'];
  #published: Json | undefined;

  constructor(
    readonly parts: GateParts,
    private readonly options: GateOptions,
  ) {
    this.trust = parts.trust;
  }

  get manifest(): GateParts['trust']['signed'] {
    return this.trust.signed;
  }

  readonly inputSchemas = (tool: string): Json | undefined =>
    inputSchemasOf(this.manifest.manifest)(tool);

  readonly servers = (): GateParts[] => [this.parts];

  readonly wantsScope = (scope: string): boolean => wantsScope(this.trust.policy(), scope);

  readonly converse = (
    channel: Channel | undefined,
    revision: string | undefined,
  ): GateConversation => conversationAt(this.route ?? { target: this }, channel, revision);

  readonly document = (name: string): Json | undefined => {
    if (name !== 'manifest') return name === 'keys' ? this.options.keys : undefined;
    return (this.#published ??= {
      ...publishedManifest(this.manifest),
      caveats: this.options.caveats(),
    });
  };

  /** Loads the MCP endpoint, which a gate that only its own process calls doesn't need. */
  async openRoute(): Promise<void> {
    const { Route } = await import('./route.js');
    const { log, trafficLog } = this.parts;
    const { limits, replica } = this.options;
    this.route = new Route<Gate>(this, { limits, replica, log, trafficLog });
  }

  /** Takes over the route of the gate that it replaces, with the sessions and questions there. */
  succeed(old: Gate): void {
    this.route = old.route;
    if (this.route) this.route.target = this;
    this.route?.replaced.add(old);
    this.parts.approvals.succeed(old.parts.approvals);
  }

  /** The way in for a Host in this process. */
  async connect(): Promise<GateConnection> {
    const { InProcessConnection } = await import('./in-process.js');
    const { urls } = this.trust;
    // The last URL is a local one. The first may be the public URL of another process's gate.
    const url = new URL(urls.at(-1) ?? urls[0]);
    return new InProcessConnection(url, this.parts, this.options.limits, (name) =>
      Promise.resolve(this.document(name) ?? null),
    );
  }

  policyChanged(): void {
    this.#published = undefined;
  }

  async close(): Promise<void> {
    this.route?.replaced.delete(this);
    if (this.route?.target === this) await this.route.close();
  }
}

/** Apart from the class, so that a session keeps no replaced gate in memory. */
function conversationAt(
  route: { readonly target: Gate; readonly replaced?: ReadonlySet<Gate> },
  channel: Channel | undefined,
  revision: string | undefined,
): GateConversation {
  const replaced = (): GateParts[] => [...(route.replaced ?? [])].map(({ parts }) => parts);
  return new GateConversation(() => route.target.parts, channel, revision, replaced);
}
