import { compactVerify, createLocalJWKSet, decodeJwt, decodeProtectedHeader, errors } from 'jose';

import { AcleError, messageOf } from '../../errors/errors.js';
import { secureUrl } from '../../http/secure-url.js';
import {
  isArray,
  isObject,
  type Json,
  type JsonObject,
  own,
  stringsOf,
  valueAt,
} from '../../json/json.js';
import { Shape } from '../../json/shape.js';
import type { Clock } from '../../platform/clock.js';
import { quote } from '../../text/text.js';
import {
  leavesOutGroups,
  principalId,
  type TokenAuthority,
  type VerifiedToken,
} from '../access-token.js';
import { discoverProvider, endpointOf, fetchDocument } from './discovery.js';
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
    const name =
      settings.nameClaim && stringsOf([claim(claims, settings.nameClaim)])[0]?.slice(0, 200);
    const principal = { id, issuer, subject, name, client, scopes, groups, groupsUnknown, tenant };
    return { principal, expiresAt, boundKey };
  }

  return {
    issuer,
    scopes: settings.advertisedScopes ?? settings.scopes,
    verify,
    check: () => keys.check(),
  };
}

function checkSettings(settings: unknown): void {
  if (!settingsShape.matches(settings)) {
    const cause = `The OAuth settings are wrong at ${settingsShape.explain(settings)}.`;
    throw new AcleError('usage', `${cause} Correct the --oauth flags, or "oauth" in acle.yaml.`);
  }
  const own = [settings.scopes, settings.advertisedScopes]
    .flat()
    .find((it) => /^acle:(approve|account)$/.test(it ?? ''));
  if (own !== undefined) {
    const cause = `Every MCP client would be told to ask for ${own}, and no agent may hold it.`;
    throw new AcleError('usage', `${cause} Take it out of the OAuth settings.`);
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
  const advice =
    'Have the provider issue JWT access tokens for this gate, and log in again. Auth0 needs "acle login --audience".';
  throw checks.refusal(`is not a signed JWT. ${advice}`);
}

function claim(claims: JsonObject, name: string): Json | undefined {
  return name.startsWith('/') ? valueAt(claims, name) : own(claims, name);
}

/** How long a key that the provider has withdrawn is still accepted. */
const MAX_AGE_MS = 10 * 60_000;
/** Whatever tokens arrive, the provider is asked no more often than this. */
const PAUSE_MS = 1000;

type KeySet = ReturnType<typeof createLocalJWKSet>;

/**
 * A provider's signing keys: fetched on first use, when old, and when none fits a token. jose's
 * remote key set doesn't pause after a failed fetch, so anyone's tokens could flood the provider.
 */
class ProviderKeys {
  #known: { readonly keys: KeySet; readonly at: number } | undefined;
  #attempt: { readonly keys: Promise<KeySet>; endedAt?: number } | undefined;

  constructor(
    private readonly issuer: string,
    private readonly clock: Clock,
  ) {}

  /** Whether the provider signed this JWS. The caller has checked its algorithm. */
  async signed(jws: string): Promise<boolean> {
    const known = this.#known;
    if (known && this.#within(known.at, MAX_AGE_MS) && (await verifies(jws, known.keys))) {
      return true;
    }
    return verifies(jws, await this.#reload());
  }

  /** Fetches the keys unless those that are known still count. */
  async check(): Promise<void> {
    if (!this.#known || !this.#within(this.#known.at, MAX_AGE_MS)) await this.#reload();
  }

  #reload(): Promise<KeySet> {
    const last = this.#attempt;
    if (last && (last.endedAt === undefined || this.#within(last.endedAt, PAUSE_MS))) {
      return last.keys;
    }
    const attempt: { keys: Promise<KeySet>; endedAt?: number } = {
      keys: this.#fetch().finally(() => (attempt.endedAt = this.clock())),
    };
    this.#attempt = attempt;
    return attempt.keys;
  }

  async #fetch(): Promise<KeySet> {
    const keys = await fetchKeys(this.issuer).catch((error: unknown) => {
      const cause = `The gate can't get the keys of its --oauth-issuer. ${messageOf(error)}`;
      throw new AcleError('unreachable', cause);
    });
    this.#known = { keys, at: this.clock() };
    return keys;
  }

  #within(since: number, span: number): boolean {
    const age = this.clock() - since;
    return age >= 0 && age < span;
  }
}

async function fetchKeys(issuer: string): Promise<KeySet> {
  const provider = await discoverProvider(new URL(issuer));
  if (provider.issuer !== issuer) {
    throw new Error(`The provider spells its issuer ${quote(provider.issuer)}. Use exactly that.`);
  }
  const { href } = endpointOf(provider, 'jwks_uri', 'Choose a provider that signs JWTs.');
  const keys = (await fetchDocument(href))?.['keys'];
  if (!isArray(keys)) throw new Error(`${href} holds no key set. Check the provider.`);
  return createLocalJWKSet({ keys: keys.filter(isObject) });
}

async function verifies(jws: string, keys: KeySet): Promise<boolean> {
  try {
    await compactVerify(jws, keys);
    return true;
  } catch (error) {
    // Some providers publish keys with no id, or several under one id.
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) return false;
    for await (const key of error) {
      if (await compactVerify(jws, key).catch(() => undefined)) return true;
    }
    return false;
  }
}
