import { execFileSync } from 'node:child_process';

import { orUndefined } from '../../src/core/errors/errors.js';
import type { Programs } from './programs.js';

/*
 * A unix socket in a shared folder can be connected to even through a read-only mount. From ABI 9
 * on, Landlock refuses the sockets that were made outside the sandbox, and leaves it its own. Node
 * can't make these system calls, so Perl does. They have the same numbers on every processor.
 */

const FIRST_ABI = 9;
const ABI_SCRIPT = 'print syscall(444, 0, 0, 1)';

/** Until the rules hold, the server's variables have this before their names, and do nothing. */
const DORMANT = '_';

/**
 * Handles RESOLVE_UNIX and allows it nowhere. Any rule set also forbids moving files between
 * folders, unless it allows REFER. bwrap has already set no_new_privs.
 */
const RESTRICT_SCRIPT = `
my ($refer, $unix) = (1 << 13, 1 << 16);
my $rules = syscall(444, my $handled = pack('Q', $refer | $unix), 8, 0);
$rules >= 0 && open(my $root, '<', '/') or die "Landlock: $!";
syscall(445, $rules, 1, my $rule = pack('Ql', $refer, fileno $root), 0) == 0 &&
  syscall(446, $rules, 0) == 0 or die "Landlock: $!";
%ENV = map { substr($_, 1) => $ENV{$_} } grep { /^${DORMANT}/ } keys %ENV;
exec { $ARGV[0] } @ARGV or die "$ARGV[0]: $!";`;

let abi: number | undefined;

/** Whether this machine can give a server sockets of its own and keep the host's from it. */
export function separatesSockets(programs: Programs): boolean {
  const ask = (): string =>
    execFileSync(programs.need('perl'), ['-e', ABI_SCRIPT], { env: {}, stdio: 'pipe' }).toString();
  return (abi ??= Number(orUndefined(ask) ?? 0)) >= FIRST_ABI;
}

/**
 * The command that a sandbox must start with, and the variables to give it. One such as
 * LD_LIBRARY_PATH could otherwise run the server's code before the rules hold.
 */
export function withoutHostSockets(
  programs: Programs,
  variables: readonly (readonly [string, string])[],
): { first: string[]; variables: [string, string][] } {
  return {
    first: [programs.needInside('perl'), '-e', RESTRICT_SCRIPT, '--'],
    variables: variables.map(([name, value]) => [DORMANT + name, value]),
  };
}
