import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { AcleError, orUndefined } from '../../src/core/errors/errors.js';
import { splitEndpoint } from '../../src/core/manifest/endpoint.js';
import { isWithin, isWithinAny } from '../../src/core/platform/paths.js';
import type { Home } from '../../src/core/storage/home.js';
import type { Written } from './call-evidence.js';
import { SandboxFiles } from './call-files.js';
import { endOf, escalate, identityCheck, isRunning, pipeOf, signal } from './child.js';
import type { Declared } from './declared.js';
import { separatesSockets, withoutHostSockets } from './landlock.js';
import { DEFAULT_LIMITS, exceeded, kernelLimits, type ResourceLimits } from './limits.js';
import { Listeners, Loopback } from './loopback.js';
import { checkMounted } from './mounted.js';
import { type Layout, mountOptions, planMounts, protect } from './mounts.js';
import { FD, NO_CAPTURE, type Setup, spawnSandbox } from './namespace.js';
import { CAPTURE_PORT } from './network.js';
import type { Launch } from './options.js';
import { entryAt } from './paths.js';
import { claimHome, prepareHome, privateHomeOf } from './private-home.js';
import type { WorkloadProcess } from './process.js';
import { Programs, setupFailure } from './programs.js';
import { seccompFilter } from './seccomp.js';
import { confinedEnvironment } from './system.js';
import { traceEnd, traceFiles, tracerCommand } from './trace.js';
import type { WriteGuard } from './write-guard.js';

const SETUP_LIMIT_MS = 30_000;
const WATCH_MS = 1000;

/** A sandbox that is complete, and waits for the word to start the server. */
interface Sandbox {
  readonly child: ChildProcess;
  /** The host's id for its first process, with which all the others end. */
  readonly init: number;
  readonly captures: boolean;
  readonly loopback: Loopback;
  readonly ended: Promise<string>;
}

export async function launchConfined(launch: Launch, declared: Declared): Promise<WorkloadProcess> {
  const plan = planSandbox(launch, declared);
  const guardWrites = declared.writes.length > 0 && (await loadGuard(launch, plan));
  const { privateHome } = plan.layout;
  if (privateHome) prepareHome(privateHome, [...plan.inHome, ...plan.links]);
  const claim = privateHome && claimHome(privateHome, plan.inHome);
  const building = build(launch, plan, plan.programs.find('nft') !== undefined);
  void building
    .then((it) => it.ended)
    .finally(() => claim?.release())
    .catch(() => undefined);
  const sandbox = await building;
  const { child, init, loopback } = sandbox;
  const [stdin, stdout, stderr] = [pipeOf(child, 0), pipeOf(child, 1), pipeOf(child, 2)];
  let hasServed = false;
  const children = orUndefined(() => readFileSync(`/proc/${init}/task/${init}/children`, 'latin1'));
  const server = parseInt(children ?? '', 10) || init;
  const isUnchanged = identityCheck(child, server, () => hasServed, sandbox.ended);
  const kill = (): void => {
    if (isRunning(child)) signal(init, 'SIGKILL');
  };
  const terminate = (): void => {
    if (isRunning(child)) signal(-init, 'SIGTERM');
  };
  let failure: AcleError | undefined;
  const fail = (error: AcleError): void => {
    failure ??= error;
    kill();
  };
  const guard = guardWrites ? guardWrites(sandbox, fail) : undefined;
  let files: SandboxFiles | undefined;
  const ended = watch(sandbox, plan, kill).then(async (how) => {
    await guard?.close();
    await files?.close();
    return failure ? `was ended. ${failure.message.replace(/\.$/, '')}` : how;
  });
  try {
    checkMounted(init, plan.shared, plan.inHome);
    await guard?.start();
    const [{ home, log }, { scratch, shared }] = [launch, plan];
    files = new SandboxFiles({ init, scratch, shared, privateHome, guard, home, log });
  } catch (error) {
    kill();
    throw error;
  }
  pipeOf(child, FD.control).end('\n');
  return {
    ...{ stdin, stdout, stderr, ended, kill },
    confinement: sandbox.captures && plan.isFiltered ? 'full' : 'partial',
    isUnchanged,
    view: {
      layout: plan.layout,
      lacksSockets: plan.lacksSockets,
      listening: () => loopback.listening(),
      expose: (ports) => loopback.expose(ports, launch.log),
    },
    filesOf: files.of,
    connect: async () => {
      if (launch.port === undefined) throw new AcleError('internal', 'The server has no port.');
      const socket = await loopback.connect(launch.port);
      hasServed = true;
      return socket;
    },
    stop: () => {
      const closeInput = launch.port === undefined ? [() => stdin.end()] : [];
      return escalate(ended, [...closeInput, terminate, kill]);
    },
  };
}

async function wrappedIn(home: Home): Promise<string[]> {
  if (entryAt(join(home.root, 'wrap')) === undefined) return [];
  return (await import('./wrapped-configs.js')).wrappedPaths(home);
}

/** Loads the write guard, and gives the way to make one for a sandbox. */
async function loadGuard(
  { home, log, loaded }: Launch,
  { layout, programs }: Plan,
): Promise<(sandbox: Sandbox, onFailure: (error: AcleError) => void) => WriteGuard> {
  const [{ WriteGuard }, { Locks }, { writtenBy }, configs] = await Promise.all([
    import('./write-guard.js'),
    import('./locks.js'),
    import('./call-evidence.js'),
    wrappedIn(home),
  ]);
  const { writes } = layout.declared;
  const named = [...layout.readOnly, ...loaded.map((path) => resolve(path)), ...configs];
  const hidden = [layout.hidden, '/proc', '/sys', '/dev'];
  return ({ child, init }, onFailure) => {
    const locks = new Locks({ outer: child.pid ?? 0, init, writes, programs, home });
    const outputs = [pipeOf(child, 1), pipeOf(child, 2)];
    const written = (): Written => writtenBy(init, outputs);
    return new WriteGuard({ writes, named, configs, hidden, locks, log, written, onFailure });
  };
}

async function build(launch: Launch, plan: Plan, captures: boolean): Promise<Sandbox> {
  const { egress, onFile, port: served } = launch;
  const listenOn = captures ? [CAPTURE_PORT] : directPorts(launch);
  const child = spawnSandbox({ ...plan, listenOn, captures, served });
  const loopback = new Loopback(child.pid ?? 0, plan.programs);
  const listeners = new Listeners(child, egress, loopback);
  const ended = endOf(child).then(async (how) => {
    loopback.close();
    await egress.release();
    listeners.close();
    for (const unread of [FD.control, FD.trace]) pipeOf(child, unread).resume();
    if (onFile) await traceEnd(pipeOf(child, FD.trace));
    return how;
  });
  const program = launch.workload.confined.argv[0] ?? '';
  if (onFile) {
    const mark = traceFiles(pipeOf(child, FD.trace), { program, layout: plan.layout, onFile });
    launch.onTrace?.(mark);
  }

  const complaints = pipeOf(child, 2);
  // Node throws away what nobody is reading when a child exits.
  const hold = (): undefined => undefined;
  complaints.on('readable', hold);
  const init = await readiness(child, ended);
  if (init !== undefined && listeners.count === listenOn.length + 2) {
    complaints.off('readable', hold);
    return { child, init, captures, loopback, ended };
  }
  if (child.pid !== undefined) signal(-child.pid, 'SIGKILL');
  const said = await Promise.race([text(complaints), sleep(WATCH_MS, '', { ref: false })]);
  await ended;
  if (child.exitCode === NO_CAPTURE && captures) return build(launch, plan, false);
  throw setupFailure(said);
}

/** The id of the sandbox's first process, or undefined if the set-up failed. */
async function readiness(child: ChildProcess, ended: Promise<string>): Promise<number | undefined> {
  // strace holds this pipe open too, so its end can't be waited for.
  const init = new Promise<number>((found) => {
    let json = '';
    pipeOf(child, FD.info).on('data', (chunk: Buffer) => {
      const pid = /"child-pid": *(\d+)\D/.exec((json += chunk.toString()))?.[1];
      if (pid !== undefined) found(Number(pid));
    });
  });
  const ready = Promise.all([init, once(pipeOf(child, FD.control), 'data')]).then(
    ([pid]) => pid,
    () => undefined,
  );
  const late = sleep(SETUP_LIMIT_MS, undefined, { ref: false });
  return Promise.race([ready, ended.then(() => undefined), late]);
}

/** Without nftables, only the ports that are listened on lead to the gate. */
function directPorts({ egress, port, log }: Launch): number[] {
  const ports = new Set([80, 443, ...egress.always.map((it) => splitEndpoint(it).port)]);
  if (port !== undefined) ports.delete(port);
  const effect = `ports other than ${[...ports].join(', ')} are closed, and attempts on them unseen`;
  log.warn(`nftables can't be used, so ${effect}. Run "acle doctor".`);
  return [...ports];
}

/** Checks what the kernel can't, once a second, and gives the words for how the workload ended. */
async function watch(sandbox: Sandbox, plan: Plan, kill: () => void): Promise<string> {
  let limit: string | undefined;
  const check = (): void => {
    limit ??= exceeded(`/proc/${sandbox.init}/root/proc`, plan.limits);
    if (limit !== undefined) kill();
    else if (isRunning(sandbox.child)) timer.refresh();
  };
  const timer = setTimeout(check, WATCH_MS).unref();
  const how = await sandbox.ended;
  clearTimeout(timer);
  return limit === undefined ? how : `was ended for passing ${limit}`;
}

/** All that is decided about a sandbox before any process starts. */
export interface Plan extends Pick<
  Setup,
  'programs' | 'first' | 'command' | 'tracer' | 'options' | 'data'
> {
  readonly layout: Layout;
  /** The host's paths that are mounted because of what is declared. */
  readonly shared: readonly string[];
  /** The mount points in a private home, and the links that are made. */
  readonly inHome: readonly string[];
  readonly links: readonly string[];
  readonly lacksSockets: boolean;
  readonly limits: ResourceLimits;
  readonly isFiltered: boolean;
  /** The folders that are held in memory, and vanish with the sandbox. */
  readonly scratch: readonly string[];
}

function planSandbox(launch: Launch, declared: Declared): Plan {
  const { argv, cwd, env, mounts } = launch.workload.confined;
  const limits = { ...DEFAULT_LIMITS, ...launch.limits };
  const readOnly = protect(declared.writes, launch.loaded, Object.keys(launch.env));
  const granted = [...declared.reads, ...declared.writes];
  const privateHome = launch.state && privateHomeOf(launch.state.folder, granted);
  const layout = { declared, readOnly, hidden: launch.home.root, code: mounts, cwd, privateHome };
  const data: (string | Buffer)[] = [];
  const descriptorOf = (content: string | Buffer): number => FD.data + data.push(content) - 1;
  const programs = new Programs(declared.changeable);
  const sharesFolders = !granted.every((it) => entryAt(it)?.isFile());
  const isSeparated = sharesFolders && separatesSockets(programs);
  const unixSockets = !sharesFolders || isSeparated || launch.unixSockets === true;
  const filter = seccompFilter({ unixSockets });
  const given = Object.entries(confinedEnvironment(env, launch.env));
  const { first, variables } = isSeparated
    ? withoutHostSockets(programs, given)
    : { first: [], variables: given };
  const steps = planMounts(layout);
  for (const [at, content] of launch.files ?? []) steps.push({ kind: 'file', at, content });
  const options = [
    ...mountOptions(steps, limits.tmpMb * 2 ** 20, descriptorOf),
    ...(filter ? ['--seccomp', `${descriptorOf(filter)}`] : []),
    ...variables.flatMap((it) => ['--setenv', ...it]),
    ...['--chdir', cwd],
  ];
  if ([...options, ...argv].some((word) => word.includes('\0'))) {
    throw new AcleError('input_invalid', "The server's command or a path holds a NUL. Remove it.");
  }
  const command = [programs.needInside('prlimit'), ...kernelLimits(limits), '--', ...argv];
  const tracer = launch.onFile ? tracerCommand(programs, FD.trace) : [];
  const shared = steps
    .filter((step) => 'source' in step && step.source === step.at)
    .map(({ at }) => at)
    .filter((at) => isWithinAny(granted, at));
  const links = steps.filter(({ kind }) => kind === 'link').map(({ at }) => at);
  const inHome = steps
    .map(({ at }) => at)
    .filter((at) => privateHome && isWithin(privateHome.at, at) && !links.includes(at));
  const scratch = steps.filter(({ kind }) => kind === 'scratch').map(({ at }) => at);
  const setup = { programs, first, command, tracer, options, data };
  return {
    ...setup,
    layout,
    shared,
    inHome,
    links,
    lacksSockets: !unixSockets,
    limits,
    scratch,
    isFiltered: Boolean(filter),
  };
}
