import type { Steps } from '../../src/core/admission/context.js';
import type { JsonObject } from '../../src/core/json/json.js';
import type { Request } from '../../src/core/mcp/message.js';

/** What is known of a request before its body is read. Times are `performance.now()`'s. */
export interface Prelude {
  readonly beganAt: number;
  readonly authenticatedAt: number;
  /** The W3C Trace Context headers. */
  readonly traceparent?: string;
  readonly tracestate?: string;
}

/** One request on its way through the gate. It only watches, and never throws. */
export interface Trace extends Steps {
  /** The `_meta` keys that make the server's spans children of the current step. */
  carrier(): JsonObject | undefined;
  /** With an error code if the request failed, in its current step. */
  end(failure?: string): void;
}

export type Tracer = (request: Request, prelude: Prelude) => Trace;
