import { AcleError } from '../../src/core/errors/errors.js';
import { isWithinAny } from '../../src/core/platform/paths.js';
import { mountOptions } from './bwrap.js';
import type { Declared } from './declared.js';
import { confinedEnvironment } from './environment.js';
import { DEFAULT_LIMITS, kernelLimits, type ResourceLimits } from './limits.js';
import { type Layout, planMounts } from './mounts.js';
import { FD, type Setup } from './namespace.js';
import type { Launch } from './options.js';
import { entryAt } from './paths.js';
import { Programs } from './programs.js';
import { protect } from './protected.js';
import { seccompFilter } from './seccomp.js';
import { tracerCommand } from './trace.js';

/** All that is decided about a sandbox before any process starts. */
export interface Plan extends Pick<Setup, 'programs' | 'command' | 'tracer' | 'options' | 'data'> {
  readonly layout: Layout;
  /** The host's paths that are mounted because of what is declared. */
  readonly shared: readonly string[];
  readonly limits: ResourceLimits;
  readonly isFiltered: boolean;
  /** The folders that are held in memory, and vanish with the sandbox. */
  readonly scratch: readonly string[];
}

export function planSandbox(launch: Launch, declared: Declared): Plan {
  const { argv, cwd, env, mounts } = launch.workload.confined;
  const limits = { ...DEFAULT_LIMITS, ...launch.limits };
  const readOnly = protect(declared.writes, launch.loaded, Object.keys(launch.env));
  const layout = { declared, readOnly, hidden: launch.home.root, code: mounts, cwd };
  const data: (string | Buffer)[] = [];
  const descriptorOf = (content: string | Buffer): number => FD.data + data.push(content) - 1;
  const unixSockets = [...declared.reads, ...declared.writes].every((it) => entryAt(it)?.isFile());
  const filter = seccompFilter({ unixSockets });
  const steps = planMounts(layout);
  for (const [at, content] of launch.files ?? []) steps.push({ kind: 'file', at, content });
  const options = [
    ...mountOptions(steps, limits.tmpMb * 2 ** 20, descriptorOf),
    ...(filter ? ['--seccomp', `${descriptorOf(filter)}`] : []),
    ...Object.entries(confinedEnvironment(env, launch.env)).flatMap((it) => ['--setenv', ...it]),
    ...['--chdir', cwd],
  ];
  if ([...options, ...argv].some((word) => word.includes('\0'))) {
    throw new AcleError('input_invalid', "The server's command or a path holds a NUL. Remove it.");
  }
  const programs = new Programs(declared.changeable);
  const command = [programs.needInside('prlimit'), ...kernelLimits(limits), '--', ...argv];
  const tracer = launch.onFile ? tracerCommand(programs.need('strace'), FD.trace) : [];
  const shared = steps
    .filter((step) => 'source' in step && step.source === step.at)
    .map(({ at }) => at)
    .filter((at) => isWithinAny([...declared.reads, ...declared.writes], at));
  const scratch = steps.filter(({ kind }) => kind === 'scratch').map(({ at }) => at);
  const setup = { programs, command, tracer, options, data };
  return { ...setup, layout, shared, limits, scratch, isFiltered: Boolean(filter) };
}
