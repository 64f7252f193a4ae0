import type { Caller, Presented, Trust } from '../../src/core/admission/context.js';
import type { Log } from '../../src/core/errors/log.js';
import type { Exchange } from '../../src/core/mcp/conversation.js';
import type { AuditLog } from '../audit/chain.js';
import type { Client } from '../instances/client.js';
import type { PoolKey } from '../instances/pool.js';
import type { Trace } from './trace.js';

/** Everything about one request but the message itself. */
export interface RequestContext {
  readonly caller: Caller;
  readonly presented: Presented;
  readonly poolKey: PoolKey;
  readonly client: Client;
  readonly exchange: Exchange;
  readonly trace: Trace | undefined;
}

/** What each part that serves a request decides by, and reports to. */
export interface ServingOptions {
  readonly trust: Trust;
  readonly audit: AuditLog;
  readonly log: Log;
}
