import { asAcleError } from '../../src/core/errors/errors.js';
import type { JsonObject } from '../../src/core/json/json.js';
import type { OutputGuard } from '../guards/output.js';
import type { Runtime } from './runtime.js';

/** Flags what the output guard found, in the audit log and the operator's. It never throws. */
export function reportFindings(
  { audit, log }: Runtime,
  { findings }: OutputGuard,
  about: JsonObject,
): void {
  if (findings.length === 0) return;
  const rules = [...new Set(findings.map(({ rule }) => rule))];
  log.warn(`The server's output was flagged: ${rules.join(', ')}.`);
  try {
    audit.append('flagged', { ...about, rules });
  } catch (error) {
    log.warn(asAcleError(error).message);
  }
}
