import { checkDeclared } from './declared.js';
import type { Launch } from './options.js';
import type { WorkloadProcess } from './process.js';
import { NEEDS_LINUX, unavailable } from './programs.js';

/**
 * Starts a server. It settles once the program is about to run, so a server that fails at start-up
 * shows as an early `ended`.
 * @throws `sandbox_unavailable` with the cause and the fix, or an input error that names a path
 */
export async function launchWorkload(launch: Launch): Promise<WorkloadProcess> {
  const declared = checkDeclared(launch);
  if (launch.sandbox === 'unconfined')
    return (await import('./unconfined.js')).launchUnconfined(launch);
  if (process.platform !== 'linux') throw unavailable(NEEDS_LINUX.why, NEEDS_LINUX.fix);
  return (await import('./confined.js')).launchConfined(launch, declared);
}
