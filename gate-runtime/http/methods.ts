import { own } from '../../src/core/json/json.js';
import type { ListKind } from '../../src/core/manifest/pinned.js';
import { LEASE_METHOD } from '../../src/core/mcp/acle-meta.js';

/*
 * Every method that the gate carries: what admits it, and which guards see what it returns.
 * A method that is not here is refused, unless the provider's policy names it.
 */

type Admits =
  /** The access token. */
  | 'token'
  /** The token, and a prompt that it names must be signed and unchanged. */
  | 'signedPrompt'
  /** The token and a proof of the key that the lease will be bound to. */
  | 'proof'
  /** All of admission. */
  | 'admission'
  /** The call that made the task: its principal, lease, key and instance. */
  | 'sameCall';

type Guards =
  /** Discovery binding: the signed instructions stand in for the server's. */
  | 'greeting'
  /** Discovery binding: only signed entries, in their signed form. */
  | ListKind
  /** The tool's endpoints, the signed output schema and the scan; a receipt if one is owed. */
  | 'call'
  /** The server's own endpoints, and the scan. */
  | 'server'
  /** As `server`, and only the caller's own tasks, with no result in them. */
  | 'ownTasks'
  /** The server is not asked. */
  | 'none';

export interface MethodRule {
  readonly admits: Admits;
  readonly guards: Guards;
  /** Set for a method that only one era has, and that the gate's handling of it assumes. */
  readonly era?: 'session' | 'stateless';
}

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

/** Who gets a server's message. Each is scanned on the way. */
export type Audience =
  /** The one client that the instance serves, if it declared this capability. */
  | { readonly capability: string }
  /** Every client of the instance, once the gate has begun to compare this list again. */
  | { readonly changed: ListKind }
  /** The caller whose request it is about. */
  | 'caller'
  | 'subscribers'
  /** The caller that owns the task. A result in it passes the call's guards. */
  | 'taskOwner'
  /** The client that got the request that is being cancelled. */
  | 'askedClient';

const FROM_SERVER: Readonly<Record<string, Audience>> = {
  'sampling/createMessage': { capability: 'sampling' },
  'elicitation/create': { capability: 'elicitation' },
  'notifications/elicitation/complete': { capability: 'elicitation' },
  'roots/list': { capability: 'roots' },
  'tasks/get': { capability: 'tasks' },
  'tasks/result': { capability: 'tasks' },
  'tasks/cancel': { capability: 'tasks' },
  'tasks/list': { capability: 'tasks' },
  'notifications/cancelled': 'askedClient',

  'notifications/progress': 'caller',
  'notifications/message': 'caller',
  'notifications/subscriptions/acknowledged': 'caller',
  'notifications/resources/updated': 'subscribers',
  'notifications/tasks': 'taskOwner',
  'notifications/tasks/status': 'taskOwner',

  'notifications/tools/list_changed': { changed: 'tools' },
  'notifications/prompts/list_changed': { changed: 'prompts' },
  'notifications/resources/list_changed': { changed: 'resourceTemplates' },
};

export function ruleFor(method: string): MethodRule | undefined {
  return own(FROM_CLIENT, method);
}

export function audienceOf(method: string): Audience | undefined {
  return own(FROM_SERVER, method);
}
