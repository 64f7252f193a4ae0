import {
  createPrivateKey,
  createPublicKey,
  hash,
  type KeyObject,
  randomUUID,
  X509Certificate,
} from 'node:crypto';

import { SignJWT } from 'jose/jwt/sign';
import * as oauth from 'oauth4webapi';

import { AcleError, orUndefined } from '../../errors/errors.js';
import type { Client } from './login-file.js';

const JWT_BEARER = 'urn:ietf:params:oauth:client-assertion-type:jwt-bearer';
const ALGORITHMS = new Map([
  ['prime256v1', 'ES256'],
  ['secp384r1', 'ES384'],
  ['secp521r1', 'ES512'],
  ['rsa', 'RS256'],
  ['ed25519', 'EdDSA'],
]);

/** How a client proves itself to a provider. A signed JWT is made out to `audience`. */
export function authenticator(client: Client, audience: string): oauth.ClientAuth {
  const { id, authentication, secret, key } = client;
  if (key) return signedJwt(id, key, audience);
  if (secret === undefined || authentication === 'none') return oauth.None();
  if (authentication === 'client_secret_post') return oauth.ClientSecretPost(secret);
  // RFC 6749 section 2.3.1. The library also escapes `-._*`, and many providers decode nothing.
  const encoded = [id, secret].map((text) => new URLSearchParams({ '': text }).toString().slice(1));
  const basic = `Basic ${Buffer.from(encoded.join(':')).toString('base64')}`;
  return (_provider, _client, _body, headers) => headers.set('authorization', basic);
}

/** A key as a login keeps it. `file` is its PEM text, which may hold its certificate too. */
export function clientKeyOf(privateKey: KeyObject, file: string, id?: string): Client['key'] {
  algorithmOf(privateKey);
  const certificate = orUndefined(() => new X509Certificate(file));
  const isItsOwn = certificate?.publicKey.equals(createPublicKey(privateKey));
  return {
    pem: privateKey.export({ type: 'pkcs8', format: 'pem' }).toString(),
    id,
    // Entra finds the key by its certificate.
    certificate: certificate && isItsOwn ? hash('sha256', certificate.raw, 'base64url') : undefined,
  };
}

/** RFC 7523 section 2.2. */
function signedJwt(client: string, key: NonNullable<Client['key']>, aud: string): oauth.ClientAuth {
  return async (_provider, _client, body) => {
    const privateKey = createPrivateKey(key.pem);
    const header = { alg: algorithmOf(privateKey), kid: key.id, 'x5t#S256': key.certificate };
    const jwt = new SignJWT({ iss: client, sub: client, aud, jti: randomUUID() })
      .setProtectedHeader(header)
      .setIssuedAt()
      .setNotBefore('0s')
      .setExpirationTime('60s');
    body.set('client_id', client);
    body.set('client_assertion_type', JWT_BEARER);
    body.set('client_assertion', await jwt.sign(privateKey));
  };
}

function algorithmOf({ asymmetricKeyType, asymmetricKeyDetails }: KeyObject): string {
  const { namedCurve, modulusLength = Infinity } = asymmetricKeyDetails ?? {};
  const algorithm = ALGORITHMS.get(namedCurve ?? asymmetricKeyType ?? '');
  if (algorithm !== undefined && modulusLength >= 2048) return algorithm;
  const kinds = 'P-256, P-384, P-521, Ed25519, or RSA of 2048 bits or more';
  throw new AcleError('input_invalid', `The client's key is of another kind. Use ${kinds}.`);
}
