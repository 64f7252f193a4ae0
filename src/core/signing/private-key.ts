import { createPrivateKey, createPublicKey, type KeyObject, scryptSync } from 'node:crypto';

import { Type } from '@sinclair/typebox';

import { readUserText } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { parseJson } from '../json/parse-json.js';
import { Shape } from '../json/shape.js';

const COSIGN = /-----BEGIN ENCRYPTED (?:SIGSTORE|COSIGN) PRIVATE KEY-----([^-]*)-----END/;

const cosignShape = new Shape(
  Type.Object({
    kdf: Type.Object({
      name: Type.Literal('scrypt'),
      params: Type.Object({
        N: Type.Integer(),
        r: Type.Integer(),
        p: Type.Integer({ maximum: 16 }),
      }),
      salt: Type.String(),
    }),
    cipher: Type.Object({ name: Type.Literal('nacl/secretbox'), nonce: Type.String() }),
    ciphertext: Type.String(),
  }),
);

/** Reads a PEM key: plain, encrypted as OpenSSL does it, or encrypted as cosign does it. */
export async function readPrivateKey(
  path: string,
  askPassphrase: () => Promise<string>,
): Promise<{ privateKey: KeyObject; publicKey: KeyObject }> {
  const pem = await readUserText(path, 'private key');
  const passphrase = pem.includes('ENCRYPTED') ? await askPassphrase() : undefined;
  try {
    const sealed = COSIGN.exec(pem)?.[1];
    const privateKey =
      sealed === undefined
        ? createPrivateKey({ key: pem, passphrase })
        : await openCosignKey(sealed, passphrase ?? '');
    return { privateKey, publicKey: createPublicKey(privateKey) };
  } catch {
    const message =
      passphrase === undefined
        ? `${path} is not a private key in PEM form. Check that it isn't the public one.`
        : `Can't decrypt ${path}: the passphrase is wrong, or the file is damaged. Try again.`;
    throw new AcleError('input_invalid', message);
  }
}

async function openCosignKey(base64: string, passphrase: string): Promise<KeyObject> {
  const bytes = (text: string): Buffer => Buffer.from(text, 'base64');
  const sealed = parseJson(bytes(base64).toString());
  if (!cosignShape.matches(sealed)) throw new Error('unknown encryption');
  const { N, r, p } = sealed.kdf.params;
  const secret = scryptSync(passphrase, bytes(sealed.kdf.salt), 32, { N, r, p, maxmem: 2 ** 29 });
  const { secretbox } = await import('@noble/ciphers/salsa.js');
  const der = secretbox(secret, bytes(sealed.cipher.nonce)).open(bytes(sealed.ciphertext));
  return createPrivateKey({ key: Buffer.from(der), format: 'der', type: 'pkcs8' });
}
