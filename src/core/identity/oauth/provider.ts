import { decodeJwt, decodeProtectedHeader } from 'jose';

import { AcleError } from '../../errors/errors.js';
import { secureUrl } from '../../http/secure-url.js';
import { isObject, type Json, type JsonObject, own } from '../../json/json.js';
import { valueAt } from '../../json/pointer.js';
import { Shape } from '../../json/shape.js';
import type { Clock } from '../../platform/clock.js';
import type { TokenAuthority, VerifiedToken } from '../access-token.js';
import { leavesOutGroups, principalId } from '../principal.js';
import { stringsOf } from './discovery.js';
import { ProviderKeys } from './provider-keys.js';
import { OauthSettings } from './settings.js';
import * as checks from './token-checks.js';

const settingsShape = new Shape(OauthSettings);

/** Accepts one provider's JWT access tokens. The provider is first contacted for the first token. */
export function oidcAuthority(
  settings: OauthSettings,
  audience: string,
  clock: Clock,
): TokenAuthority {
  checkSettings(settings);
  const { issuer, audiences = [audience] } = settings;
  const keys = new ProviderKeys(issuer, clock);

  async function verify(token: string): Promise<VerifiedToken> {
    const { header, claims } = decode(token);
    checks.checkAlgorithm(header);
    checks.checkType(header, claims, settings.strictType);
    checks.checkIssuer(claims, settings);
    if (!(await keys.signed(token))) {
      throw checks.refusal("has a signature that none of the provider's keys made. Log in again.");
    }
    checks.checkAudience(claims, audiences);
    const expiresAt = checks.checkLifetime(claims, clock(), settings);
    const subject = checks.checkSubject(claims);
    const client = checks.checkClient(claims, settings.clients);
    const boundKey = checks.checkBinding(claims);
    // Last, since this refusal tells the caller that nothing else is wrong.
    const scopes = checks.checkScopes(claims, settings);

    const groups = stringsOf([claim(claims, settings.groupsClaim ?? 'groups')].flat());
    const [tenant] = stringsOf([claim(claims, settings.tenantClaim ?? 'tid')]);
    const id = principalId(issuer, subject);
    const groupsUnknown = leavesOutGroups(claims, settings.groupsClaim) || undefined;
    const principal = { id, issuer, subject, client, scopes, groups, groupsUnknown, tenant };
    return { principal, expiresAt, boundKey };
  }

  return { issuer, scopes: settings.advertisedScopes ?? settings.scopes, verify };
}

function checkSettings(settings: unknown): void {
  if (!settingsShape.matches(settings)) {
    const cause = `The OAuth settings are wrong at ${settingsShape.explain(settings)}.`;
    throw new AcleError('usage', `${cause} Correct the --oauth flags, or "oauth" in acle.yaml.`);
  }
  const { search, hash, pathname } = secureUrl(settings.issuer, '--oauth-issuer');
  if (search || hash || pathname.includes('/.well-known/')) {
    const advice = 'Give the "issuer" value from the provider\'s metadata.';
    throw new AcleError('usage', `--oauth-issuer takes no query or /.well-known/ path. ${advice}`);
  }
}

/** Nothing that this gives is trusted until the signature over the same text has been checked. */
function decode(token: string): { header: JsonObject; claims: JsonObject } {
  try {
    const header: unknown = decodeProtectedHeader(token);
    const claims: unknown = decodeJwt(token);
    if (isObject(header) && isObject(claims)) return { header, claims };
  } catch {
    // Refused below.
  }
  const advice = 'Have the provider issue JWT access tokens for this gate, and log in again.';
  throw checks.refusal(`is not a signed JWT. ${advice}`);
}

function claim(claims: JsonObject, name: string): Json | undefined {
  return name.startsWith('/') ? valueAt(claims, name) : own(claims, name);
}
