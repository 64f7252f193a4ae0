import type { Trust } from '../../src/core/admission/context.js';
import type { Issuer } from '../../src/core/admission/issue-lease.js';
import type { Attestation } from '../../src/core/attestation/appraiser.js';
import type { Isolation } from '../../src/core/attestation/evidence.js';
import type { Log } from '../../src/core/errors/log.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import type { AuditChain } from '../audit/chain.js';
import type { Replica } from '../fleet/replica.js';
import type { Routing } from '../guards/egress/guard.js';
import type { HeldSecret } from '../guards/inspect/secrets.js';
import type { Source } from '../instances/launch.js';
import type { Tracer } from './trace.js';

/** All that a gate is handed. It makes none of this itself. */
export interface Runtime {
  readonly trust: Trust;
  readonly attestation: Attestation;
  readonly issuer: Issuer;
  readonly receiptKey: SigningKey;
  readonly audit: Pick<AuditChain, 'append' | 'sync' | 'check'>;
  /** @throws once the manifest's registry has revoked it, or has been silent too long */
  readonly checkManifest: () => void;
  /** Only in a fleet. */
  readonly replica?: Replica;
  /** @throws `policy_downgrade` if the fleet has a later policy. With `ask`, as of this moment. */
  readonly checkPolicy?: (ask: boolean) => Promise<void>;

  readonly source: Source;
  /** The source's variables hold only their placeholders. */
  readonly secrets?: readonly HeldSecret[];
  /** The values of the manifest's `${name}`s. */
  readonly vars: ReadonlyMap<string, string>;
  readonly routing: Routing;
  readonly isolation: Isolation | 'per-paths';
  /** Whether different principals may be served by one instance. */
  readonly shareInstances: boolean;
  readonly limits: Limits;

  readonly tracer?: Tracer;
  readonly log: Log;
  /** For what a one-off caller has no use for: denials, and whatever the server prints. */
  readonly trafficLog: Log;
}
