import { text } from 'node:stream/consumers';

import { Flags, type Interfaces } from '@oclif/core';

import { readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { homeKey } from '../../core/identity/keys.js';
import { type Attest, attestKeyless, attestWithKey } from '../../core/signing/attest.js';
import { readPrivateKey } from '../../core/signing/private-key.js';
import { Home } from '../../core/storage/home.js';
import { askPassphrase } from '../ask.js';
import { proxyFlag } from './proxy.js';

const keyless = { helpGroup: 'KEYLESS', helpValue: 'URL', dependsOn: ['keyless'] };

/** The flags that say how to sign. With none, the home's own key signs. */
export const signingFlags = {
  ...proxyFlag,
  key: Flags.string({
    description: 'A P-256 private key. If it is encrypted, type or set ACLE_KEY_PASSPHRASE.',
    helpValue: 'PEM',
    exclusive: ['keyless'],
  }),
  keyless: Flags.boolean({
    description: "Sign as this CI job's identity. Rekor logs that identity publicly, for good.",
    helpGroup: 'KEYLESS',
  }),
  'identity-token': Flags.string({
    ...keyless,
    description: 'A file that holds an OIDC token to sign as, or - for stdin.',
    helpValue: 'FILE',
  }),
  // Together, so that a private certificate never lands in the public log.
  'fulcio-url': Flags.string({
    ...keyless,
    description: 'A private Fulcio.',
    dependsOn: ['keyless', 'rekor-url'],
  }),
  'rekor-url': Flags.string({
    ...keyless,
    description: 'A private Rekor.',
    dependsOn: ['keyless', 'fulcio-url'],
  }),
};

export const skipCodeFlag = {
  'skip-code-check': Flags.boolean({
    description: "The code beside the manifest is not this server's.",
  }),
};

type SigningFlags = Partial<Interfaces.InferredFlags<typeof signingFlags>>;

export async function attestFrom(flags: SigningFlags): Promise<Attest> {
  const { key, 'identity-token': token, 'fulcio-url': fulcioURL, 'rekor-url': rekorURL } = flags;
  if (flags.keyless) {
    if (fulcioURL === '' || rekorURL === '')
      throw new AcleError('usage', 'A Sigstore URL is empty. Give it, or leave both out.');
    return attestKeyless({ identityToken: token && (await readToken(token)), fulcioURL, rekorURL });
  }
  if (key === undefined) return attestWithKey(await homeKey(await Home.open(), 'manifest'));
  const pair = await readPrivateKey(key, () => askPassphrase(key));
  if (pair.privateKey.asymmetricKeyDetails?.namedCurve === 'prime256v1') return attestWithKey(pair);
  const advice = 'Make one with "cosign generate-key-pair", or leave --key out.';
  throw new AcleError('input_invalid', `${key} is not a P-256 key. ${advice}`);
}

async function readToken(path: string): Promise<string> {
  // An error about a missing file would repeat the token.
  if (/^eyJ[\w-]*\.[\w-]+\./.test(path)) {
    throw new AcleError('usage', '--identity-token takes a file. Or set SIGSTORE_ID_TOKEN.');
  }
  const token =
    path === '-' ? await text(process.stdin) : await readUserText(path, 'identity token');
  if (token.trim() !== '') return token.trim();
  throw new AcleError('input_invalid', `${path} is empty. It must hold an OIDC token.`);
}
