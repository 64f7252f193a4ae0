import { asAcleError } from '../../src/core/errors/errors.js';
import { type JsonObject, own } from '../../src/core/json/json.js';
import type { ListKind } from '../../src/core/manifest/pinned.js';
import type { Outlet } from '../../src/core/mcp/conversation.js';
import {
  type Answer,
  INTERNAL_ERROR,
  METHOD_NOT_FOUND,
  type Notification,
  type Request,
} from '../../src/core/mcp/message.js';
import { isStateless } from '../../src/core/mcp/revision.js';
import { allowsMethod } from '../../src/core/policy/settings.js';
import { OutputGuard } from '../guards/output.js';
import type { Client } from '../instances/client.js';
import type { Instance, InstanceClient, InstanceEvents } from '../instances/instance.js';
import type { Asker } from '../upstream/peer.js';
import type { ServingOptions } from './context.js';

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

function audienceOf(method: string): Audience | undefined {
  return own(FROM_SERVER, method);
}

type FromServer = Request | Notification;

/** An open request of a client, as a way back to it. */
export interface ReplyPath {
  readonly client: Client;
  readonly output: OutputGuard;
  /** Nothing once the request has its answer: its session is then the way. */
  readonly emit: Outlet | undefined;
}

export interface RelayOptions extends ServingOptions {
  readonly shareInstances: boolean;
  /** Takes the news of a task's state, which must pass its call's guards. */
  readonly onTask: (from: Instance, message: FromServer, via: Outlet | undefined) => void;
}

/** Carries servers' requests and notifications to the clients that they are for, and no others. */
export class Relay implements InstanceEvents {
  constructor(private readonly options: RelayOptions) {}

  /** A message about one open request. */
  related(from: Instance, message: FromServer, route: ReplyPath): void {
    const audience = this.#admit(from, message);
    if (audience === 'taskOwner') this.options.onTask(from, message, route.emit);
    else if (audience) this.#pass(from, message, route.output, [route.client], route.emit);
  }

  /** On stdio, most messages don't say which request they are about. */
  unprompted(from: Instance, message: FromServer, askers: readonly Asker[]): void {
    const kind = audienceOf(message.method) ?? 'caller';
    // It may tell of one principal's call, even one that has ended, and no other may hear that.
    if (kind === 'caller' && message.kind === 'notification' && this.options.shareInstances) return;
    const aboutRequest = kind === 'caller' || (typeof kind === 'object' && 'capability' in kind);
    const latest = askers.at(-1);
    if (aboutRequest && latest && askers.every(({ session }) => session === latest.session)) {
      latest.related(message);
      return;
    }
    const audience = this.#admit(from, message);
    if (audience === undefined) return;
    if (audience === 'taskOwner') {
      this.options.onTask(from, message, undefined);
      return;
    }
    if (aboutRequest && this.options.shareInstances && from.clients.size > 1) return;
    const uri = message.params?.['uri'];
    const clients = [...from.clients].filter(
      (client) => audience !== 'subscribers' || from.clients.size === 1 || client.follows(uri),
    );
    const output = new OutputGuard(this.options.trust.policy());
    this.#pass(from, message, output, clients, undefined);
    output.report(this.options, { instance: from.id, method: message.method });
  }

  /** Who may hear the message. A request that nobody may is answered here. */
  #admit(from: Instance, message: FromServer): Audience | undefined {
    const { method } = message;
    const named = allowsMethod(this.options.trust.policy(), method) ? 'caller' : undefined;
    const audience = audienceOf(method) ?? named;
    const isRequest = message.kind === 'request';
    const wellFormed = named !== undefined || isRequest !== method.startsWith('notifications/');
    const capable =
      typeof audience !== 'object' ||
      !('capability' in audience) ||
      from.profile.capabilities[audience.capability] !== undefined;
    if (audience && wellFormed && capable && !(isRequest && isStateless(from.profile))) {
      if (typeof audience === 'object' && 'changed' in audience && from.isReady) {
        from.catalog(audience.changed).announce();
      }
      return audience;
    }
    const error = { code: METHOD_NOT_FOUND, message: 'The client does not offer this method.' };
    answerServer(from, message, method === 'ping' ? { result: {} } : { error });
    return undefined;
  }

  #pass(
    from: Instance,
    message: FromServer,
    output: OutputGuard,
    clients: readonly InstanceClient[],
    via: Outlet | undefined,
  ): void {
    let params: JsonObject | undefined;
    try {
      params = message.params && output.screen(message.params);
    } catch (error) {
      const withheld = { code: INTERNAL_ERROR, message: asAcleError(error).message };
      answerServer(from, message, { error: withheld });
      return;
    }
    const hearers = message.kind === 'request' ? clients.slice(0, 1) : clients;
    for (const client of hearers) client.deliver({ ...message, params }, from, via);
    if (hearers.length > 0) return;
    answerServer(from, message, { error: { code: INTERNAL_ERROR, message: 'No client is here.' } });
  }
}

function answerServer(from: Instance, message: FromServer, answer: Answer): void {
  if (message.kind === 'request') from.respond(message.id, answer);
}
