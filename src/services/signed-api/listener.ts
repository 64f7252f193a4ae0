import { createServer as createPlainServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { createSecureContext } from 'node:tls';

import { readUserText } from '../../core/config/user-file.js';
import { AcleError, messageOf } from '../../core/errors/errors.js';
import { isLoopbackHost, listen, type ListenAddress } from '../../core/http/listen.js';
import type { Service } from './server.js';

const LIMITS = { requestTimeout: 60_000, keepAliveTimeout: 65_000 };

/** The paths of two PEM files. */
export interface TlsFiles {
  readonly cert: string;
  readonly key: string;
}

export interface Listener {
  readonly url: string;
  /** Reads the TLS files again. Open connections keep the old certificate. */
  reload(): Promise<void>;
  close(): Promise<void>;
}

/** Access tokens and arguments pass through here, so plain HTTP is for loopback alone. */
export async function listenFor(
  service: Service,
  address: ListenAddress,
  tls: TlsFiles | undefined,
): Promise<Listener> {
  if (!tls && !isLoopbackHost(address.host)) {
    const advice = 'Give --tls-cert and --tls-key, or listen on 127.0.0.1.';
    throw new AcleError('usage', `Plain HTTP is served on loopback only. ${advice}`);
  }
  const handle: RequestListener = (request, out) => service.handle(request, out);
  const secure = tls && createTlsServer({ ...LIMITS, ...(await readTls(tls)) }, handle);
  const server = secure ?? createPlainServer(LIMITS, handle);
  return {
    url: `${secure ? 'https' : 'http'}://${await listen(server, address)}`,
    reload: async () => tls && secure?.setSecureContext(await readTls(tls)),
    close: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
}

async function readTls(files: TlsFiles): Promise<{ cert: string; key: string }> {
  const cert = await readUserText(files.cert, 'TLS certificate');
  const key = await readUserText(files.key, 'TLS key');
  try {
    if (cert.trim() === '' || key.trim() === '') throw new Error('a file is empty');
    createSecureContext({ cert, key });
    return { cert, key };
  } catch (error) {
    const cause = `Can't serve TLS with ${files.cert} and ${files.key}: ${messageOf(error)}.`;
    const advice = 'Give --tls-cert a PEM certificate, and --tls-key its key with no password.';
    throw new AcleError('input_invalid', `${cause} ${advice}`);
  }
}
