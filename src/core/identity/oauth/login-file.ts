import { readFile } from 'node:fs/promises';
import { join } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { isNewer, newerError, refuseNewerFile } from '../../config/format-version.js';
import { parseUserJson, reasonOf } from '../../config/user-file.js';
import { AcleError, systemCode } from '../../errors/errors.js';
import { serverName } from '../../http/secure-url.js';
import { digestBytes } from '../../json/digest.js';
import { oneOf, Shape } from '../../json/shape.js';
import type { Home } from '../../storage/home.js';
import { replaceFile } from '../../storage/write-file.js';

const FORMAT = 1;

export const FLOWS = ['browser', 'device', 'client-credentials'] as const;
export type Flow = (typeof FLOWS)[number];

export const REDIRECT_HOSTS = ['127.0.0.1', 'localhost'] as const;
export type RedirectHost = (typeof REDIRECT_HOSTS)[number];

const text = Type.Optional(Type.String());

const Client = Type.Object({
  id: Type.String(),
  secret: Type.Optional(Type.String()),
  authentication: oneOf(['none', 'client_secret_basic', 'client_secret_post']),
  /** With this, the client signs a JWT instead. `certificate` is a SHA-256 thumbprint. */
  key: Type.Optional(Type.Object({ pem: Type.String(), id: text, certificate: text })),
});
export type Client = Static<typeof Client>;

const Tokens = Type.Object({
  // It goes into a header as it is.
  access: Type.String({ pattern: '^[\\x21-\\x7e]+$' }),
  scheme: oneOf(['Bearer', 'DPoP']),
  refresh: Type.Optional(Type.String()),
  obtainedAt: Type.Number(),
  expiresAt: Type.Optional(Type.Number()),
});
export type Tokens = Static<typeof Tokens>;

/** The endpoints are kept, so that a server can't later redirect the refresh token elsewhere. */
const Login = Type.Object({
  format: Type.Literal(FORMAT),
  server: Type.String(),
  resource: Type.String(),
  provider: Type.Object({
    issuer: Type.String(),
    token_endpoint: Type.String(),
    revocation_endpoint: Type.Optional(Type.String()),
  }),
  client: Client,
  flow: oneOf(FLOWS),
  scopes: Type.Array(Type.String()),
  audience: text,
  dpop: Type.Boolean(),
  /** What the user gave, for logging in again with more scopes. */
  chosen: Type.Optional(
    Type.Object({
      issuer: text,
      clientId: text,
      clientMetadata: text,
      redirectHost: Type.Optional(oneOf(REDIRECT_HOSTS)),
      redirectPort: Type.Optional(Type.Integer()),
    }),
  ),
  tokens: Tokens,
});
export type Login = Static<typeof Login>;
const loginShape = new Shape(Login);

export function loginPath(home: Home, server: URL): string {
  return join(home.root, 'logins', `${digestBytes(serverName(server)).slice(-64)}.json`);
}

export async function readLogin(path: string): Promise<Login | undefined> {
  const text = await readFile(path, 'utf8').catch((error: unknown) => {
    if (systemCode(error) === 'ENOENT') return undefined;
    const cause = `Can't read the login ${path}: ${reasonOf(error)}.`;
    throw new AcleError('input_unreadable', `${cause} Fix that, or run "acle login" again.`);
  });
  if (text === undefined) return undefined;
  const value = await parseUserJson(text, path).catch(() => undefined);
  if (isNewer(value, FORMAT)) throw newerError(path);
  if (loginShape.matches(value)) return value;
  throw new AcleError('input_invalid', `The login ${path} is damaged. Run "acle login" again.`);
}

/** A newer acle's login is neither replaced nor removed: this one couldn't revoke its tokens. */
export function refuseNewerLogin(path: string): Promise<void> {
  return refuseNewerFile(path, FORMAT);
}

export async function writeLogin(path: string, login: Omit<Login, 'format'>): Promise<void> {
  const stored = { format: FORMAT, ...login };
  if (!loginShape.matches(stored)) {
    const cause = `The provider's answer is unusable (${loginShape.explain(stored)}).`;
    throw new AcleError('protocol_mismatch', `${cause} Tell the provider's operator.`);
  }
  await replaceFile(path, `${JSON.stringify(stored, null, 2)}\n`, 0o600);
}
