import { CAPTURE_PORT } from './network.js';

/*
 * One of these scripts runs in the sandbox's network before the workload does. It opens the
 * listeners, hands them to the gate and exits; a socket stays in the network that it was made in.
 * Its arguments are the TCP ports.
 */

const NODE_SCRIPT = `
const [net, dgram, fs] = ['net', 'dgram', 'fs'].map(require);
const [host, udp] = fs.existsSync('/proc/net/if_inet6') ? ['::', 'udp6'] : ['0.0.0.0', 'udp4'];
const give = (role, socket) => new Promise((done) =>
  socket.on('listening', () => process.send(role, socket, done)));
Promise.all([
  give('dns', dgram.createSocket('udp4').bind(53)),
  give('udp', dgram.createSocket(udp).bind(${CAPTURE_PORT})),
  ...process.argv.slice(1).map((port) => give('tcp', net.createServer().listen(+port, host))),
]).then(() => process.send('done', () => process.exit()));`;

/** The number of the system call sendmsg, which Perl has no function for. */
const SENDMSG: Partial<Record<string, number>> = { x64: 46, arm64: 211 };

/**
 * Sends each socket as Node's `process.send` would: a line of JSON, with the descriptor attached as
 * SCM_RIGHTS. The gate answers each with a line. It loads no module, so the constants are Linux's.
 */
const perlScript = (sendmsg: number): string => `
my ($inet, $inet6, $stream, $datagram, $sol_socket, $scm_rights) = (2, 10, 1, 2, 1, 1);
open(my $gate, '+<&=', $ENV{NODE_CHANNEL_FD}) or die "channel: $!";
sub give {
  my ($role, $family, $kind, $port) = @_;
  my $socket;
  socket($socket, $family, $kind, 0) && bind($socket, pack('S n x24', $family, $port)) &&
    ($kind == $datagram || listen($socket, 511)) or die "port $port: $!";
  my $type = $kind == $stream ? 'net.Server' : 'dgram.Socket';
  my $udp = $family == $inet ? 'udp4' : 'udp6';
  my $line = qq({"cmd":"NODE_HANDLE","type":"$type","dgramType":"$udp","msg":"$role"}\\n);
  my $data = pack('P Q', $line, length $line);
  my $rights = pack('Q i i i x4', 20, $sol_socket, $scm_rights, fileno $socket);
  my $message = pack('x16 P Q P Q x8', $data, 1, $rights, length $rights);
  syscall(${sendmsg}, fileno $gate, $message, 0) == length $line && <$gate> or die "sendmsg: $!";
}
my $any = -e '/proc/net/if_inet6' ? $inet6 : $inet;
give('dns', $inet, $datagram, 53);
give('udp', $any, $datagram, ${CAPTURE_PORT});
give('tcp', $any, $stream, $_) for @ARGV;`;

/** The program and its `-e` script. Perl takes a twentieth of Node's time, but may be missing. */
export function listenCommand(perl: string | undefined): { program: string; script: string } {
  const sendmsg = SENDMSG[process.arch];
  return perl !== undefined && sendmsg !== undefined
    ? { program: perl, script: perlScript(sendmsg) }
    : { program: process.execPath, script: NODE_SCRIPT };
}
