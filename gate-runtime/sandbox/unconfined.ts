import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

import { AcleError, messageOf, systemCode } from '../../src/core/errors/errors.js';
import { quote } from '../../src/core/text/text.js';
import { endOf, escalate, identityCheck, isRunning, pipeOf, signal } from './child.js';
import type { Launch } from './options.js';
import type { WorkloadProcess } from './process.js';
import { unconfinedEnvironment } from './system.js';

const IS_WINDOWS = process.platform === 'win32';

/** Each reads a process id, waits for the end of its input, and then ends that process's tree. */
const POSIX_WATCHDOG = 'read -r pid || exit; read -r _; kill -s KILL -- "-$pid"';
const WINDOWS_WATCHDOG = `
const pid = require('fs').readFileSync(0, 'latin1').trim();
const taskkill = process.env.SYSTEMROOT + '/System32/taskkill.exe';
if (pid) require('child_process').spawnSync(taskkill, ['/T', '/F', '/PID', pid], { windowsHide: true });`;

/** Runs the server with the user's own rights. It is still ended with acle, however acle ends. */
export async function launchUnconfined(launch: Launch): Promise<WorkloadProcess> {
  const watchdog = pipeOf(startWatchdog(), 0);
  const { child, pid } = await startServer(launch, watchdog);
  const [stdin, stdout, stderr] = [pipeOf(child, 0), pipeOf(child, 1), pipeOf(child, 2)];
  const kill = (): void => {
    if (watchdog.writableEnded) return;
    if (!IS_WINDOWS) signal(-pid, 'SIGKILL');
    watchdog.end();
  };
  const terminate = (): void => (IS_WINDOWS ? kill() : signal(-pid, 'SIGTERM'));
  const ended = endOf(child).finally(kill);
  const isSame =
    process.platform === 'linux' ? identityCheck(child, pid, () => false, ended) : () => true;
  return {
    ...{ stdin, stdout, stderr, ended, kill },
    confinement: 'none',
    isUnchanged: () => isRunning(child) && isSame(),
    connect: async () => {
      const { port } = launch;
      if (port === undefined) throw new AcleError('internal', 'The server has no port.');
      return connectTo('127.0.0.1', port).catch(() => connectTo('::1', port));
    },
    stop: () => {
      const closeInput = launch.port === undefined ? [() => stdin.end()] : [];
      return escalate(ended, [...closeInput, terminate, kill]);
    },
  };
}

/** Only acle holds the watchdog's input open, so the kernel closes it when acle goes. */
function startWatchdog(): ChildProcess {
  const [program, args] = IS_WINDOWS
    ? [process.execPath, ['-e', WINDOWS_WATCHDOG]]
    : ['/bin/sh', ['-c', POSIX_WATCHDOG]];
  const options = { detached: true, windowsHide: true, env: unconfinedEnvironment({}, {}) };
  const watchdog = spawn(program, args, { ...options, stdio: ['pipe', 'ignore', 'ignore'] });
  watchdog.on('error', () => undefined).unref();
  return watchdog;
}

async function startServer(
  { workload, env: declared }: Launch,
  watchdog: Socket,
): Promise<{ child: ChildProcess; pid: number }> {
  const { argv, cwd } = workload.unconfined;
  const [program = '', ...args] = argv;
  try {
    const env = unconfinedEnvironment(workload.unconfined.env, declared);
    const child = spawn(program, args, { cwd, env, detached: !IS_WINDOWS, windowsHide: true });
    const { pid } = child;
    if (pid === undefined) throw await new Promise<Error>((told) => child.once('error', told));
    watchdog.write(`${pid}\n`);
    return { child, pid };
  } catch (error) {
    watchdog.end();
    if (error instanceof AcleError) throw error;
    const cause = `Can't start ${quote(program, 400)}: ${systemCode(error) ?? messageOf(error)}.`;
    throw new AcleError('server_failed', `${cause} Check the server's command.`);
  }
}

async function connectTo(host: string, port: number): Promise<Socket> {
  const socket = connect({ host, port, noDelay: true });
  await once(socket, 'connect');
  return socket;
}
