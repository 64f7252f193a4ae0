import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import { orUndefined } from '../../core/errors/errors.js';
import { normaliseEndpoint } from '../../core/manifest/endpoint.js';

/** The egress guard's reason for a connection that nothing but the manifest stood against. */
const UNDECLARED = 'not declared';

export function isConnection({ reason }: Pick<Attempt, 'reason'>): boolean {
  return reason === UNDECLARED;
}

/**
 * How a manifest would list what a server reached for. A bare lookup has no port, and any port
 * covers it. The server chose the name, so one that would read as a wildcard is never listed.
 */
export function declarable(attempted: string): string | undefined {
  const withPort = /:\d+$/.test(attempted) ? attempted : `${attempted}:443`;
  const endpoint = orUndefined(() => normaliseEndpoint(withPort));
  return endpoint?.includes('*') ? undefined : endpoint;
}
