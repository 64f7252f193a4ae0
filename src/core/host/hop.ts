import { AcleError } from '../errors/errors.js';
import { coversEndpoint } from '../manifest/endpoint.js';
import type { Manifest } from '../manifest/format.js';
import { type Boundary, narrow } from '../policy/boundary.js';

const RULE = 'the gate in front of this one';

/**
 * What a gate asks of the next gate for a call that it has admitted: no endpoint beyond `within`,
 * which that call may reach, and a receipt to nest in its own.
 *
 * @throws `out_of_bounds` if the server has other endpoints that no lease can close
 */
export function hopBoundary(
  own: Boundary,
  within: readonly string[],
  { server }: Manifest,
): Boundary {
  const beyond = (server?.endpoints ?? []).filter(
    (endpoint) => !within.some((allowed) => coversEndpoint(allowed, endpoint)),
  );
  if (beyond.length > 0) {
    const cause = `Its server may reach ${beyond.join(', ')} at any time, and this call may not.`;
    const advice = "Add that to server.endpoints in the outer gate's manifest.";
    throw new AcleError('out_of_bounds', `${cause} ${advice}`, { ran: false });
  }
  const draft = { ...own };
  narrow(draft, { downstream: within, receipt: true }, () => RULE);
  return draft;
}
