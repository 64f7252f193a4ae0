import { AcleError } from '../../src/core/errors/errors.js';
import type { Answer } from '../../src/core/mcp/message.js';
import type { RequestContext } from './context.js';

/**
 * Serves a request once more, from its first check, if a remote server turned it away unread
 * because it had restarted. A lease named the instance that is gone, so its Host must ask anew.
 */
export function acrossRestart(
  { presented }: RequestContext,
  serve: () => Promise<Answer>,
): Promise<Answer> {
  if (presented.lease !== undefined) return serve();
  return serve().catch((error: unknown) => {
    if (!(error instanceof AcleError)) throw error;
    if (error.details['restarted'] !== true || error.ran !== false) throw error;
    return serve();
  });
}
