import { Flags, type Interfaces } from '@oclif/core';

import type { HostOptions } from '../../core/host/open.js';

const caller = { helpGroup: 'CALLER', helpValue: 'NAME' };
const many = { ...caller, multiple: true, multipleNonGreedy: true } as const;

export const gateUrlFlag = { description: 'A running gate.', helpValue: 'URL' };

/** Whom a token of the home's own authority names. */
export const identityFlags = {
  subject: Flags.string({
    ...caller,
    description: "Who calls, in a token of this home's own authority. Default: local.",
  }),
  tenant: Flags.string({ ...caller, description: "That caller's tenant." }),
  group: Flags.string({ ...many, description: "One of that caller's groups." }),
  scope: Flags.string({ ...many, description: "One of that token's scopes." }),
};

/** What a Host takes wherever it runs. */
export const hostFlags = {
  'host-policy': Flags.string({ ...caller, helpValue: 'F', description: "The Host's policy." }),
  token: Flags.string({
    ...caller,
    helpValue: 'TOKEN',
    description: 'An access token. Other users can see a flag, so prefer ACLE_TOKEN.',
  }),
  ...identityFlags,
};

export type HostFlags = Partial<Interfaces.InferredFlags<typeof hostFlags>>;

export function identityIn({
  subject,
  tenant,
  group: groups,
  scope: scopes,
}: HostFlags): NonNullable<HostOptions['identity']> {
  return { subject, tenant, groups, scopes };
}

export function tokenIn({ token = process.env['ACLE_TOKEN'] }: HostFlags): string | undefined {
  return token?.trim() === '' ? undefined : token?.trim();
}
