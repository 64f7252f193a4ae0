import { AcleError } from '../errors/errors.js';

/** Of one principal's unexpired runs, and of its budgets. A Host can invent both. */
export const MAX_PER_PRINCIPAL = 10_000;

export function noRoom(kind: 'spends' | 'runs'): AcleError {
  const what = kind === 'runs' ? 'workflow runs' : 'budgets';
  const cause = `This caller has ${MAX_PER_PRINCIPAL} ${what} in the ledger, which is the limit.`;
  return new AcleError('limit_exceeded', `${cause} Try again when some have expired.`);
}
