import { mkdirSync } from 'node:fs';

import { execa } from 'execa';

import { type Deployment, type GateProcess, until } from './deployment.js';
import { freePort, redisServer } from './redis.js';

/** Gates with homes of their own, one Redis, and nginx in front with no stickiness. */
export async function startFleet(at: Deployment, size: number, settings: object[] = []) {
  const redis = await redisServer();
  const [front = 0, ...ports] = await Promise.all(Array.from({ length: size + 1 }, freePort));
  const url = `http://127.0.0.1:${front}/mcp`;
  const serve = (index: number, home: string) => {
    const shared = { publicUrl: url, ledger: `${redis.url}?timeout=20000` };
    return at.serve({ ...shared, listen: ports[index], ...(settings[index] ?? settings[0]) }, home);
  };
  const nginx = startNginx(at, front, ports);
  const close = async () => {
    nginx.kill('SIGTERM');
    await Promise.all([nginx, redis.stop()]);
  };
  try {
    const gates: GateProcess[] = [];
    for (let index = 0; index < size; index += 1) gates.push(await serve(index, at.newHome()));
    await until(async () => (await fetch(new URL('/readyz', url)).catch(() => undefined))?.ok);
    return {
      url,
      redis,
      gates,
      /** Starts a gate that has ended again, with its old home and port. */
      async restart(index: number) {
        gates[index] = await serve(index, gates[index]!.home);
      },
      close: () => Promise.all(gates.map((gate) => gate.stop('SIGKILL'))).then(close),
    };
  } catch (error) {
    await close();
    throw error;
  }
}

function startNginx(at: Deployment, front: number, ports: number[]) {
  const folder = at.path(`nginx-${front}`);
  mkdirSync(folder);
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  const config = `
    daemon off; master_process off; pid nginx.pid; events { worker_connections 4096; }
    http {
      access_log off;
      ${temporary.map((kind) => `${kind}_temp_path ${kind};`).join(' ')}
      upstream gates { ${ports.map((port) => `server 127.0.0.1:${port} max_fails=0;`).join(' ')} }
      server {
        listen 127.0.0.1:${front};
        location / {
          proxy_pass http://gates;
          proxy_http_version 1.1;
          proxy_set_header Host $http_host;
          proxy_buffering off;
        }
      }
    }`;
  const file = at.path(at.write(`nginx-${front}/nginx.conf`, config));
  const env = { PATH: `${process.env.PATH}:/usr/sbin` };
  return execa('nginx', ['-p', folder, '-e', 'error.log', '-c', file], { env, reject: false });
}

export type Fleet = Awaited<ReturnType<typeof startFleet>>;
