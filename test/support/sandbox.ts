import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

import { afterAll } from 'vitest';

import { EgressGuard, type EgressOptions } from '../../gate-runtime/guards/egress/guard.js';
import type { Attempt } from '../../gate-runtime/guards/egress/journal.js';
import { launchWorkload } from '../../gate-runtime/sandbox/launch.js';
import type { Launch } from '../../gate-runtime/sandbox/options.js';
import type { Workload } from '../../gate-runtime/workload/workload.js';
import type { GuardMode } from '../../src/core/policy/boundary.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT, scratch } from './cli.js';

export const FIXTURE = join(ROOT, 'test', 'fixtures', 'confined');

const closers: (() => unknown)[] = [];
afterAll(() => Promise.all(closers.map((close) => close())));

/** The fixture server as an unmeasured workload, which spares each test a private copy. */
export function obedient(args: string[] = [], folder = FIXTURE, node = process.execPath): Workload {
  const invocation = { argv: [node, join(folder, 'server.mjs'), ...args], cwd: '/', env: {} };
  const mounts = [folder, node].map((path) => ({ source: path, target: path }));
  return {
    ...{ digest: '', runtimeDigest: '', confirm: () => Promise.resolve() },
    confined: { ...invocation, mounts },
    unconfined: invocation,
  };
}

interface CallTerms {
  open?: string[];
  declared?: string[];
  mode?: GuardMode;
}

/** Launches a server under a real guard. Unlike a gate, it lets a violation end nothing. */
export async function launched(launch: Partial<Launch> = {}, terms: Partial<EgressOptions> = {}) {
  const [attempts, warnings]: [Attempt[], string[]] = [[], []];
  const log = { info: () => undefined, warn: (text: string) => void warnings.push(text) };
  const egress = new EgressGuard({
    ...{ always: [], blocked: [], mode: 'enforce', routing: mapped(), log },
    onAttempt: (attempt) => attempts.push(attempt),
    ...terms,
  });
  const server = await launchWorkload({
    ...{ workload: obedient(), reads: [], writes: [], loaded: [], env: {}, sandbox: 'confined' },
    ...{ home: await Home.open(scratch()), egress, log },
    ...launch,
  });
  closers.push(() => (server.kill(), server.ended));
  server.stderr.on('data', (bytes) => process.stderr.write(bytes));
  const answers = createInterface({ input: server.stdout })[Symbol.asyncIterator]();

  async function call(action: string, given: object = {}, terms: CallTerms = {}) {
    const window = egress.open(terms.open ?? [], terms.mode ?? 'enforce', terms.declared);
    const params = { name: 'a', arguments: { action, ...given } };
    server.stdin.write(`${JSON.stringify({ id: 1, method: 'tools/call', params })}\n`);
    const text: string = JSON.parse((await answers.next()).value).result.content[0].text;
    return { text, ...(await window.close()) };
  }
  const act = async (action: string, given?: object) => (await call(action, given)).text;
  return { server, egress, attempts, warnings, call, act };
}

/** Routing in which these names lead to loopback, as `--resolve` arranges. */
export function mapped(...names: string[]) {
  return { resolve: new Map(names.map((name) => [name, '127.0.0.1'])) };
}

/** A TCP listener on loopback, or a unix one, that notes each connection and all that arrives. */
export async function listener(
  serve: (socket: Socket) => unknown = (socket) => socket.once('data', () => socket.end('heard')),
  at: { host: string } | { path: string } = { host: '127.0.0.1' },
) {
  const sockets: Socket[] = [];
  const heard = { port: 0, connections: 0, bytes: '' };
  const server = createServer((socket) => {
    heard.connections = sockets.push(socket);
    socket.on('error', () => undefined);
    socket.on('data', (chunk) => (heard.bytes += chunk.toString('latin1')));
    serve(socket);
  });
  await once(server.listen('host' in at ? { ...at, port: 0 } : at), 'listening');
  heard.port = (server.address() as AddressInfo).port;
  closers.push(() => (server.close(), sockets.forEach((socket) => socket.destroy())));
  return heard;
}

/** The command lines of the running processes that hold some text. */
export function processesWith(text: string) {
  const commandOf = (pid: string) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, 'utf8');
    } catch {
      return '';
    }
  };
  const pids = readdirSync('/proc').filter((name) => /^\d+$/.test(name));
  return pids.map(commandOf).filter((command) => command.includes(text));
}
