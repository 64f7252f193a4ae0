import type { Credentials, Trust } from '../../src/core/admission/context.js';
import type { AcleError } from '../../src/core/errors/errors.js';
import { type GateKeys, toJwks } from '../../src/core/identity/keys.js';
import type { Json } from '../../src/core/json/json.js';
import { HttpRefusal } from '../../src/core/mcp/http/incoming.js';

const METADATA = '/.well-known/oauth-protected-resource';

/** What a gate tells anyone, by path: its RFC 9728 metadata, its keys and its signed manifest. */
export function publishedDocuments(
  trust: Trust,
  keys: GateKeys,
  caveats: readonly string[],
): ReadonlyMap<string, Json> {
  const { urls, authority, signed } = trust;
  const metadata = {
    resource: urls[0],
    resource_name: signed.manifest.name,
    // The built-in authority has no endpoint that a client could be sent to.
    authorization_servers: /^https?:/.test(authority.issuer) ? [authority.issuer] : [],
    scopes_supported: authority.scopes,
    bearer_methods_supported: ['header'],
    dpop_signing_alg_values_supported: ['ES256'],
    jwks_uri: `${urls[0]}/keys`,
  };
  const manifest = {
    manifest: Buffer.from(signed.bytes).toString('base64'),
    bundle: signed.bundle,
    caveats,
  };
  const paths = urls.map((url) => new URL(url).pathname);
  return new Map<string, Json>([
    [METADATA, metadata],
    ...paths.flatMap((path): [string, Json][] => [
      [METADATA + path, metadata],
      [`${path}/keys`, toJwks(keys)],
      [`${path}/manifest`, manifest],
    ]),
  ]);
}

/** The HTTP form of a failed authentication: RFC 6750 §3, RFC 9449 §7.1 and RFC 9728 §5.1. */
export function challenge(error: AcleError, sent: Credentials, trust: Trust): HttpRefusal {
  if (error.exitStatus === 4) return new HttpRefusal(503, error);
  const { origin, pathname } = new URL(trust.urls[0]);
  const missing = error.details['scope'];
  const scope = typeof missing === 'string' ? missing : trust.authority.scopes?.join(' ');
  const dpop = error.code !== 'token_invalid' || /^dpop /i.test(sent.authorization ?? '');
  let fault = error.code === 'token_invalid' ? 'invalid_token' : 'invalid_dpop_proof';
  if (missing !== undefined) fault = 'insufficient_scope';
  const parameters = [
    ...(sent.authorization === undefined ? [] : [`error="${fault}"`]),
    ...(scope ? [`scope="${scope}"`] : []),
    ...(dpop ? ['algs="ES256"'] : []),
    `resource_metadata="${origin}${METADATA}${pathname}"`,
  ];
  const header = `${dpop ? 'DPoP' : 'Bearer'} ${parameters.join(', ')}`;
  return new HttpRefusal(missing === undefined ? 401 : 403, error, { 'www-authenticate': header });
}
