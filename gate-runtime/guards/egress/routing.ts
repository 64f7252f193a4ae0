import type { ProxyVariables } from '../../../src/core/http/proxy.js';

/** How the gate reaches a server's endpoints. */
export interface Routing {
  /** From `--resolve NAME=ADDRESS`. */
  readonly resolve: ReadonlyMap<string, string>;
  /** From `--proxy`, for public destinations. */
  readonly proxy?: URL;
  /** The server's variables over acle's. They name the proxies if `--proxy` doesn't. */
  readonly variables?: ProxyVariables;
  /** What the server's arguments and other variables call a proxy. */
  readonly named?: readonly URL[];
  /** The one of those that this connection was sent to. */
  readonly asked?: URL;
}
