import { digestJson } from '../base/digest.js';
import { AcleError } from '../base/errors.js';
import { own } from '../base/json.js';
import { quote } from '../base/text.js';
import type { Boundary } from './boundary.js';
import { parseDuration } from './duration.js';
import type { Budget } from './format.js';
import { narrow } from './narrow.js';

/** Turns one budget into a lease's number of calls, or into charges on the principal. */
export function applyBudget(draft: Boundary, budget: Budget, pool: string, rule: string): void {
  const draws = Object.entries(budget.effects ?? {}).map(([effect, limit]) => ({
    unit: digestJson(effect).slice(-16),
    what: quote(effect),
    amount: own(draft.effects, effect) ?? 0,
    limit,
  }));
  if (budget.calls !== undefined) {
    draws.unshift({ unit: 'calls', what: 'calls', amount: 1, limit: budget.calls });
  }
  for (const { unit, what, amount, limit } of draws) {
    if (amount === 0) continue;
    if (amount > limit) {
      const cause = `The budget for ${what} is ${limit}, and this one call needs ${amount}.`;
      throw new AcleError('budget_exhausted', `${cause} Rule: ${rule}. Raise it.`, { rule });
    }
    if (budget.per === 'lease') {
      narrow(draft, { risk: 'medium', calls: Math.floor(limit / amount) }, () => rule);
    } else {
      const windowMs = parseDuration(budget.per);
      const named = unit === 'calls' ? rule : `${rule} for ${what}`;
      const key = `${pool}:${unit}:${windowMs}`;
      draft.charges.push({ key, amount, limit, windowMs, rule: named });
    }
  }
}
