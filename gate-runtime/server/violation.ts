import { AcleError } from '../../src/core/base/errors.js';
import { printable } from '../../src/core/base/text.js';
import type { Attempt } from '../guards/egress/guard.js';

export function violation(attempts: readonly Attempt[]): AcleError {
  const named = attempts.slice(0, 5).map(({ endpoint, reason }) => `${endpoint} (${reason})`);
  const cause = `The server tried to reach ${printable(named.join(', '))}.`;
  const effect = 'That was blocked and the server was stopped.';
  const advice = 'If it needs that endpoint, declare it ("acle manifest learn") and sign again.';
  const details = { endpoints: attempts.map(({ endpoint }) => endpoint) };
  return new AcleError('egress_undeclared', `${cause} ${effect} ${advice}`, details);
}

/** @throws `egress_undeclared` if any attempt was one */
export function checkAttempts(attempts: readonly Attempt[]): void {
  const violations = attempts.filter(({ verdict }) => verdict === 'violation');
  if (violations.length > 0) throw violation(violations).with({ ran: true });
}
