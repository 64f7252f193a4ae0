import { AcleError } from '../../errors/errors.js';
import { isObject, type Json, type JsonObject, stringsOf } from '../../json/json.js';
import { quote } from '../../text/text.js';
import type { OauthSettings } from './settings.js';

const ALGORITHMS = /^([REP]S(256|384|512)|EdDSA|Ed25519)$/;
const DEFAULT_SKEW_SECONDS = 30;

export function refusal(why: string, details?: JsonObject): AcleError {
  return new AcleError('token_invalid', `The access token ${why}`, details);
}

export function checkAlgorithm({ alg, crit }: JsonObject): void {
  if (alg === 'none') throw refusal('is not signed: its alg is "none". Log in again.');
  if (typeof alg === 'string' && alg.startsWith('HS')) {
    throw refusal('has an HMAC for a signature. Have the provider sign with RS256 or ES256.');
  }
  if (typeof alg !== 'string' || !ALGORITHMS.test(alg)) {
    throw refusal(`has the unknown alg ${show(alg)}. Have the provider sign with RS256 or ES256.`);
  }
  if (crit !== undefined) throw refusal('demands a header extension that is unknown.');
}

/** RFC 9068 asks for `at+jwt`, but most providers send `JWT` or nothing. */
export function checkType({ typ }: JsonObject, claims: JsonObject, strict = false): void {
  const type = typeof typ === 'string' ? typ.toLowerCase().replace(/^application\//, '') : typ;
  if (type === 'at+jwt') return;
  if (type !== undefined && type !== 'jwt') {
    throw refusal(`is another kind of token: its typ is ${show(typ)}. Get one with "acle login".`);
  }
  if (isIdToken(claims)) throw refusal('is an ID token. Send the access token that came with it.');
  if (strict) throw refusal('lacks the typ "at+jwt", which oauth.strictType demands.');
}

/** Nothing marks an ID token everywhere. The audience check keeps out those that this misses. */
function isIdToken(claims: JsonObject): boolean {
  // Keycloak, Cognito and OpenID Connect Core, in that order.
  if (claims['typ'] === 'ID' || claims['token_use'] === 'id') return true;
  if ('at_hash' in claims || 'c_hash' in claims) return true;
  if (scopesOf(claims).length > 0) return false;
  if ('nonce' in claims) return true;
  // What is left grants no scope. An ID token is then addressed to a client, not to a resource.
  const audiences = audiencesOf(claims).filter((audience) => audience !== 'account');
  if (audiences.length === 0 || audiences.some((audience) => URL.canParse(audience))) return false;
  const client = clientOf(claims);
  return client === undefined || (audiences.includes(client) && !('roles' in claims));
}

export function checkIssuer({ iss }: JsonObject, settings: OauthSettings): void {
  const { issuer, issuerAliases = [] } = settings;
  if (typeof iss === 'string' && (iss === issuer || issuerAliases.includes(iss))) return;
  // What a Host sends when its user has not logged in.
  if (typeof iss === 'string' && iss.startsWith('urn:acle:authority:')) {
    const advice = 'Run "acle login" with the gate\'s URL.';
    throw refusal(`is acle's own, and this gate takes those of ${quote(issuer)}. ${advice}`);
  }
  const entraV1 = typeof iss === 'string' && iss.startsWith('https://sts.windows.net/');
  const advice = entraV1
    ? "That is an Entra v1 token: set the API's requestedAccessTokenVersion to 2, or list your " +
      "tenant's v1 issuer in oauth.issuerAliases."
    : "Log in at that provider, or correct the gate's --oauth-issuer.";
  throw refusal(`is from the issuer ${show(iss)}, not ${quote(issuer)}. ${advice}`);
}

export function checkAudience(claims: JsonObject, accepted: readonly string[]): void {
  const named = audiencesOf(claims);
  if (named.some((one) => accepted.some((other) => spelling(one) === spelling(other)))) return;
  const actual = named.length === 0 ? 'names no audience' : `is for ${showAll(named)}`;
  const advice = named.every((audience) => audience === 'account')
    ? 'In Keycloak, give the client an audience mapper for that value.'
    : "Get a token for this gate, or correct the gate's --oauth-audience or --public-url.";
  throw refusal(`${actual}, and this gate is ${showAll(accepted)}. ${advice}`);
}

/** Clients add or strip the slash of a bare origin. Anywhere else a slash makes another resource. */
function spelling(audience: string): string {
  return audience.replace(/^(https?:\/\/[^/?#]+)\/$/, '$1');
}

/** Gives the time at which the token stops being accepted, in milliseconds. */
export function checkLifetime(claims: JsonObject, now: number, settings: OauthSettings): number {
  const { exp, nbf = 0, iat = 0 } = claims;
  if (typeof exp !== 'number') throw refusal('has no expiry. Have the provider set "exp".');
  if (typeof nbf !== 'number' || typeof iat !== 'number') {
    throw refusal('has an "nbf" or "iat" that is not a time.');
  }
  const skew = settings.clockSkewSeconds ?? DEFAULT_SKEW_SECONDS;
  const clocks = "the gate's clock with the provider's, or raise oauth.clockSkewSeconds.";
  const age = now / 1000 - exp;
  if (age >= skew) {
    throw refusal(
      `expired ${Math.round(age)} s ago. Get a new one. If it is new, compare ${clocks}`,
    );
  }
  const wait = Math.max(nbf, iat) - now / 1000;
  if (wait > skew)
    throw refusal(`is not valid for another ${Math.round(wait)} s. Compare ${clocks}`);
  return (exp + skew) * 1000;
}

export function checkSubject({ sub }: JsonObject): string {
  if (typeof sub === 'string' && sub !== '') return sub;
  throw refusal('names no subject. Have the provider set "sub" (in Keycloak, the "basic" scope).');
}

export function checkClient(claims: JsonObject, accepted?: readonly string[]): string | undefined {
  const client = clientOf(claims);
  if (!accepted || (client !== undefined && accepted.includes(client))) return client;
  const actual = client === undefined ? 'names no client' : `is for the client ${quote(client)}`;
  throw refusal(`${actual}. Use a client that the gate's --oauth-client lists.`);
}

/** Gives the key that the token is bound to. A binding that can't be checked is not ignored. */
export function checkBinding({ cnf }: JsonObject): string | undefined {
  if (cnf === undefined) return undefined;
  if (isObject(cnf) && typeof cnf['jkt'] === 'string' && cnf['jkt'] !== '') return cnf['jkt'];
  throw refusal('is bound to something other than a DPoP key. Get a bearer or a DPoP token.');
}

export function checkScopes(claims: JsonObject, settings: OauthSettings): string[] {
  const { scopes: needed = [], advertisedScopes = needed } = settings;
  const held = scopesOf(claims);
  const missing = needed.filter((scope) => !held.includes(scope));
  if (missing.length === 0) return held;
  const why = `lacks the scope ${showAll(missing)}, which the gate's --oauth-scope demands.`;
  throw refusal(`${why} Log in again and ask for it.`, { scope: advertisedScopes.join(' ') });
}

/** Okta and Entra say `scp`. */
function scopesOf(claims: JsonObject): string[] {
  const value = claims['scope'] ?? claims['scp'];
  return typeof value === 'string' ? value.split(' ').filter(Boolean) : stringsOf(value);
}

function audiencesOf({ aud }: JsonObject): string[] {
  return stringsOf([aud].flat());
}

/** RFC 9068, OpenID Connect, Okta and Entra v1, in that order. */
function clientOf(claims: JsonObject): string | undefined {
  return stringsOf(['client_id', 'azp', 'cid', 'appid'].map((name) => claims[name]))[0];
}

function show(value: Json | undefined): string {
  return typeof value === 'string' ? quote(value) : '(none)';
}

function showAll(values: readonly string[]): string {
  return values.slice(0, 5).map(show).join(', ');
}
