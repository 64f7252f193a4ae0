import { once } from 'node:events';
import type { Server } from 'node:net';

import { AcleError, messageOf, systemCode } from '../errors/errors.js';
import { quote } from '../text/text.js';

export interface ListenAddress {
  readonly host: string;
  readonly port: number;
}

export const ANY_LOOPBACK_PORT: ListenAddress = { host: '127.0.0.1', port: 0 };

const LOOPBACK_NAMES = ['127.0.0.1', 'localhost', '[::1]'];

/** `HOST:PORT`, `[::1]:PORT`, `:PORT` or `PORT`. With no host it is loopback. */
export function parseListenAddress(text: string): ListenAddress {
  const [, host, port] = /^(?:(\[[^\]]+\]|[^:]*):)?(\d{1,5})$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535) {
    const advice = 'Write HOST:PORT, such as 127.0.0.1:8080; port 0 takes any free one.';
    throw new AcleError('usage', `Can't listen on ${quote(text)}. ${advice}`);
  }
  return { host: host ? host.replace(/^\[|\]$/g, '') : ANY_LOOPBACK_PORT.host, port: Number(port) };
}

/** Binds the server, and returns the `HOST:PORT` that it got. */
export async function listen(
  server: Server,
  { host, port }: ListenAddress,
  flag = '--listen',
): Promise<string> {
  try {
    await once(server.listen(port, host), 'listening');
  } catch (error) {
    const why = systemCode(error) === 'EADDRINUSE' ? 'the port is in use' : messageOf(error);
    throw new AcleError('unreachable', `Can't listen on ${host}:${port}: ${why}. Change ${flag}.`);
  }
  const bound = server.address();
  if (bound === null || typeof bound === 'string') return `${host}:${port}`;
  return `${bound.family === 'IPv6' ? `[${bound.address}]` : bound.address}:${bound.port}`;
}

export function isLoopbackHost(hostname: string): boolean {
  return (
    LOOPBACK_NAMES.includes(hostname) || hostname === '::1' || /^127(\.\d+){3}$/.test(hostname)
  );
}

/** Whether a connection to this host of a URL stays on this machine. */
export function isThisMachine(hostname: string): boolean {
  return isLoopbackHost(hostname) || hostname === '0.0.0.0' || hostname === '[::]';
}

/** The URLs by which a client on this machine reaches what was bound at `url`, that one first. */
export function localSpellings(url: URL): URL[] {
  const others = isThisMachine(url.hostname)
    ? LOOPBACK_NAMES.filter((name) => name !== url.hostname)
    : [];
  return [url, ...others.map((hostname) => Object.assign(new URL(url), { hostname }))];
}
