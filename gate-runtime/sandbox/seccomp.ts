import { constants } from 'node:os';

const { EPERM, ENOSYS, EAFNOSUPPORT } = constants.errno;

/** Each system call's number on x86-64 and on arm64, which lacks the older ones. */
const CALLS = {
  socket: [41, 198],
  socketpair: [53, 199],
  ioctl: [16, 29],
  open: [2],
  creat: [85],
  chmod: [90],
  mknod: [133],
  fchmod: [91, 52],
  openat: [257, 56],
  mknodat: [259, 33],
  fchmodat: [268, 53],
  fchmodat2: [452, 452],
  openat2: [437, 437],
  ptrace: [101, 117],
  process_vm_readv: [310, 270],
  process_vm_writev: [311, 271],
  pidfd_getfd: [438, 438],
  add_key: [248, 217],
  request_key: [249, 218],
  keyctl: [250, 219],
  syslog: [103, 116],
  perf_event_open: [298, 241],
  open_by_handle_at: [304, 265],
  bpf: [321, 280],
  userfaultfd: [323, 282],
  io_uring_setup: [425, 425],
  io_uring_enter: [426, 426],
  io_uring_register: [427, 427],
} as const;
type Call = keyof typeof CALLS;

const ARCHITECTURES: Partial<Record<string, { column: number; audit: number }>> = {
  x64: { column: 0, audit: 0xc000003e },
  arm64: { column: 1, audit: 0xc00000b7 },
};

const DENIED: readonly Call[] = [
  ...(['ptrace', 'process_vm_readv', 'process_vm_writev', 'pidfd_getfd'] as const),
  ...(['add_key', 'request_key', 'keyctl'] as const),
  ...(['syslog', 'perf_event_open', 'open_by_handle_at', 'bpf', 'userfaultfd'] as const),
];
/** Their arguments are out of a filter's sight. Programs fall back when they seem to be missing. */
const ABSENT: readonly Call[] = [
  'io_uring_setup',
  'io_uring_enter',
  'io_uring_register',
  'openat2',
];
/** Which argument is a file's mode. */
const MODE_ARGUMENTS: readonly (readonly [Call, number])[] = [
  ['creat', 1],
  ['chmod', 1],
  ['fchmod', 1],
  ['mknod', 1],
  ['open', 2],
  ['mknodat', 2],
  ['fchmodat', 2],
  ['fchmodat2', 2],
  ['openat', 3],
];

const [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK] = [1, 2, 10, 16];
const [SOCK_STREAM, SOCK_SEQPACKET] = [1, 5];
const [TIOCSTI, TIOCLINUX] = [0x5412, 0x541c];
const [SETUID, SETGID] = [0o4000, 0o2000];
const X32_CALLS = 0x40000000;

/** A classic BPF instruction: operation, operand, and how many to skip if true and if false. */
type Instruction = readonly [code: number, operand: number, ifTrue?: number, ifFalse?: number];
type Block = readonly Instruction[];

const [LOAD, AND, RETURN, EQUALS, AT_LEAST, HAS_BITS] = [0x20, 0x54, 0x06, 0x15, 0x35, 0x45];
const allow: Block = [[RETURN, 0x7fff0000]];
const fail = (errno: number): Block => [[RETURN, 0x00050000 | errno]];
const when = (test: number, k: number, then: Block): Block => [[test, k, 0, then.length], ...then];
const among = (values: number[], then: Block): Block =>
  values.flatMap((k) => when(EQUALS, k, then));
/** The low 32 bits, which are all that the kernel reads of these arguments. */
const argument = (index: number): Instruction => [LOAD, 16 + 8 * index];

/**
 * The filter for `bwrap --seccomp`, or undefined on a processor whose calls are not listed here.
 * A unix socket in a shared folder can be connected to even through a read-only mount, so
 * `unixSockets` is for a sandbox that shares none, or in which Landlock keeps the host's away.
 */
export function seccompFilter(options: { unixSockets: boolean }): Buffer | undefined {
  const architecture = ARCHITECTURES[process.arch];
  if (architecture === undefined) return undefined;
  const on = (call: Call, then: Block): Block => {
    const number = CALLS[call][architecture.column];
    return number === undefined ? [] : when(EQUALS, number, then);
  };
  const families = [AF_INET, AF_INET6, AF_NETLINK, ...(options.unixSockets ? [AF_UNIX] : [])];
  // Half of a datagram pair can be aimed at another socket. Half of a stream pair can't.
  const pairs: Block = [argument(1), [AND, 0xf], ...among([SOCK_STREAM, SOCK_SEQPACKET], allow)];
  // Shared git repositories use set-group-id, so only root goes without it.
  const setId = process.getuid?.() === 0 ? SETUID | SETGID : SETUID;
  return assemble([
    [LOAD, 4],
    [EQUALS, architecture.audit, 1, 0],
    ...fail(ENOSYS),
    [LOAD, 0],
    ...when(AT_LEAST, X32_CALLS, fail(ENOSYS)),
    ...DENIED.flatMap((call) => on(call, fail(EPERM))),
    ...ABSENT.flatMap((call) => on(call, fail(ENOSYS))),
    ...on('socket', [argument(0), ...among(families, allow), ...fail(EAFNOSUPPORT)]),
    ...on('socketpair', options.unixSockets ? allow : [...pairs, ...fail(EPERM)]),
    ...on('ioctl', [argument(1), ...among([TIOCSTI, TIOCLINUX], fail(EPERM)), ...allow]),
    ...MODE_ARGUMENTS.flatMap(([call, index]) =>
      on(call, [argument(index), ...when(HAS_BITS, setId, fail(EPERM)), ...allow]),
    ),
    ...allow,
  ]);
}

function assemble(program: Block): Buffer {
  const bytes = Buffer.alloc(program.length * 8);
  program.forEach(([code, operand, ifTrue = 0, ifFalse = 0], index) => {
    bytes.writeUInt16LE(code, index * 8);
    bytes.set([ifTrue, ifFalse], index * 8 + 2);
    bytes.writeUInt32LE(operand, index * 8 + 4);
  });
  return bytes;
}
