import { Flags, type Interfaces } from '@oclif/core';

import { AUTH_METHODS, type Credentials } from '../../core/registry/credentials.js';
import { readPrivateKey } from '../../core/signing/private-key.js';
import { askPassphrase } from '../ask.js';

export const requiredRegistry = Flags.string({
  description: 'An acle registry, or any registry with the MCP API.',
  helpValue: 'URL',
  env: 'ACLE_REGISTRY',
  required: true,
});

export const optionalRegistry = Flags.string({
  description: "Pull NAME@VERSION from this registry, and not from the home's copies.",
  helpValue: 'URL',
});

const helpGroup = 'MCP REGISTRY';

/** How to prove a namespace to the MCP registry. An acle registry needs only the signature. */
export const credentialFlags = {
  auth: Flags.option({
    options: AUTH_METHODS,
    description: 'The default is ACLE_REGISTRY_TOKEN, or else github-oidc in GitHub Actions.',
    helpGroup,
  })(),
  'auth-key': Flags.string({
    description: "For dns and http: the domain's Ed25519 or P-384 private key.",
    helpValue: 'PEM',
    dependsOn: ['auth'],
    helpGroup,
  }),
  domain: Flags.string({
    description: 'For dns and http. The default is the namespace, reversed.',
    dependsOn: ['auth'],
    helpGroup,
  }),
};

export async function credentialsFrom(
  flags: Partial<Interfaces.InferredFlags<typeof credentialFlags>>,
): Promise<Credentials> {
  const { auth: method, 'auth-key': path, domain } = flags;
  const pair =
    path === undefined ? undefined : await readPrivateKey(path, () => askPassphrase(path));
  return { method, domain, key: pair?.privateKey, env: process.env };
}
