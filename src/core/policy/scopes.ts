import { applies, type Call } from './conditions.js';
import { listOf } from './format.js';
import type { Policy, Rule } from './policy.js';

/** A scope that is safe in a header and a command. acle's own are never offered to a client. */
const OFFERED = /^(?!acle:(approve|account)$)\w[\w:/.,=@+-]*$/;

/** The scopes with which no rule would deny this call, or nothing if no scopes would do. */
export function missingScopes(policy: Policy, call: Call): string[] | undefined {
  const added: string[] = [];
  const denies = (rule: Rule, ...more: string[]): boolean => {
    const scopes = [...call.principal.scopes, ...added, ...more];
    const asked = { ...call, principal: { ...call.principal, scopes } };
    return rule.terms.deny === true && applies(rule, asked);
  };
  const rules = policy.rules.get(call.tool) ?? [];
  for (const rule of rules) {
    const scope = denies(rule) && scopesOf(rule).find((it) => !denies(rule, it));
    if (scope) added.push(scope);
  }
  return added.length === 0 || rules.some((rule) => denies(rule)) ? undefined : added;
}

/** Whether some rule lets a caller through for holding this scope. */
export function wantsScope(policy: Policy, scope: string): boolean {
  return [...policy.rules.values()].flat().some((rule) => scopesOf(rule).includes(scope));
}

function scopesOf({ terms }: Rule): string[] {
  return listOf(terms.unless?.scope).filter((scope) => OFFERED.test(scope));
}
