import { AcleError } from '../errors/errors.js';
import type { JsonObject } from '../json/json.js';

declare const permit: unique symbol;
declare const checked: unique symbol;

/**
 * The right to send one `tools/call` to a server. In a gate only `admit` makes one. The one other
 * maker is `manifest learn`, for the calls that an author makes to their own server.
 */
export interface Permit {
  readonly [permit]: true;
  readonly tool: string;
  readonly arguments: JsonObject;
}

/** A method that runs no tool, and so needs no permit. */
export type OtherMethod =
  | 'initialize'
  | 'server/discover'
  | 'tools/list'
  | `${'logging' | 'notifications' | 'prompts' | 'resources' | 'tasks'}/${string}`
  | (string & { readonly [checked]: true });

/** For a method that a client named. @throws if it is `tools/call` */
export function otherMethod(method: string): OtherMethod {
  if (method === 'tools/call') throw new AcleError('internal', 'A tool call needs a permit.');
  return method as OtherMethod;
}
