import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';

import { execa } from 'execa';
import { afterAll } from 'vitest';

import { scratch, type User } from './cli.js';

/** For a server whose URL others must know before it starts, or after it restarts. */
export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** The paths of a self-signed TLS certificate and its key. */
export async function selfSigned(name = 'IP:127.0.0.1') {
  const folder = scratch();
  const [cert, key] = [join(folder, 'tls.pem'), join(folder, 'tls.key')];
  await execa('openssl', [
    ...['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes'],
    ...['-subj', '/CN=test', '-addext', `subjectAltName=${name}`, '-out', cert, '-keyout', key],
  ]);
  return { cert, key };
}

const stops: (() => Promise<unknown>)[] = [];
afterAll(() => Promise.all(stops.map((stop) => stop())));

/** Starts a listening acle command, and waits for its URL. It ends with the test file. */
export async function startRole(user: User, args: string[], env?: Record<string, string>) {
  const child = user.run(args, { env });
  const stop = (signal: NodeJS.Signals = 'SIGTERM') => (child.kill(signal), child);
  stops.push(stop);
  let log = '';
  child.stderr.on('data', (chunk) => (log += chunk));
  const url = await Promise.race([
    once(child.stdout, 'data').then(([line]) => String(line).trim()),
    child.then(() => Promise.reject(new Error(`acle ${args.join(' ')} ended:\n${log}`))),
  ]);
  return { url, stop, hangUp: () => child.kill('SIGHUP'), log: () => log };
}

/** Carries a role's public keys from one home to another, as an operator would. */
export async function pin(from: User, role: string, at: User, as = ['--role', role]) {
  const { stdout } = await from.run(['key', 'show', '--role', role, '--jwks']);
  writeFileSync(at.path(`${role}.jwks`), stdout);
  await at.must(['trust', 'add', ...as, `${role}.jwks`]);
}
