import { AcleError } from '../errors/errors.js';
import type { Boundary, Charge } from '../policy/boundary.js';
import { formatDuration } from '../policy/duration.js';
import { printable } from '../text/text.js';

/** A window is kept in at most this many parts, however many calls it admits. */
const PARTS = 1000;

/** An amount that counts against an allowance until it expires. */
export interface Spend {
  readonly amount: number;
  readonly expiresAt: number;
}

/** @throws `lease_spent`, or `lease_expired` if `uses` is no longer known */
export function checkLeaseUse(boundary: Boundary, uses: number | undefined): void {
  if (uses === undefined) {
    throw new AcleError('lease_expired', 'The lease has expired. Get a new one.');
  }
  if (uses < boundary.calls) return;
  const rule = boundary.why?.calls ?? `the terms for ${boundary.risk} risk`;
  const cause = `The lease was good for ${boundary.calls} call${boundary.calls === 1 ? '' : 's'}`;
  const message = `${cause} and is used up. Rule: ${printable(rule)}. Get a new one.`;
  throw new AcleError('lease_spent', message, { rule });
}

/** @throws `budget_exhausted` unless the charge fits beside what still counts */
export function checkCharge(charge: Charge, spends: readonly Spend[], now: number): void {
  const { amount, limit, windowMs, rule } = charge;
  const live = spends.filter((spend) => spend.expiresAt > now);
  const spent = live.reduce((sum, spend) => sum + spend.amount, 0);
  let excess = spent + amount - limit;
  if (excess <= 0) return;
  const freeing = live
    .sort((a, b) => a.expiresAt - b.expiresAt)
    .find((spend) => (excess -= spend.amount) <= 0);
  const retryAfterMs = freeing && freeing.expiresAt - now;
  const cause = `${spent} of ${limit} per ${formatDuration(windowMs)} are spent`;
  const nextStep = retryAfterMs
    ? `Try again in ${roughly(retryAfterMs, windowMs)}.`
    : 'Raise the budget.';
  const message = `${cause}, and this call needs ${amount}. Rule: ${printable(rule)}. ${nextStep}`;
  throw new AcleError('budget_exhausted', message, { rule, retryAfterMs });
}

/**
 * What to record for a call, by key. Rules that share a key draw on it once. Expiry is rounded
 * up to a part of the window, so a budget frees up a little late and never early.
 */
export function spendsOf(charges: readonly Charge[], now: number): Map<string, Spend> {
  const spends = new Map<string, Spend>();
  for (const { key, amount, windowMs } of charges) {
    const part = Math.ceil(windowMs / PARTS);
    const other = spends.get(key);
    spends.set(key, {
      amount: Math.max(amount, other?.amount ?? 0),
      expiresAt: Math.max(Math.ceil((now + windowMs) / part) * part, other?.expiresAt ?? 0),
    });
  }
  return spends;
}

/** Expiry and this text both round up, which must not make a wait read longer than its window. */
function roughly(ms: number, windowMs: number): string {
  const unit = [3_600_000, 60_000].find((size) => ms >= 2 * size) ?? 1000;
  return formatDuration(Math.min(Math.ceil(ms / unit) * unit, windowMs));
}

/** Of one principal's unexpired runs, and of its budgets. A Host can invent both. */
export const MAX_PER_PRINCIPAL = 10_000;

export function noRoom(kind: 'spends' | 'runs'): AcleError {
  const what = kind === 'runs' ? 'workflow runs' : 'budgets';
  const cause = `This caller has ${MAX_PER_PRINCIPAL} ${what} in the ledger, which is the limit.`;
  return new AcleError('limit_exceeded', `${cause} Try again when some have expired.`);
}
