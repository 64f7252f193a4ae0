import { Flags } from '@oclif/core';

import { readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { TRUSTED_ROLES } from '../../core/identity/trusted-keys.js';
import {
  type Anchor,
  keyAnchor,
  keylessSigner,
  parsePublicKey,
} from '../../core/signing/signer.js';
import { quote } from '../../core/text/text.js';

export const trustedRootFlag = {
  'trusted-root': Flags.string({
    description: "A Sigstore instance's trusted_root.json. The default is the public one's.",
    helpValue: 'FILE',
  }),
};

/** The flags that name one signer. */
export const signerFlags = {
  key: Flags.string({
    description: "The signer's public key: a PEM file, or its sha256:… fingerprint.",
    helpValue: 'PEM',
    exclusive: ['identity', 'issuer'],
  }),
  identity: Flags.string({
    description: "A keyless signer's exact identity: an email address or a workflow's URL.",
    dependsOn: ['issuer'],
  }),
  issuer: Flags.string({
    description: 'The exact OIDC issuer of that identity.',
    helpValue: 'URL',
    dependsOn: ['identity'],
  }),
  repository: Flags.string({
    description: "The repository that calls that workflow. Default: the workflow's own.",
    helpValue: 'URL',
    dependsOn: ['identity'],
  }),
  ...trustedRootFlag,
};

type SignerFlags = Partial<Record<keyof typeof signerFlags, string>>;

/** The signer that the flags name, if they name one. */
export async function anchorFrom(flags: SignerFlags): Promise<Anchor | undefined> {
  const { key, identity, issuer } = flags;
  if (key !== undefined) {
    if (/^sha256:[0-9a-f]{64}$/.test(key)) return { signer: { key } };
    return keyAnchor(parsePublicKey(await readUserText(key, 'public key'), key));
  }
  if (identity && issuer) {
    const signer = keylessSigner(identity, issuer, repositoryUrl(flags.repository));
    return { signer, trustedRoot: await trustedRootFrom(flags) };
  }
  if ((identity ?? issuer) === undefined) return undefined;
  throw new AcleError('usage', 'A keyless signer needs values for both --identity and --issuer.');
}

/** As a certificate has it, given the URL of a repository's page or the one that clones it. */
function repositoryUrl(text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  if (!/\s/.test(text) && URL.canParse(text)) return text.replace(/(\.git)?\/?$/, '');
  const advice = 'Give its whole URL, such as https://github.com/OWNER/NAME.';
  throw new AcleError('usage', `--repository is ${quote(text)}. ${advice}`);
}

export async function trustedRootFrom(flags: SignerFlags): Promise<Anchor['trustedRoot']> {
  const path = flags['trusted-root'];
  if (path === undefined) return undefined;
  return (await import('../../core/signing/certificate.js')).readTrustedRoot(path);
}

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
