import type { Log } from '../../src/core/errors/log.js';
import type { Home } from '../../src/core/storage/home.js';
import type { EgressGuard } from '../guards/egress/guard.js';
import type { Workload } from '../workload/workload.js';
import { launchConfined } from './confined.js';
import { checkDeclared } from './declared.js';
import type { ResourceLimits } from './limits.js';
import { planSandbox } from './plan.js';
import type { WorkloadProcess } from './process.js';
import { NEEDS_LINUX, unavailable } from './programs.js';
import type { FileAccess } from './trace.js';
import type { TraceMark } from './trace-marks.js';
import { launchUnconfined } from './unconfined.js';

export type { FileAccess, TraceMark };

export interface Launch {
  readonly workload: Workload;
  /** Absolute paths. */
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  /** What the server's other instances may write. A link planted there is not followed out. */
  readonly othersWrite?: readonly string[];
  /** The declared variables' values. */
  readonly env: Readonly<Record<string, string>>;
  readonly home: Home;
  /** Files that the gate loaded. They are read-only inside. */
  readonly loaded: readonly string[];
  readonly egress: EgressGuard;
  /** `unconfined` applies no paths, endpoints, limits or tracing. */
  readonly sandbox: 'confined' | 'unconfined';
  /** Where an HTTP server will listen. */
  readonly port?: number;
  readonly limits?: Partial<ResourceLimits>;
  /** Runs the server under strace, and is told of paths outside its code, the system and /tmp. */
  readonly onFile?: (access: FileAccess) => void;
  /** Is handed the way to wait for that trace. After each mark, accesses are told anew. */
  readonly onTrace?: (mark: TraceMark) => void;
  /** Read-only files that exist only in the sandbox. */
  readonly files?: readonly (readonly [path: string, content: string])[];
  readonly log: Log;
}

/**
 * Starts a server. It settles once the program is about to run, so a server that fails at start-up
 * shows as an early `ended`.
 * @throws `sandbox_unavailable` with the cause and the fix, or an input error that names a path
 */
export async function launchWorkload(launch: Launch): Promise<WorkloadProcess> {
  const declared = checkDeclared(launch);
  if (launch.sandbox === 'unconfined') return launchUnconfined(launch);
  if (process.platform !== 'linux') throw unavailable(NEEDS_LINUX.why, NEEDS_LINUX.fix);
  return launchConfined(launch, planSandbox(launch, declared));
}
