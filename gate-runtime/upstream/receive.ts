import { AcleError } from '../../src/core/errors/errors.js';
import {
  MalformedMessage,
  parseMessage,
  response,
  toRpcError,
} from '../../src/core/mcp/message.js';
import type { LinkEvents } from './link.js';

/**
 * Takes in one line or event from a server. A malformed response fails the request that it
 * answers; anything else that is not JSON-RPC goes to `stray` and is never forwarded.
 */
export function receive(
  text: Buffer | string,
  events: LinkEvents,
  stray: (text: string) => void,
): void {
  let message;
  try {
    // As a string, so that a stray byte in a result becomes U+FFFD, as it does in any client.
    message = parseMessage(text.toString());
  } catch (error) {
    if (!(error instanceof MalformedMessage)) throw error;
    if (error.meant === 'response' && error.id !== null) {
      const why = `The server's answer is malformed. ${error.message}`;
      events.failed(new AcleError('output_invalid', why), error.id);
      return;
    }
    if (error.meant === 'request' && error.id !== null) {
      events.refused(response(error.id, { error: toRpcError(error) }));
    }
    stray(text.toString());
    return;
  }
  events.message(message);
}
