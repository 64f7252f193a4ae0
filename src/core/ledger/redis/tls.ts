import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import {
  checkServerIdentity,
  connect,
  type ConnectionOptions,
  createSecureContext,
} from 'node:tls';

import { readUserText } from '../../config/user-file.js';
import { AcleError, orUndefined } from '../../errors/errors.js';
import { plainReason, tlsAdvice } from '../../http/failure.js';
import type { Endpoint, RedisAddress } from './address.js';

/** In TLS 1.3, a refusal of the client's certificate comes after the handshake. */
const ALERT_MS = 500;

/** The TLS options for a node, by the host at which it is dialled. */
export type TlsFor = (host: string | undefined) => ConnectionOptions;

/** @throws if a file that the URL names is no good */
export async function loadTls({ tlsSettings, endpoints }: RedisAddress): Promise<TlsFor> {
  const read = async (path: string | undefined, what: string): Promise<string | undefined> =>
    path && (await readUserText(path, `ledger's ${what}`)).replace(/\r\n?/g, '\n');
  const ca = await read(tlsSettings.ca, 'certificate authority');
  const cert = await read(tlsSettings.cert, 'client certificate');
  const key = (await read(tlsSettings.key, 'client key')) ?? cert;
  if (ca !== undefined && !orUndefined(() => new X509Certificate(ca))) {
    throw new AcleError('input_invalid', "The ledger's ca holds no PEM certificate. Correct it.");
  }
  const isEmpty = cert?.trim() === '' || key?.trim() === '';
  if (isEmpty || !orUndefined(() => createSecureContext({ cert, key }))) {
    const cause = "The ledger's cert and key are not a PEM certificate and its key.";
    throw new AcleError('input_invalid', `${cause} Correct them. The key must have no password.`);
  }
  const named = endpoints.map(({ host }) => host).filter((host) => isIP(host) === 0);
  return (dialled) => {
    const servername =
      tlsSettings.servername ?? (dialled && isIP(dialled) === 0 ? dialled : undefined);
    return {
      ca,
      cert,
      key,
      ...(servername && { servername }),
      // Sentinels and clusters announce addresses, which a certificate seldom has. Such a node is
      // the fleet's own if it has a certificate for a name in the URL.
      checkServerIdentity(host, shown) {
        const others = isIP(host) !== 0 && !endpoints.some((it) => it.host === host) ? named : [];
        const fits = others.some((name) => checkServerIdentity(name, shown) === undefined);
        return fits ? undefined : checkServerIdentity(host, shown);
      },
    };
  };
}

/** Why TLS fails with a node in the URL, if it does. ioredis often says only that it was closed. */
export async function tlsFault(address: RedisAddress, tlsFor: TlsFor): Promise<string | undefined> {
  const tryOne = ({ host, port }: Endpoint): Promise<string> =>
    new Promise((resolve) => {
      const socket = connect({ host, port, ...tlsFor(host) });
      socket
        .setTimeout(address.timeoutMs, () => socket.destroy())
        .on('secureConnect', () => socket.setTimeout(ALERT_MS))
        .on('error', ({ message }: Error) => resolve(plainReason(message)))
        .on('close', () => resolve(''))
        .resume();
    });
  return (await Promise.all(address.endpoints.map(tryOne))).find((why) => tlsAdvice(why));
}
