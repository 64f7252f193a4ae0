import { Flags } from '@oclif/core';

import { messageOf } from '../../core/errors/errors.js';
import type { ListenAddress } from '../../core/http/listen.js';
import type { LivePolicy } from '../../core/policy/load.js';
import { listenFor, type Service } from '../../services/signed-api/server.js';
import { warn } from '../output.js';
import { stopSignal } from '../signals.js';
import { listFlag, valueFlag } from './define.js';
import { configFlags } from './gate.js';

/** What `acle verifier serve` and `acle issuer serve` share. */
export const serviceFlags = {
  manifest: Flags.string({
    description: "The gate's manifest, as a file or NAME@VERSION. This home must have accepted it.",
    helpValue: 'F',
  }),
  ...configFlags,
  policy: valueFlag('F', "The provider's policy, the same as the gate's. SIGHUP reads it again."),
  var: listFlag('NAME=HOST', "What ${NAME} means in the manifest's endpoints, as at the gate."),
  listen: Flags.string({
    description: 'Where to listen. Beyond loopback it needs TLS.',
    helpValue: 'HOST:PORT',
    default: '127.0.0.1:0',
  }),
  'tls-cert': Flags.string({
    description: 'The certificate and its chain, in PEM. SIGHUP reads it again.',
    helpValue: 'F',
    dependsOn: ['tls-key'],
  }),
  'tls-key': Flags.string({
    description: "The certificate's key, in PEM.",
    helpValue: 'F',
    dependsOn: ['tls-cert'],
  }),
};

/** Gives `ready` the URL once signals are handled, and ends when the process is told to stop. */
export async function serveUntilStopped(
  service: Service,
  policy: LivePolicy,
  address: ListenAddress,
  { 'tls-cert': cert, 'tls-key': key }: { 'tls-cert'?: string; 'tls-key'?: string },
  ready: (url: string) => void,
): Promise<void> {
  const tls = cert === undefined || key === undefined ? undefined : { cert, key };
  const listener = await listenFor(service, address, tls);
  process.on('SIGHUP', () => {
    void policy.reload();
    listener.reload().catch((error: unknown) => {
      warn(`${messageOf(error)} The old certificate stays in use.`);
    });
  });
  const stopped = stopSignal();
  ready(listener.url);
  await stopped;
  listener.close();
}
