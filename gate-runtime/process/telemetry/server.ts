import type { Trust } from '../../../src/core/admission/context.js';
import type { AuditLog } from '../../audit/chain.js';
import type { Approvals } from '../../calls/approvals.js';
import type { Pool } from '../../instances/pool.js';

/** One server of a gate process, as its metrics and admin routes see it. */
export interface WatchedServer {
  /** Its name in the configuration, or else its manifest's. */
  readonly name: string;
  readonly url: string;
  readonly trust: Trust;
  readonly audit: AuditLog;
  readonly pool: Pool;
  readonly approvals: Approvals;
}
