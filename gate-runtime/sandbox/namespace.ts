import { type ChildProcess, spawn, type StdioOptions } from 'node:child_process';
import { openSync, readdirSync, readFileSync } from 'node:fs';
import { orUndefined } from '../../src/core/errors/errors.js';
import { pipeOf } from './child.js';
import { listenCommand } from './listen-command.js';
import { captureRules, ROUTES } from './network.js';
import type { Programs } from './programs.js';
import { HOSTNAME, USER } from './system.js';

/** The descriptors that the set-up inherits. From `data` on, each carries a file for bwrap. */
export const FD = { ipc: 3, options: 4, control: 5, info: 6, trace: 7, data: 8 } as const;

/** The status with which the set-up says that the kernel took no nftables rules. */
export const NO_CAPTURE = 97;

const CLOSE_ON_EXEC = 0o2000000;

/** On the command line, so that they hold even if the other options never arrive. */
const ISOLATION = [
  ...['--unshare-user', '--uid', `${USER.id}`, '--gid', `${USER.id}`, '--disable-userns'],
  ...['--unshare-pid', '--unshare-ipc', '--unshare-uts', '--unshare-cgroup-try'],
  ...['--hostname', HOSTNAME, '--cap-drop', 'ALL', '--new-session', '--die-with-parent'],
  '--clearenv',
];

/**
 * Prepares the network and then becomes bwrap. Root owns the host's device files even without
 * capabilities and could change their modes, so it gets them through a read-only mount.
 */
const SETUP_SCRIPT = `
"$program" -e "$script" $ports </dev/null >/dev/null ${FD.control}>&- ${FD.info}>&- &
exec ${FD.ipc}>&-
[ -z "$mount" ] || "$mount" -o remount,bind,ro /dev || exit
echo "$routes" | "$ip" -batch - 2>/dev/null || "$ip" link set lo up || exit
[ -z "$nft" ] || echo "$rules" | "$nft" -f - || exit ${NO_CAPTURE}
wait $! || exit
exec "$@"`;

/**
 * Runs inside the finished sandbox, and starts the server only when the gate answers. By then the
 * kernel is set to end the sandbox with the gate, so a gate killed at any moment leaves nothing.
 */
const START_SCRIPT = `echo >&${FD.control} && read -r _ <&${FD.control} &&
exec "$@" ${FD.control}>&- ${FD.trace}>&-`;

export interface Setup {
  readonly programs: Programs;
  /** Run in the sandbox. */
  readonly command: readonly string[];
  /** The sandbox's first program, which runs the rest. It may be empty. */
  readonly first: readonly string[];
  /** Runs bwrap, if not empty. */
  readonly tracer: readonly string[];
  /** For bwrap. They hold the server's variables, so they travel by pipe and not in argv. */
  readonly options: readonly string[];
  readonly data: readonly (string | Buffer)[];
  readonly listenOn: readonly number[];
  readonly captures: boolean;
  readonly served: number | undefined;
}

/** Starts the chain unshare, sh, bwrap, which is one process throughout. */
export function spawnSandbox(setup: Setup): ChildProcess {
  const { programs } = setup;
  const isRoot = process.getuid?.() === 0;
  const env = {
    ...listenCommand(programs.system('perl')),
    ports: setup.listenOn.join(' '),
    mount: isRoot ? programs.need('mount') : '',
    ip: programs.need('ip'),
    routes: ROUTES,
    nft: setup.captures ? (programs.find('nft') ?? '') : '',
    rules: captureRules(setup.served),
    PATH: '/usr/bin:/bin',
  };
  const argv = [
    ...['--user', '--map-root-user', '--net', ...(isRoot ? ['--mount'] : [])],
    ...['/bin/sh', '-c', SETUP_SCRIPT, 'sandbox', ...setup.tracer],
    ...[programs.need('bwrap'), ...ISOLATION, '--info-fd', `${FD.info}`, '--args', `${FD.options}`],
    ...['--', ...setup.first, '/bin/sh', '-c', START_SCRIPT, 'server', ...setup.command],
  ];
  const stdio = descriptors(FD.data + setup.data.length);
  // Its own process group keeps Ctrl-C away from it, so that the gate can stop the server in order.
  const child = spawn(programs.need('unshare'), argv, { env, stdio, cwd: '/', detached: true });
  child.on('error', () => undefined);
  const options = setup.options.map((word) => `${word}\0`).join('');
  const send = (fd: number, content: string | Buffer): unknown =>
    pipeOf(child, fd).end(content).resume();
  send(FD.options, options);
  setup.data.forEach((content, index) => send(FD.data + index, content));
  return child;
}

let strays: { numbers: number[]; devNull: number } | undefined;

/** A descriptor that acle's own parent left open would reach the server, so it is covered. */
function descriptors(count: number): StdioOptions {
  strays ??= { numbers: inheritable(), devNull: openSync('/dev/null', 'r') };
  const { numbers, devNull } = strays;
  return Array.from({ length: Math.max(count, ...numbers.map((n) => n + 1)) }, (_, n) => {
    if (n < count) return n === FD.ipc ? 'ipc' : 'pipe';
    return numbers.includes(n) ? devNull : 'ignore';
  });
}

function inheritable(): number[] {
  return readdirSync('/proc/self/fdinfo')
    .filter((name) => {
      const info = orUndefined(() => readFileSync(`/proc/self/fdinfo/${name}`, 'latin1'));
      const flags = /^flags:\s*(\d+)/m.exec(info ?? '')?.[1];
      return flags !== undefined && (parseInt(flags, 8) & CLOSE_ON_EXEC) === 0;
    })
    .map(Number);
}
