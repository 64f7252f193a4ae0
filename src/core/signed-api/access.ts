import { readCertificates } from '../attestation/tpm/certificate.js';
import { secureUrl } from '../http/secure-url.js';
import { homeKey } from '../identity/keys.js';
import { PinnedKeys } from '../identity/pinned-keys.js';
import type { Clock } from '../platform/clock.js';
import type { Home } from '../storage/home.js';
import type { ServiceAccess } from './client.js';

/** What a gate needs from its home to call a service. `ca` is the path of a PEM file. */
export async function accessTo(
  home: Home,
  role: 'verifier' | 'issuer',
  { url, ca }: { readonly url: string; readonly ca?: string },
  clock: Clock,
): Promise<ServiceAccess> {
  secureUrl(url, `--${role}`);
  const certificates = ca === undefined ? undefined : await readCertificates(ca, '--service-ca');
  return {
    url,
    authorities: certificates?.map(String),
    key: await homeKey(home, 'gate'),
    serviceKeys: await PinnedKeys.open(home, role, clock),
    clock,
  };
}
