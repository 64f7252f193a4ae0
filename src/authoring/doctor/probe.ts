import { once } from 'node:events';
import { mkdir, mkdtemp, realpath, rm, writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

import { EgressGuard } from '../../../gate-runtime/guards/egress/guard.js';
import { launchWorkload } from '../../../gate-runtime/sandbox/launch.js';
import { entryAt } from '../../../gate-runtime/sandbox/paths.js';
import type { WorkloadProcess } from '../../../gate-runtime/sandbox/process.js';
import { setupFailure } from '../../../gate-runtime/sandbox/programs.js';
import type { Workload } from '../../../gate-runtime/workload/workload.js';
import { silentLog } from '../../core/errors/log.js';
import { isWithin } from '../../core/platform/paths.js';
import { Home } from '../../core/storage/home.js';

const PATIENCE_MS = 20_000;
const SERVED_PORT = 8080;

/** Tries what a server might, and prints the names of the things that worked. */
const SCRIPT = `
const [fs, net] = ['fs', 'net'].map(require);
const [secret, shown, declared, undeclared] = process.argv.slice(1);
const hears = (...target) => new Promise((done) =>
  net.connect(...target).on('data', () => done(true)).on('error', () => {})
    .on('close', () => done(false)));
const listens = (...target) => new Promise((done) =>
  net.createServer((socket) => socket.end('hello')).on('error', () => done(false))
    .listen(...target, () => done(true)));
const trials = {
  readsDeclared: () => fs.readFileSync(shown + '/file'),
  readsUndeclared: () => fs.readFileSync(secret),
  writesReadOnly: () => fs.writeFileSync(shown + '/file', '') ?? true,
  reachesDeclared: () => hears(+declared, 'probe.test'),
  reachesUndeclared: () => hears(+undeclared, '127.0.0.1'),
  setsUserId: () => fs.writeFileSync('/tmp/program', '', { mode: 0o4700 }) ?? true,
  isLimited: () => /^Max data size +\\d/m.test(fs.readFileSync('/proc/self/limits', 'latin1')),
  listens: () => listens(${SERVED_PORT}, '127.0.0.1'),
};
const attempt = async ([name, trial]) => ((await trial()) ? name : '');
Promise.all(Object.entries(trials).map((it) => attempt(it).catch(() => '')))
  .then((worked) => console.log(worked.join(' ')));`;

/** The names in the script's `trials`, and what the gate's side saw. */
export type Finding =
  | 'readsDeclared'
  | 'readsUndeclared'
  | 'writesReadOnly'
  | 'reachesDeclared'
  | 'reachesUndeclared'
  | 'setsUserId'
  | 'isLimited'
  | 'isReported'
  | 'isServed'
  | 'isTraced';

export type Findings = Pick<Set<Finding>, 'has'>;

/**
 * Launches a small program as a server is launched, with files and loopback listeners made for it.
 * @throws `sandbox_unavailable` if no sandbox starts
 */
export async function probeSandbox({ traced }: { readonly traced: boolean }): Promise<Findings> {
  const folder = await realpath(await mkdtemp(join(tmpdir(), 'acle-doctor-')));
  const listeners = [greeter(), greeter()];
  try {
    const [declared = 0, undeclared = 0] = await Promise.all(listeners.map(portOf));
    return await probeIn(folder, declared, undeclared, traced);
  } finally {
    for (const listener of listeners) listener.close();
    await rm(folder, { recursive: true, force: true });
  }
}

async function probeIn(
  folder: string,
  declared: number,
  undeclared: number,
  traced: boolean,
): Promise<Findings> {
  const [secret, shown] = [join(folder, 'secret'), join(folder, 'shown')];
  await mkdir(shown);
  await Promise.all([secret, join(shown, 'file')].map((path) => writeFile(path, 'probe')));
  const found = new Set<string>();
  const egress = new EgressGuard({
    ...{ always: [`probe.test:${declared}`], blocked: [], mode: 'enforce', log: silentLog },
    routing: { resolve: new Map([['probe.test', '127.0.0.1']]) },
    onAttempt: ({ endpoint }) => endpoint === `127.0.0.1:${undeclared}` && found.add('isReported'),
  });
  const onFile = ({ path }: { path: string }): unknown => path === secret && found.add('isTraced');
  const server = await launchWorkload({
    workload: scriptWorkload([secret, shown, `${declared}`, `${undeclared}`]),
    home: await Home.open(join(folder, 'home')),
    ...{ reads: [shown], writes: [], loaded: [], env: {}, egress, log: silentLog },
    ...{ sandbox: 'confined', port: SERVED_PORT, ...(traced && { onFile }) },
  });
  try {
    for (const name of (await firstLine(server)).split(' ')) found.add(name);
    const greeting = await server.connect().then(text, () => '');
    if (greeting === 'hello') found.add('isServed');
  } finally {
    server.kill();
    await server.ended;
  }
  return found;
}

async function firstLine(server: WorkloadProcess): Promise<string> {
  const complaints = text(server.stderr).catch(() => '');
  const timer = setTimeout(() => server.kill(), PATIENCE_MS);
  for await (const line of createInterface({ input: server.stdout })) {
    clearTimeout(timer);
    return line;
  }
  clearTimeout(timer);
  throw setupFailure(await Promise.race([complaints, sleep(1000, '', { ref: false })]));
}

/** Node runs the script. Some builds of it keep their libraries in a folder beside `bin`. */
function scriptWorkload(args: readonly string[]): Workload {
  const own = [process.execPath, resolve(process.execPath, '../../lib')];
  const mounts = own
    .filter((path) => !isWithin('/usr', path) && entryAt(path)?.isSymbolicLink() === false)
    .map((path) => ({ source: path, target: path }));
  const invocation = { argv: [process.execPath, '-e', SCRIPT, ...args], cwd: '/', env: {} };
  return {
    ...{ digest: '', runtimeDigest: '', confirm: () => Promise.resolve() },
    confined: { ...invocation, mounts },
    unconfined: invocation,
  };
}

function greeter(): Server {
  return createServer((socket) => socket.on('error', () => undefined).end('hello'));
}

async function portOf(server: Server): Promise<number> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}
