import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { onTestFinished } from 'vitest';

import { scratch } from './cli.js';
import { until } from './deployment.js';

/** Starts a program that ends with the test, and waits until it prints `ready`. */
export async function daemon([program, ...args]: string[], ready: RegExp, env = {}) {
  const PATH = `${process.env.PATH}:/usr/sbin`;
  const child = execa(program, args, { env: { PATH, ...env }, all: true, reject: false });
  onTestFinished(async () => void (child.kill(), await child));
  let said = '';
  child.all.on('data', (chunk) => (said += chunk));
  await until(() => ready.test(said) || child.exitCode !== null);
  if (child.exitCode !== null) throw new Error(`${[program, ...args].join(' ')} ended:\n${said}`);
  return { said: () => said };
}

/** A real nginx with this `http` block. */
export function nginx(http: string, wrapper: string[] = []) {
  const folder = scratch();
  const kinds = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  writeFileSync(
    join(folder, 'nginx.conf'),
    `daemon off; master_process off; pid nginx.pid; error_log stderr notice;
    ${process.getuid?.() === 0 ? 'user root;' : ''}
    events {}
    http {
      access_log off; proxy_http_version 1.1; proxy_buffering off;
      ${kinds.map((kind) => `${kind}_temp_path ${kind};`).join(' ')}
      ${http}
    }`,
  );
  return daemon(
    [...wrapper, 'nginx', '-p', folder, '-e', 'stderr', '-c', 'nginx.conf'],
    /getrlimit/,
  );
}
