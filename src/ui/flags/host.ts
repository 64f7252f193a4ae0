import type { Interfaces } from '@oclif/core';

import type { HostOptions } from '../../core/host/open.js';
import { inGroup, listFlag, valueFlag } from './define.js';

export const gateUrlFlag = { description: 'A running gate.', helpValue: 'URL' };

/** Whom a token of the home's own authority names. */
export const identityFlags = inGroup('CALLER', {
  subject: valueFlag('NAME', "Who calls, in a token of this home's own authority. Default: local."),
  tenant: valueFlag('NAME', "That caller's tenant."),
  group: listFlag('NAME', "One of that caller's groups."),
  scope: listFlag('NAME', "One of that token's scopes."),
});

/** Who calls a gate. */
export const tokenFlags = inGroup('CALLER', {
  token: valueFlag('TOKEN', 'An access token. Other users can see a flag, so prefer ACLE_TOKEN.'),
  ...identityFlags,
});

/** What a Host takes wherever it runs. */
export const hostFlags = inGroup('CALLER', {
  'host-policy': valueFlag('F', "The Host's policy."),
  ...tokenFlags,
});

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
