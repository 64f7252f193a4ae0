import { resolve } from 'node:path';

import type { Routing } from '../../../gate-runtime/guards/egress/guard.js';
import type { HeldSecret } from '../../../gate-runtime/guards/inspect/secrets.js';
import type { Source } from '../../../gate-runtime/instances/server.js';
import type { TargetSettings } from '../../../gate-runtime/process/settings.js';
import { openSource } from '../../../gate-runtime/process/source.js';
import { routingOf } from '../../../gate-runtime/process/target.js';
import { type Log, withoutRepeats } from '../../core/errors/log.js';
import { DEFAULT_LIMITS, type Limits } from '../../core/mcp/limits.js';
import type { Home } from '../../core/storage/home.js';
import type { Proposal } from './proposal.js';

/** The server to learn from, and how it is reached. */
export interface LearnTarget {
  readonly source: Source;
  readonly secrets: readonly HeldSecret[];
  readonly routing: Routing;
  readonly limits: Limits;
  readonly log: Log;
}

/** Holds the code to the manifest as a gate would, so that what is learnt is true of that code. */
export async function openLearnTarget(
  proposal: Proposal,
  manifestPath: string,
  target: TargetSettings,
  { home, log }: { readonly home: Home; readonly log: Log },
): Promise<LearnTarget> {
  const common = { routing: routingOf(target), limits: DEFAULT_LIMITS, log: withoutRepeats(log) };
  const around = { home, log: common.log, loaded: [resolve(manifestPath)], manifestPath };
  return { ...common, ...(await openSource(target, proposal.original, around)) };
}
