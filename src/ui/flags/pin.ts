import { Flags } from '@oclif/core';

import { TRUSTED_ROLES } from '../../core/identity/trusted-keys.js';

/** The flags with which `acle trust` handles a role's keys instead of a signer. */
export const pinFlags = {
  role: Flags.option({
    description: "Whose keys. A client is a gate or Issuer that may call this home's services.",
    options: TRUSTED_ROLES,
    exclusive: ['key', 'identity', 'issuer', 'trusted-root'],
  })(),
  url: Flags.string({
    description: "With --role gate: the gate's URL.",
    helpValue: 'URL',
    dependsOn: ['role'],
  }),
};
