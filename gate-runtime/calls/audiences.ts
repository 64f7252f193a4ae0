import { own } from '../../src/core/json/json.js';
import type { ListKind } from '../../src/core/manifest/pinned.js';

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

export function audienceOf(method: string): Audience | undefined {
  return own(FROM_SERVER, method);
}
