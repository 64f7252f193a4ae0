import { AcleError } from '../errors/errors.js';
import { digestJson } from '../json/digest.js';
import { own } from '../json/json.js';
import type { ToolProfile } from '../manifest/format.js';
import { isObservable } from '../manifest/inspection.js';
import { quote } from '../text/text.js';
import { type Boundary, type Charge, narrow } from './boundary.js';
import { parseDuration } from './duration.js';
import type { Budget } from './format.js';

const SHARED = ':shared';

/** Whose allowance a charge draws on. No principal's id is `*`, and a Host can name no provider's key. */
export function spenderOf(principal: string, key: string): string {
  return key.startsWith('provider:') && key.endsWith(SHARED) ? '*' : principal;
}

/** Turns one budget into a lease's number of calls, or into charges on the principal. */
export function applyBudget(
  draft: Boundary,
  budget: Budget,
  { pool, rule, profile }: { pool: string; rule: string; profile: ToolProfile },
): void {
  const draws = Object.entries(budget.effects ?? {}).map(([effect, limit]) => ({
    unit: digestJson(effect).slice(-16),
    what: quote(effect),
    amount: own(draft.effects, effect) ?? 0,
    limit,
    effect: budget.per !== 'lease' && isObservable(profile, effect) ? effect : undefined,
  }));
  if (budget.calls !== undefined) {
    draws.unshift({
      unit: 'calls',
      what: 'calls',
      amount: 1,
      limit: budget.calls,
      effect: undefined,
    });
  }
  for (const { unit, what, amount, limit, effect } of draws) {
    if (amount === 0) continue;
    if (amount > limit && (effect === undefined || limit === 0)) {
      const cause = `The budget for ${what} is ${limit}, and this one call needs ${amount}.`;
      throw new AcleError('budget_exhausted', `${cause} Rule: ${rule}. Raise it.`, { rule });
    }
    if (budget.per === 'lease') {
      narrow(draft, { risk: 'medium', calls: Math.floor(limit / amount) }, () => rule);
    } else {
      const windowMs = parseDuration(budget.per);
      const named = unit === 'calls' ? rule : `${rule} for ${what}`;
      const key = `${pool}:${unit}:${windowMs}${budget.shared ? SHARED : ''}`;
      draft.charges.push({ key, amount, limit, windowMs, rule: named, ...(effect && { effect }) });
    }
  }
}

/** For asking whether a call could begin: there must be room for one of each observed effect. */
export function withLeastCharges(boundary: Boundary): Boundary {
  const charges = boundary.charges.map((it) => (it.effect ? { ...it, amount: 1 } : it));
  return { ...boundary, charges };
}

/** What is drawn at admission by a gate that will count the rest from the call's requests. */
export function withoutObservedCharges(boundary: Boundary): Boundary {
  if (!boundary.charges.some(({ effect }) => effect)) return boundary;
  return { ...boundary, charges: boundary.charges.filter(({ effect }) => !effect) };
}

/** What one request with these effects draws. */
export function chargesFor(
  { charges }: Boundary,
  effects: Readonly<Record<string, number>>,
): Charge[] {
  return charges.flatMap((charge) => {
    const amount = charge.effect && own(effects, charge.effect);
    return amount ? { ...charge, amount } : [];
  });
}
