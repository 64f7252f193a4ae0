import { own } from '../../src/core/json/json.js';
import { LEASE_METHOD } from '../../src/core/mcp/acle-meta.js';
import type { UnleasedRule } from '../calls/requests.js';

/*
 * Every method that the gate carries: what admits it, and which guards see what it returns.
 * A method that is not here is refused, unless the provider's policy names it.
 */

type Rule =
  /** The token, a proof of the key that the lease will be bound to, and `request-lease.ts`. */
  | { readonly admits: 'proof'; readonly guards: 'none' }
  /**
   * All of admission, or for `sameCall` the principal, lease, key and instance of the call that made
   * the task. The guards are the tool's endpoints, the signed output schema and the scan.
   */
  | { readonly admits: 'admission' | 'sameCall'; readonly guards: 'call' }
  /**
   * The token and the policy's deny rules. For `signedPrompt`, a prompt that it names must be signed
   * and unchanged. `server` guards are the server's own endpoints and the scan. A greeting gets the
   * signed instructions, a list only signed entries, and `ownTasks` only the caller's, without results.
   */
  | UnleasedRule;

/** `era` is set for a method that only one era has, and that the gate's handling of it assumes. */
export type MethodRule = Rule & { readonly era?: 'session' | 'stateless' };

const FROM_CLIENT: Readonly<Record<string, MethodRule>> = {
  initialize: { admits: 'token', guards: 'greeting', era: 'session' },
  'server/discover': { admits: 'token', guards: 'greeting', era: 'stateless' },
  ping: { admits: 'token', guards: 'server' },
  'logging/setLevel': { admits: 'token', guards: 'server' },
  'subscriptions/listen': { admits: 'token', guards: 'server' },

  'tools/list': { admits: 'token', guards: 'tools' },
  'tools/call': { admits: 'admission', guards: 'call' },
  [LEASE_METHOD]: { admits: 'proof', guards: 'none' },

  'tasks/get': { admits: 'sameCall', guards: 'call' },
  'tasks/result': { admits: 'sameCall', guards: 'call', era: 'session' },
  'tasks/update': { admits: 'sameCall', guards: 'call', era: 'stateless' },
  'tasks/cancel': { admits: 'sameCall', guards: 'call' },
  'tasks/list': { admits: 'token', guards: 'ownTasks', era: 'session' },

  'prompts/list': { admits: 'token', guards: 'prompts' },
  'prompts/get': { admits: 'signedPrompt', guards: 'server' },
  'completion/complete': { admits: 'signedPrompt', guards: 'server' },

  'resources/templates/list': { admits: 'token', guards: 'resourceTemplates' },
  'resources/list': { admits: 'token', guards: 'server' },
  'resources/read': { admits: 'token', guards: 'server' },
  'resources/subscribe': { admits: 'token', guards: 'server' },
  'resources/unsubscribe': { admits: 'token', guards: 'server' },
};

export const NAMED_BY_POLICY: MethodRule = { admits: 'token', guards: 'server' };

/** A client's notifications that reach its servers. The gate itself sends `initialized`. */
export const CLIENT_NOTIFICATIONS: readonly string[] = [
  'notifications/roots/list_changed',
  'notifications/progress',
  'notifications/tasks/status',
];

export function ruleFor(method: string): MethodRule | undefined {
  return own(FROM_CLIENT, method);
}
