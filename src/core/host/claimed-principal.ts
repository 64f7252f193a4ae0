import { leavesOutGroups, type Principal, principalId } from '../identity/access-token.js';
import { isArray, type Json, type JsonObject, objectOf } from '../json/json.js';
import { parseJson } from '../json/parse-json.js';

/**
 * Whom a Host's own token says it is, for the conditions of Host policy. Nothing is verified, and
 * nothing needs to be: that policy binds only this Host, and the gate reads the token for itself.
 */
export function claimedPrincipal(token: string): Principal {
  const claims = claimsOf(token);
  const { iss, sub, scope, scp, groups, tenant, tid } = claims;
  const [issuer = '', subject = ''] = [text(iss), text(sub)];
  return {
    id: principalId(issuer, subject),
    issuer,
    subject,
    scopes: texts(scope ?? scp).flatMap((words) => words.split(' ')),
    groups: texts(groups),
    groupsUnknown: leavesOutGroups(claims) || undefined,
    tenant: text(tenant ?? tid),
  };
}

function claimsOf(token: string): JsonObject {
  try {
    return objectOf(parseJson(Buffer.from(token.split('.')[1] ?? '', 'base64url').toString()));
  } catch {
    return {};
  }
}

function text(value: Json | undefined): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

function texts(value: Json | undefined): string[] {
  return (isArray(value) ? value : [value]).flatMap((item) => text(item) ?? []);
}
