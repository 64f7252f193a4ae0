import { LEASE } from '../../src/core/lease/lease.js';
import { META_LEASE, metaText } from '../../src/core/mcp/acle-meta.js';
import { parseMessage, type Request } from '../../src/core/mcp/message.js';
import { isNextRound, roundKey } from '../../src/core/mcp/spanning.js';

/* Whose a request is. What can't be read belongs to nobody, and is refused where it arrived. */

/** The replica that made the id of a session or an instance, if one did. */
export function makerOf(id: string): string | undefined {
  return /\.([0-9a-f]{16})$/.exec(id)?.[1];
}

export function requestIn(body: Buffer): Request | undefined {
  try {
    const message = parseMessage(body);
    return message.kind === 'request' ? message : undefined;
  } catch {
    return undefined;
  }
}

/** The signature is the owner's to check. A false claim only chooses who refuses it. */
export function leaseOwner({ params }: Request): string | undefined {
  try {
    const lease = metaText(params, META_LEASE);
    return lease === undefined ? undefined : makerOf(LEASE.peek(lease).workload.instance);
  } catch {
    return undefined;
  }
}

/** The task's id or the round's key of the open call that a request continues, if it does. */
export function continuedCall({ method, params = {} }: Request): string | undefined {
  if (method === 'tools/call') return isNextRound(params) ? roundKey(params, params) : undefined;
  const { taskId } = params;
  return method.startsWith('tasks/') && typeof taskId === 'string' ? taskId : undefined;
}
