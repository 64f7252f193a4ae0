import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { Redis } from 'ioredis';

export async function freePort() {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** A real redis-server on loopback. It saves nothing unless told to. The caller stops it. */
export async function redisServer(settings: string[] = [], mode: string[] = []) {
  const [port, folder] = [await freePort(), mkdtempSync(join(tmpdir(), 'acle-redis-'))];
  const file = join(folder, 'redis.conf');
  const own = mode.length > 0 ? [] : ['save ""', 'repl-diskless-sync-delay 0'];
  const lines = [`port ${port}`, 'bind 127.0.0.1', `dir "${folder}"`, ...own, ...settings];
  writeFileSync(file, `${lines.join('\n')}\n`);
  const start = async () => {
    const child = spawn('redis-server', [file, ...mode], { stdio: ['ignore', 'pipe', 'inherit'] });
    let output = '';
    await new Promise((resolve, reject) => {
      child.on('error', reject).on('exit', () => reject(new Error(output)));
      child.stdout.on('data', (chunk) => {
        if (/Ready to accept|\+monitor/.test((output += chunk))) resolve(undefined);
      });
    });
    return child;
  };
  let child = await start();
  const kill = async () => {
    if (child.kill('SIGKILL')) await once(child, 'exit');
  };
  return {
    port,
    url: `redis://127.0.0.1:${port}`,
    kill,
    signal: (name: NodeJS.Signals) => child.kill(name),
    /** Starts it again on the same port: empty, unless it was told to SAVE. */
    async restart() {
      await kill();
      child = await start();
    },
    async command(name: string, ...args: (string | number)[]) {
      const client = new Redis({ host: '127.0.0.1', port });
      return client.call(name, ...args).finally(() => client.disconnect());
    },
    async stop() {
      await kill();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export type RedisServer = Awaited<ReturnType<typeof redisServer>>;
