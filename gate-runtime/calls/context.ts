import type { Caller, Presented, Trust } from '../../src/core/admission/context.js';
import type { Log } from '../../src/core/errors/log.js';
import type { JsonObject } from '../../src/core/json/json.js';
import type { Exchange } from '../../src/core/mcp/conversation.js';
import type { AuditLog } from '../audit/chain.js';
import type { Client } from '../instances/client.js';
import type { PoolKey } from '../instances/pool.js';
import type { Trace } from './trace.js';
import type { UserSecrets } from './user-secrets.js';

/** Everything about one request but the message itself. */
export interface RequestContext {
  readonly caller: Caller;
  readonly presented: Presented;
  readonly poolKey: PoolKey;
  /** Only for a plain client: gets the lease that its call needs, if it needs one. */
  readonly leaseFor?: ((tool: string, args: JsonObject) => Promise<string | undefined>) | undefined;
  readonly client: Client;
  readonly exchange: Exchange;
  readonly trace: Trace | undefined;
}

/** What each part that serves a request decides by, and reports to. */
export interface ServingOptions {
  /** Only with `perUser`. */
  readonly userSecrets?: UserSecrets | undefined;
  readonly trust: Trust;
  readonly audit: AuditLog;
  readonly log: Log;
}
