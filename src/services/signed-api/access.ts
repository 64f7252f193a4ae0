import { readCertificates } from '../../core/attestation/tpm/certificate.js';
import type { Clock } from '../../core/base/clock.js';
import type { Home } from '../../core/base/home.js';
import { homeKey } from '../../core/identity/keys.js';
import { secureUrl } from '../../core/identity/oauth/address.js';
import { PinnedKeys } from '../../core/identity/pinned-keys.js';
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
