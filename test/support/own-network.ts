import { spawn } from 'node:child_process';
import type { Server } from 'node:net';

import { onTestFinished } from 'vitest';

/** It lives, and the network with it, until its parent lets go. */
const HOLDER = `
  const server = require('node:net').createServer().listen(process.argv[1], '127.0.0.1', () =>
    process.send('listening', server, () => server.close()),
  );
  process.on('disconnect', () => process.exit());
`;

/**
 * A network of the test's own with nothing but loopback, where any user may listen on a low port.
 * `listener` is bound to `port` there. A command after `wrapper` runs there, as the same user.
 */
export async function ownNetwork(port: number) {
  const isolated = ['--user', '--net', '--map-current-user', '--keep-caps'];
  const holding = ['sh', '-c', 'ip link set lo up && exec "$@"', '-', process.execPath];
  const holder = spawn('unshare', [...isolated, ...holding, '-e', HOLDER, `${port}`], {
    env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin` },
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  });
  onTestFinished(() => void holder.kill());
  const listener = await new Promise<Server>((resolve, reject) => {
    holder.on('message', (_, handle) => resolve(handle as Server)).on('error', reject);
    holder.on('exit', () => reject(new Error('No network namespace. Run "acle doctor".')));
  });
  const entering = ['--user', '--net', '--preserve-credentials'];
  return { listener, wrapper: ['nsenter', `--target=${holder.pid}`, ...entering] };
}
