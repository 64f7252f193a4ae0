import { resolve } from 'node:path';

import type { Routing } from '../../../gate-runtime/guards/egress/guard.js';
import type { HeldSecret } from '../../../gate-runtime/guards/inspect/secrets.js';
import type { Source } from '../../../gate-runtime/instances/launch.js';
import { loadSecrets } from '../../../gate-runtime/process/secrets.js';
import type { TargetSettings } from '../../../gate-runtime/process/settings.js';
import { commandOf, launchOf, remoteOf, routingOf } from '../../../gate-runtime/process/target.js';
import { prepareWorkload } from '../../../gate-runtime/workload/prepare.js';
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
  const command = commandOf(target);
  if (command === undefined)
    return { ...common, secrets: [], source: await remoteOf(target, home, common.log) };
  const manifest = proposal.original;
  const declaredPaths = [undefined, ...Object.keys(manifest.tools)].flatMap((tool) => [
    ...proposal.granted('reads', tool),
    ...proposal.granted('writes', tool),
  ]);
  const cwd = target.cwd ?? process.cwd();
  const { unconfined } = target;
  const around = { home, log, cwd, env: process.env, unconfined, declaredPaths, manifestPath };
  const workload = await prepareWorkload(command, manifest, around);
  const launch = launchOf(target, manifest.server, home, log);
  const secrets = await loadSecrets(target, manifest, launch);
  return { ...common, secrets, source: { ...launch, workload, loaded: [resolve(manifestPath)] } };
}
