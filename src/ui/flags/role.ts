import type { Interfaces } from '@oclif/core';

import type { RoleSettings } from '../../../gate-runtime/process/role-settings.js';
import { DEFAULT_PCRS, parsePcrs } from '../../core/attestation/tpm/pcrs.js';
import { inGroup, valueFlag } from './define.js';
import { oauthFlags, oauthFrom } from './oauth.js';

/** Who plays each role for a gate. */
export const roleFlags = {
  ...oauthFlags,
  ...inGroup('ROLE', {
    tpm: valueFlag(
      'TCTI',
      'Attest with this TPM, such as device:/dev/tpmrm0. Default: software evidence.',
    ),
    'tpm-pcrs': valueFlag(
      'N,N…',
      `The PCRs that it is enrolled with and quotes. Default: ${DEFAULT_PCRS.join()}.`,
    ),
    verifier: valueFlag('URL', 'A running "acle verifier serve". Default: a built-in Verifier.'),
    issuer: valueFlag('URL', 'A running "acle issuer serve". Default: a built-in Issuer.'),
    'service-ca': valueFlag(
      'F',
      "PEM certificates to trust for their TLS, in place of the system's.",
    ),
  }),
};

export function roleSettingsIn(
  flags: Partial<Interfaces.InferredFlags<typeof roleFlags>>,
): RoleSettings {
  const { tpm, verifier, issuer, 'service-ca': serviceCa } = flags;
  const oauth = oauthFrom(flags);
  const tpmPcrs = parsePcrs(flags['tpm-pcrs']);
  return {
    tpm,
    tpmPcrs,
    verifier,
    issuer,
    serviceCa,
    ...(Object.keys(oauth).length > 0 && { oauth }),
  };
}
