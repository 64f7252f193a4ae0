import { Flags, type Interfaces } from '@oclif/core';

import type { RoleSettings } from '../../../gate-runtime/process/role-settings.js';
import { DEFAULT_PCRS, parsePcrs } from '../../core/attestation/tpm/pcrs.js';
import { oauthFlags, oauthFrom } from './oauth.js';

const roles = { helpGroup: 'ROLE' };

/** Who plays each role for a gate. */
export const roleFlags = {
  ...oauthFlags,
  tpm: Flags.string({
    ...roles,
    helpValue: 'TCTI',
    description: 'Attest with this TPM, such as device:/dev/tpmrm0. Default: software evidence.',
  }),
  'tpm-pcrs': Flags.string({
    ...roles,
    helpValue: 'N,N…',
    description: `The PCRs that it is enrolled with and quotes. Default: ${DEFAULT_PCRS.join()}.`,
  }),
  verifier: Flags.string({
    ...roles,
    helpValue: 'URL',
    description: 'A running "acle verifier serve". Default: a built-in Verifier.',
  }),
  issuer: Flags.string({
    ...roles,
    helpValue: 'URL',
    description: 'A running "acle issuer serve". Default: a built-in Issuer.',
  }),
  'service-ca': Flags.string({
    ...roles,
    helpValue: 'F',
    description: "PEM certificates to trust for their TLS, in place of the system's.",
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
