import type { Principal } from '../identity/access-token.js';
import type { JsonObject } from '../json/json.js';
import { type Bound, type Condition, listOf, type Terms } from './format.js';
import { pathAmbiguity } from './path-bound.js';
import { namesAny, type Rule } from './policy.js';
import { breachOf, findValues } from './value-bound.js';

export interface Call {
  readonly tool: string;
  readonly arguments: JsonObject;
  readonly principal: Principal;
}

/** A rule only narrows, so it applies unless `when` surely fails or `unless` surely holds. */
export function applies(rule: Rule, call: Call): boolean {
  const { when, unless } = rule.terms;
  if (when && !(mayBeCaller(when, call.principal) && mayBeArguments(when, call))) return false;
  if (unless === undefined || !isCaller(unless, call.principal)) return true;
  return !(rule.exemptible.includes(call.tool) && areArguments(unless, call));
}

/** The tools for which a rule applies to this caller whatever the arguments are. */
export function alwaysSelected(rule: Rule, principal: Principal): readonly string[] {
  const { when, unless } = rule.terms;
  if (when && (when.arguments || !mayBeCaller(when, principal))) return [];
  if (!unless || !isCaller(unless, principal)) return rule.tools;
  const exempt = new Set(rule.exemptible);
  return rule.tools.filter((tool) => !exempt.has(tool));
}

/** A bound with the caller's claims filled in, or nothing if the token has no fit claim. */
export function bindToCaller(bound: Bound, principal: Principal): Bound | undefined {
  const { caller, ...bare } = bound;
  if (caller !== undefined) {
    if (!principal[caller]) return undefined;
    bare.equals = principal[caller];
  }
  if (bound.under === undefined) return bare;
  const folders = listOf(bound.under).flatMap((folder) => bindFolder(folder, principal) ?? []);
  return folders.length === 0 ? undefined : { ...bare, under: folders };
}

function bindFolder(folder: string, { subject, tenant }: Principal): string | undefined {
  if (!folder.includes('$')) return folder;
  const segments = folder.split('/').map((segment) => {
    if (segment !== '$subject' && segment !== '$tenant') return segment;
    const claim = (segment === '$subject' ? subject : tenant) ?? '';
    // A claim such as `..` or `a/b` would name someone else's folder.
    return /^\.*$|[/$*]/.test(claim) ? undefined : claim;
  });
  const bound = segments.join('/');
  return segments.includes(undefined) || pathAmbiguity(bound) ? undefined : bound;
}

export function isCaller(condition: Condition, principal: Principal): boolean {
  return (
    namesAny(condition.subject, [principal.subject]) &&
    namesAny(condition.group, principal.groups) &&
    namesAny(condition.scope, principal.scopes) &&
    namesAny(condition.tenant, listOf(principal.tenant))
  );
}

/** A token that names no tenant could be any tenant's, and one without its groups any group's. */
export function mayBeCaller(condition: Condition, principal: Principal): boolean {
  const tenant = principal.tenant === undefined ? undefined : condition.tenant;
  const group = principal.groupsUnknown ? undefined : condition.group;
  return isCaller({ ...condition, tenant, group }, principal);
}

/** What a caller whom a rule denies can do about it. */
export function adviceOnDenial({ when, unless }: Terms, { groupsUnknown }: Principal): string {
  if (!groupsUnknown || (when?.group ?? unless?.group) === undefined)
    return "Ask the policy's owner.";
  const cause = 'The token says that its groups were left out, so rules on groups apply to it.';
  return `${cause} Have the provider send only the groups assigned to this application.`;
}

function areArguments(condition: Condition, call: Call): boolean {
  return Object.entries(condition.arguments ?? {}).every(([pointer, written]) => {
    const bound = bindToCaller(written, call.principal);
    return bound && findValues(call.arguments, pointer).every((found) => !breachOf(bound, found));
  });
}

function mayBeArguments(condition: Condition, call: Call): boolean {
  return Object.entries(condition.arguments ?? {}).every(([pointer, written]) => {
    const bound = bindToCaller(written, call.principal);
    if (bound === undefined) return true;
    return findValues(call.arguments, pointer).some((found) => !breachOf(bound, found)?.certain);
  });
}
