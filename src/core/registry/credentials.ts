import { type KeyObject, sign } from 'node:crypto';

import { AcleError } from '../errors/errors.js';
import { type JsonObject, objectOf } from '../json/json.js';
import type { RegistryClient } from './client.js';
import { exchange, isConfidential, jsonOf, parseUrl } from './http.js';

export const AUTH_METHODS = ['github-oidc', 'github-at', 'dns', 'http'] as const;

/** How an author proves to the MCP registry that a namespace is theirs. */
export interface Credentials {
  readonly method: (typeof AUTH_METHODS)[number] | undefined;
  readonly domain: string | undefined;
  readonly key: KeyObject | undefined;
  readonly env: NodeJS.ProcessEnv;
}

/** The registry's five-minute token for publishing `name`. */
export async function registryToken(
  registry: RegistryClient,
  name: string,
  credentials: Credentials,
): Promise<string> {
  if (!isConfidential(registry.url)) {
    throw new AcleError('usage', 'A credential is never sent over plain HTTP. Use https://.');
  }
  const { env, key, domain = domainOf(name) } = credentials;
  const given = env['ACLE_REGISTRY_TOKEN']?.trim();
  if (credentials.method === undefined && given) return given;
  const method =
    credentials.method ?? (env['ACTIONS_ID_TOKEN_REQUEST_URL'] ? 'github-oidc' : undefined);
  if (method === undefined) {
    const advice = `Pass --auth ${AUTH_METHODS.join('|')}, or set ACLE_REGISTRY_TOKEN.`;
    throw new AcleError('usage', `The registry needs proof that the namespace is yours. ${advice}`);
  }
  let body: JsonObject;
  if (method === 'github-oidc') body = { oidc_token: await actionsToken(registry.url.origin, env) };
  else if (method === 'github-at')
    body = { github_token: required(env, 'GITHUB_TOKEN', 'Set it.') };
  else body = { domain, ...signedTimestamp(key) };
  const { registry_token: token } = await registry.submit(`v0.1/auth/${method}`, { body });
  if (typeof token === 'string') return token;
  throw new AcleError('protocol_mismatch', 'The registry gave no token. Check --registry.');
}

function domainOf(name: string): string {
  return (name.split('/')[0] ?? '').split('.').reverse().join('.');
}

/** The audience is the registry, so that the token is of no use anywhere else. */
async function actionsToken(audience: string, env: NodeJS.ProcessEnv): Promise<string> {
  const advice = 'Run in a GitHub Actions job that has the permission "id-token: write".';
  const variable = 'ACTIONS_ID_TOKEN_REQUEST_URL';
  const url = parseUrl(required(env, variable, advice), variable);
  url.searchParams.set('audience', audience);
  const answer = await exchange(url, {
    bearer: required(env, 'ACTIONS_ID_TOKEN_REQUEST_TOKEN', advice),
  });
  const { value } = objectOf(jsonOf(answer));
  if (typeof value === 'string') return value;
  throw new AcleError(
    'unreachable',
    `GitHub gave no OIDC token (HTTP ${answer.status}). ${advice}`,
  );
}

function signedTimestamp(key: KeyObject | undefined): JsonObject {
  const isP384 = key?.asymmetricKeyDetails?.namedCurve === 'secp384r1';
  if (!key || !(isP384 || key.asymmetricKeyType === 'ed25519')) {
    throw new AcleError('usage', "Give the domain's Ed25519 or P-384 private key with --auth-key.");
  }
  const timestamp = new Date().toISOString().replace(/\.\d+Z$/, 'Z');
  const signature = sign(isP384 ? 'sha384' : null, Buffer.from(timestamp), {
    key,
    dsaEncoding: 'ieee-p1363',
  });
  return { timestamp, signed_timestamp: signature.toString('hex') };
}

function required(env: NodeJS.ProcessEnv, name: string, advice: string): string {
  const value = env[name]?.trim();
  if (value) return value;
  throw new AcleError('usage', `${name} is not set. ${advice}`);
}
