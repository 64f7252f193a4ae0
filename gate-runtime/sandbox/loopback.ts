import { type ChildProcess, execFile, spawn, type StdioOptions } from 'node:child_process';
import { Socket as Datagrams } from 'node:dgram';
import { once } from 'node:events';
import { createServer, Server, Socket } from 'node:net';

import { systemCode } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { textOf } from '../../src/core/platform/disk.js';
import { plainAddress, spaceOf } from './address.js';
import { CAPTURE_PORT, capturedPort } from './network.js';
import type { Egress } from './options.js';
import type { Programs } from './programs.js';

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
    if (!this.guard.declares(address, port) && isOwn())
      this.loopback.relay(socket, port, [address]);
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

type Transport = 'tcp' | 'udp';

/** How /proc/net writes the state of a listening TCP socket and of an unconnected UDP one. */
const WAITING = { tcp: '0A', udp: '07' };
const PORT_LIMIT = 256;
const RELAY_LIMIT = 128;

/** Connects inside the sandbox's network and hands over the socket. It ends when the gate does. */
const CONNECT_SCRIPT = `
const attempt = (id, port, [host, ...others]) => {
  const socket = require('net').connect(port, host, () => process.send(id, socket));
  socket.pause().on('error', () => (others.length ? attempt(id, port, others) : process.send(id)));
};
process.on('message', (request) => attempt(...request)).on('disconnect', () => process.exit());`;

/** The workload's own loopback ports: an HTTP server's, and those on which it talks to itself. */
export class Loopback {
  readonly #exempt = new Map<string, Promise<void>>();
  readonly #waiting = new Map<unknown, (socket: unknown) => void>();
  readonly #exposed = new Map<number, Server>();
  #listening = { census: '', ports: new Array<number>() };
  #connector: ChildProcess | undefined;
  #requests = 0;
  #relays = 0;
  #isClosed = false;

  /** `pid` is any process in the sandbox's network. */
  constructor(
    private readonly pid: number,
    private readonly programs: Programs,
  ) {}

  /** It reads the kernel's socket tables, which takes a few milliseconds. */
  isListening(transport: Transport, port: number): boolean {
    if (port === CAPTURE_PORT) return false;
    const hex = port.toString(16).toUpperCase().padStart(4, '0');
    const row = new RegExp(`^ *\\d+: \\w+:${hex} \\w+:0000 ${WAITING[transport]} `, 'm');
    const table = (name: string): string => textOf(`/proc/${this.pid}/net/${name}`);
    return [transport, `${transport}6`].some((name) => row.test(table(name)));
  }

  /** The TCP ports that wait for someone outside. The tables are read only if a count has changed. */
  listening(): number[] {
    const read = (...names: string[]): string =>
      names.map((name) => textOf(`/proc/${this.pid}/net/${name}`)).join('');
    const counts = read('sockstat', 'sockstat6').match(/(?<=^TCP6?: inuse )\d+/gm) ?? [];
    // One socket is always the gate's.
    if (counts.reduce((sum, count) => sum + Number(count), 0) === 1) return [];
    const census = String(counts);
    if (census !== this.#listening.census) {
      const rows = read('tcp', 'tcp6').matchAll(/^ *\d+: \w+:(\w{4}) \w+:0000 0A /gm);
      const ports = new Set([...rows].map(([, hex = '']) => parseInt(hex, 16)));
      this.#listening = { census, ports: [...ports].filter((it) => it !== CAPTURE_PORT) };
    }
    return this.#listening.ports.filter((port) => !this.#exempt.has(`tcp . ${port}`));
  }

  /** Listens on the host's loopback, and leads each connection to the same port inside. */
  async expose(ports: readonly number[], log: Log): Promise<void> {
    for (const [port, server] of this.#exposed) {
      if (!ports.includes(port) && this.#exposed.delete(port)) server.close();
    }
    for (const port of ports.filter((it) => !this.#exposed.has(it) && !this.#isClosed)) {
      const server = createServer((socket) => this.relay(socket, port)).unref();
      this.#exposed.set(port, server);
      await once(server.listen(port, '127.0.0.1'), 'listening').catch((error: unknown) => {
        this.#exposed.delete(port);
        log.warn(`Nothing can reach the server on port ${port}: ${systemCode(error) ?? ''}.`);
      });
    }
  }

  /** Stops capturing a port, so that later traffic to it stays inside. */
  exempt(transport: Transport, port: number): Promise<void> {
    const element = `${transport} . ${port}`;
    const known = this.#exempt.get(element);
    if (known || this.#exempt.size >= PORT_LIMIT) return known ?? Promise.resolve();
    const adding = new Promise<void>((done) => {
      const command = [this.programs.need('nft'), `add element inet acle own { ${element} }`];
      execFile(this.programs.need('nsenter'), this.#enter(command), { env: {} }, () => done());
    }).catch(() => undefined);
    this.#exempt.set(element, adding);
    return adding;
  }

  /** Completes a connection that was captured before its port was known to be the workload's. */
  relay(socket: Socket, port: number, addresses?: string[]): void {
    socket.on('error', () => undefined);
    if (this.#relays >= RELAY_LIMIT) return void socket.destroy();
    this.#relays += 1;
    socket.allowHalfOpen = true;
    socket.once('close', () => (this.#relays -= 1));
    const join = (peer: Socket): void => {
      peer.allowHalfOpen = true;
      peer.on('error', () => socket.destroy());
      if (socket.destroyed) peer.destroy();
      socket.once('close', () => peer.destroySoon());
      socket.pipe(peer).pipe(socket);
    };
    this.exempt('tcp', port)
      .then(() => this.connect(port, addresses))
      .then(join, () => socket.destroy());
  }

  connect(port: number, addresses = ['127.0.0.1', '::1']): Promise<Socket> {
    return new Promise((resolve, reject) => {
      const refused = new Error(`Nothing listens on port ${port} in the sandbox.`);
      const settle = (socket: unknown): void =>
        socket instanceof Socket
          ? resolve(socket)
          : reject(Object.assign(refused, { code: 'ECONNREFUSED' }));
      if (this.#isClosed) {
        settle(undefined);
        return;
      }
      const id = (this.#requests += 1);
      this.#waiting.set(id, settle);
      (this.#connector ??= this.#startConnector()).send([id, port, addresses]);
    });
  }

  close(): void {
    this.#isClosed = true;
    this.#connector?.kill('SIGKILL');
    for (const server of this.#exposed.values()) server.close();
  }

  #startConnector(): ChildProcess {
    const command = this.#enter([process.execPath, '-e', CONNECT_SCRIPT]);
    const stdio: StdioOptions = ['ignore', 'ignore', 'ignore', 'ipc'];
    const child = spawn(this.programs.need('nsenter'), command, { stdio, env: {}, cwd: '/' });
    const abandon = (): void => {
      if (this.#connector === child) this.#connector = undefined;
      for (const settle of this.#waiting.values()) settle(undefined);
      this.#waiting.clear();
    };
    return child
      .on('error', abandon)
      .on('exit', abandon)
      .on('message', (id, socket) => {
        this.#waiting.get(id)?.(socket);
        this.#waiting.delete(id);
      });
  }

  #enter(command: readonly string[]): string[] {
    return ['--target', `${this.pid}`, '--user', '--net', '--preserve-credentials', ...command];
  }
}
