import { readFileSync } from 'node:fs';

import { orUndefined } from '../../src/core/errors/errors.js';
import { namesIn } from '../../src/core/platform/disk.js';

export interface ResourceLimits {
  /** Of all the workload's processes together, not counting files that they map. */
  readonly memoryMb: number;
  /** Threads count, as they do for the kernel. A browser uses several hundred. */
  readonly processes: number;
  /** For each private folder, such as /tmp. They are held in memory. */
  readonly tmpMb: number;
}

const USAGE = /^(Threads|RssAnon|RssShmem|VmSwap):\s*(\d+)/gm;
export const DEFAULT_LIMITS: ResourceLimits = { memoryMb: 4096, processes: 2048, tmpMb: 1024 };

/**
 * What the kernel enforces at once, as options of prlimit. The data limit is for one process and
 * counts memory that is mapped but untouched, such as threads' stacks, so it has room to spare.
 */
export function kernelLimits({ memoryMb, processes }: ResourceLimits): string[] {
  const dataBytes = (2 * memoryMb + 512) * 2 ** 20;
  return [`--data=${dataBytes}`, `--nproc=${processes}`, '--core=0'];
}

/**
 * The limit that the processes in a sandbox's /proc exceed together, in words. Only a cgroup could
 * enforce that, and an ordinary user may have none. The kernel also exempts root from `--nproc`.
 */
export function exceeded(proc: string, limits: ResourceLimits): string | undefined {
  const ids = namesIn(proc).filter(Number);
  const tooMany = `its limit of ${limits.processes} processes and threads (limits.processes)`;
  if (ids.length > limits.processes) return tooMany;
  let [threads, kilobytes] = [0, 0];
  for (const id of ids) {
    const status = orUndefined(() => readFileSync(`${proc}/${id}/status`, 'latin1')) ?? '';
    for (const [, name, count] of status.matchAll(USAGE)) {
      if (name === 'Threads') threads += Number(count);
      else kilobytes += Number(count);
    }
  }
  if (threads > limits.processes) return tooMany;
  if (kilobytes <= limits.memoryMb * 1024) return undefined;
  return `its limit of ${limits.memoryMb} MB (limits.memoryMb)`;
}
