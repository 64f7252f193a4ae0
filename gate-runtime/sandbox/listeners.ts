import type { ChildProcess } from 'node:child_process';
import { Socket as Datagrams } from 'node:dgram';
import { Server, type Socket } from 'node:net';

import { plainAddress, spaceOf } from './address.js';
import type { Loopback } from './loopback.js';
import { CAPTURE_PORT, capturedPort } from './network.js';
import type { Egress } from './options.js';

/**
 * Runs in the sandbox's network before the workload does. It opens the listeners, hands them to
 * the gate and exits; a socket stays in the network that it was made in. Its arguments are the
 * TCP ports.
 */
export const LISTEN_SCRIPT = `
const [net, dgram, fs] = ['net', 'dgram', 'fs'].map(require);
const [host, udp] = fs.existsSync('/proc/net/if_inet6') ? ['::', 'udp6'] : ['0.0.0.0', 'udp4'];
const give = (role, socket) => new Promise((done) =>
  socket.on('listening', () => process.send(role, socket, done)));
Promise.all([
  give('dns', dgram.createSocket('udp4').bind(53)),
  give('udp', dgram.createSocket(udp).bind(${CAPTURE_PORT})),
  ...process.argv.slice(1).map((port) => give('tcp', net.createServer().listen(+port, host))),
]).then(() => process.send('done', () => process.exit()));`;

/** The gate's ends of a sandbox's network. They lead all that arrives to the egress guard. */
export class Listeners {
  readonly #open: (Server | Datagrams)[] = [];
  #isClosed = false;

  constructor(
    child: ChildProcess,
    private readonly guard: Egress,
    private readonly loopback: Loopback,
  ) {
    child.on('message', (role, handle: unknown) => {
      if (handle instanceof Server) this.#accept(handle);
      else if (handle instanceof Datagrams) this.#receive(handle, role === 'dns');
      // After a failed set-up, a listener can still be on its way.
      if (this.#isClosed) this.close();
    });
  }

  get count(): number {
    return this.#open.length;
  }

  close(): void {
    this.#isClosed = true;
    for (const listener of this.#open.splice(0)) listener.close();
  }

  #accept(server: Server): void {
    this.#open.push(server);
    server.on('error', () => undefined);
    server.on('connection', (socket) => this.#route(socket));
  }

  #route(socket: Socket): void {
    const { localAddress = '0.0.0.0', localPort = 0 } = socket;
    const isCaptured = localPort === CAPTURE_PORT;
    const port = isCaptured ? capturedPort(localAddress) : localPort;
    const aimedAt = isCaptured ? socket.remoteAddress : localAddress;
    const address = aimedAt === undefined ? undefined : plainAddress(aimedAt);
    if (address === undefined || spaceOf(address) !== 'loopback' || !isCaptured) {
      this.guard.connection(socket, { address, port });
      return;
    }
    const isOwn = (): boolean => this.loopback.isListening('tcp', port);
    if (!this.guard.declares(address, port) && isOwn()) this.loopback.relay(socket, address, port);
    else this.guard.connection(socket, { address, port, isOwn });
  }

  #receive(socket: Datagrams, isDns: boolean): void {
    this.#open.push(socket);
    socket.on('error', () => undefined);
    socket.on('message', (message, { address: source, port }) => {
      const address = plainAddress(source);
      if (isDns) {
        const reply = this.guard.lookup(message);
        if (reply && port !== 0) socket.send(reply, port, address);
      } else if (spaceOf(address) === 'loopback' && this.loopback.isListening('udp', port)) {
        void this.loopback.exempt('udp', port);
      } else {
        this.guard.datagram(address, port);
      }
    });
  }
}
