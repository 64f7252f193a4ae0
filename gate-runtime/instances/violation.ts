import { AcleError } from '../../src/core/errors/errors.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { isAmong } from '../../src/core/manifest/inspection.js';
import { printable, quote } from '../../src/core/text/text.js';
import type { Attempt } from '../guards/egress/journal.js';

const DECLARE = 'If it needs that endpoint, declare it ("acle manifest learn") and sign again.';

export function violation(attempts: readonly Attempt[], advice: string = DECLARE): AcleError {
  const named = attempts.slice(0, 5).map(({ endpoint, reason }) => `${endpoint} (${reason})`);
  const cause = `The server tried to reach ${printable(named.join(', '))}.`;
  const effect = 'That was blocked and the server was stopped.';
  const details = { endpoints: attempts.map(({ endpoint }) => endpoint) };
  return new AcleError('egress_undeclared', `${cause} ${effect} ${advice}`, details);
}

/** The endpoint may be in the manifest already, and open only while a tool runs. */
export function violationBetweenCalls(attempt: Attempt, { tools }: Manifest): AcleError {
  const owner = Object.entries(tools).find(([, { endpoints = [] }]) =>
    isAmong(attempt.endpoint, endpoints),
  );
  if (owner === undefined) return violation([attempt]);
  const cause = `No call was running, and that endpoint is declared for ${quote(owner[0])}.`;
  const advice = 'If the server needs it at any time, add it to "server.endpoints" and sign again.';
  return violation([attempt], `${cause} ${advice}`);
}

/** @throws `egress_undeclared` if any attempt was one */
export function checkAttempts(attempts: readonly Attempt[]): void {
  const violations = attempts.filter(({ verdict }) => verdict === 'violation');
  if (violations.length > 0) throw violation(violations).with({ ran: true });
}
