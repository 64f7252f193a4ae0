import type { Caller } from '../../src/core/admission/check-token.js';
import type { Presented } from '../../src/core/admission/context.js';
import type { Exchange } from '../../src/core/mcp/conversation.js';
import type { Client } from '../instances/client.js';
import type { PoolKey } from '../instances/pool.js';
import type { Relay } from './relay.js';
import type { Trace } from './trace.js';

/** Everything about one request but the message itself. */
export interface RequestContext {
  readonly caller: Caller;
  readonly presented: Presented;
  readonly poolKey: PoolKey;
  readonly client: Client;
  readonly exchange: Exchange;
  readonly relay: Relay;
  readonly trace: Trace | undefined;
}
