import type { AcleError } from '../../src/core/errors/errors.js';
import type { Message, RequestId, Response } from '../../src/core/mcp/message.js';
import type { Redactor } from './redactor.js';

/** Carries messages to one server and back. */
export interface Link {
  /** `within` is what an admitted call may reach. Only another gate can be held to it. */
  send(message: Message, within?: readonly string[]): void;
  /** Nobody waits for this request any more. True if that alone told the server to cancel it. */
  abandon(id: RequestId): boolean;
  close(): Promise<void>;
}

export interface LinkEvents {
  /** `origin` is the request on whose stream the message came, where the transport can tell. */
  message(message: Message, origin?: RequestId): void;
  /** One request, or with no id every open one, will get no answer. */
  failed(error: AcleError, id?: RequestId): void;
  /** A request of the server's could not be read. It is owed this response. */
  refused(response: Response): void;
  /** What must not be passed on. A worker that reads a large message looks for it. */
  redactor(): Redactor;
  /** The link is gone for good. */
  closed(error: AcleError): void;
}
