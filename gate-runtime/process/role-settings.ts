import { type Static, Type } from '@sinclair/typebox';

import { LAST_PCR } from '../../src/core/attestation/tpm/pcrs.js';
import { OauthSettings } from '../../src/core/identity/oauth/settings.js';

/** The part of a server's settings that says who plays each role. */
export const RoleSettings = Type.Partial(
  Type.Object({
    // Partial, since the issuer may come from a flag or from the defaults of several servers.
    oauth: Type.Partial(OauthSettings),
    tpm: Type.String({
      description: 'The TCTI of the TPM that quotes. Default: software evidence.',
    }),
    tpmPcrs: Type.Array(Type.Integer({ minimum: 0, maximum: LAST_PCR }), {
      minItems: 1,
      description:
        'The PCRs that it is enrolled with and quotes. Default: 0-4, 7-9, 11, 12 and 14.',
    }),
    verifier: Type.String({ description: "A separate Verifier's URL. Default: a built-in one." }),
    issuer: Type.String({ description: "A separate Issuer's URL. Default: a built-in one." }),
    serviceCa: Type.String({
      minLength: 1,
      description: "PEM certificates for their TLS, in place of the system's.",
    }),
  }),
);
export type RoleSettings = Static<typeof RoleSettings>;
