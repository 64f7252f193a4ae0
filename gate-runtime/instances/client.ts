import { otherMethod, type OtherMethod } from '../../src/core/admission/permit.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { randomId } from '../../src/core/json/digest.js';
import { type JsonObject, objectOf } from '../../src/core/json/json.js';
import { weightOf } from '../../src/core/json/large.js';
import { withoutAcleMeta } from '../../src/core/mcp/acle-meta.js';
import { type Channel, type Outlet, PendingRequests } from '../../src/core/mcp/conversation.js';
import {
  idKey,
  INTERNAL_ERROR,
  isRequestId,
  type Notification,
  type Request,
  type RequestId,
  type Response,
} from '../../src/core/mcp/message.js';
import type { Instance, InstanceClient } from './instance.js';

const LEVELS = ['debug', 'info', 'notice', 'warning', 'error', 'critical', 'alert', 'emergency'];
const MAX_ASKED = 1000;
const MAX_ID_LENGTH = 200;
/** For the URIs that one session follows, in `weightOf`'s bytes. */
const MAX_FOLLOWED = 128 * 1024;

/** What the gate remembers of one session, so that it outlasts the instances that serve it. */
export class Client implements InstanceClient {
  #id: string | undefined;
  closed = false;
  #level: JsonObject | undefined;
  #subscriptions: Set<string> | undefined;
  /** The servers' open requests, by the id that the client was given. */
  #asked: PendingRequests<{ instance: Instance; id: RequestId }> | undefined;
  #used: Set<Instance> | undefined;
  sawFailure = false;
  /** Those that have run a tool for it, and so may hold state of its own. */
  #called: WeakSet<Instance> | undefined;
  #loss: AcleError | undefined;
  #hasMissedCrash = false;

  /** With no channel, the client is here for one request. */
  constructor(private readonly channel: Channel | undefined) {}

  get id(): string {
    return (this.#id ??= randomId());
  }

  get hasSession(): boolean {
    return this.channel !== undefined;
  }

  isListening(): boolean {
    return this.channel?.isListening() ?? false;
  }

  /** Tells an instance that is new to this session what the client had asked of earlier ones. */
  use(instance: Instance): Instance {
    if (!this.channel || this.#used?.has(instance)) return instance;
    if (instance.hasEnded) return instance;
    (this.#used ??= new Set()).add(instance);
    instance.clients.add(this);
    const repeat = (method: OtherMethod, params: JsonObject): void =>
      void instance.request(method, params).catch(() => undefined);
    if (this.#level) repeat('logging/setLevel', this.#level);
    for (const uri of this.#subscriptions ?? []) repeat('resources/subscribe', { uri });
    return instance;
  }

  /** A session may stay unused for days, and must not keep an ended instance in memory. */
  forget(ended: Instance): void {
    this.#used?.delete(ended);
    for (const [id, { instance }] of this.#asked ?? []) {
      if (instance === ended) this.#asked?.delete(id);
    }
  }

  noteCall(instance: Instance): void {
    this.sawFailure = false;
    if (this.channel) (this.#called ??= new WeakSet()).add(instance);
  }

  /** A call that the server left unanswered has told the session as much as a loss would. */
  noteFailure({ code, details }: AcleError): void {
    const isHung = details['limit'] === 'silenceSeconds';
    if (code === 'timeout' || isHung) this.sawFailure = true;
    if (code === 'server_failed') this.#hasMissedCrash = false;
    if (isHung) this.#loss = undefined;
  }

  hasCalled(instance: Instance): boolean {
    return this.#called?.has(instance) === true;
  }

  lose(instance: Instance, loss: AcleError): void {
    if (this.hasCalled(instance)) this.#loss = loss;
  }

  noteCrash(instance: Instance): void {
    this.#hasMissedCrash ||= this.hasCalled(instance);
  }

  /** Given once. It fails no call, since most servers keep nothing that a restart would lose. */
  takeCrashNote(): string | undefined {
    if (!this.#hasMissedCrash) return undefined;
    this.#hasMissedCrash = false;
    return "The server's instance ended after this session's last call. What it kept in memory is gone.";
  }

  /** @throws once after the gate has stopped an instance that the session had called */
  reportLoss(): void {
    const loss = this.#loss;
    this.#loss = undefined;
    if (loss) throw loss;
  }

  /** @throws `limit_exceeded` if the session has no room to {@link remember} the request */
  checkRoom({ method, params: { uri } = {} }: Request): void {
    if (method !== 'resources/subscribe' || typeof uri !== 'string') return;
    if (this.#subscriptions?.has(uri)) return;
    if (weightOf([uri, ...(this.#subscriptions ?? [])]) <= MAX_FOLLOWED) return;
    const cause = `One session may follow ${MAX_FOLLOWED} bytes of URIs.`;
    throw new AcleError('limit_exceeded', `${cause} Unsubscribe from some.`);
  }

  /** Notes a request that the server has accepted. */
  remember(request: Request): void {
    const { method, params: { level, uri } = {} } = request;
    // Again, since requests may have passed the check side by side.
    this.checkRoom(request);
    if (method === 'logging/setLevel') this.#level = { level: LEVELS.find((it) => it === level) };
    if (typeof uri !== 'string') return;
    if (method === 'resources/subscribe') (this.#subscriptions ??= new Set()).add(uri);
    if (method === 'resources/unsubscribe') this.#subscriptions?.delete(uri);
  }

  /** An update may name a part of the resource that was subscribed to. */
  follows(uri: JsonObject[string]): boolean {
    const subscriptions = [...(this.#subscriptions ?? [])];
    return typeof uri === 'string' && subscriptions.some((ours) => uri.startsWith(ours));
  }

  /** Passes on a server's message, by default outside any request. Its requests get our own ids. */
  deliver(message: Request | Notification, from: Instance, via?: Outlet): void {
    const send = via ?? this.channel?.send;
    if (message.kind === 'request') {
      const asked = (this.#asked ??= new PendingRequests());
      if (!send || asked.size >= MAX_ASKED || idKey(message.id).length > MAX_ID_LENGTH) {
        const error = { code: INTERNAL_ERROR, message: 'The client can take no request now.' };
        from.respond(message.id, { error });
        return;
      }
      send({ ...message, id: asked.add({ instance: from, id: message.id }) });
    } else if (message.method === 'notifications/cancelled') {
      const theirs = message.params?.['requestId'];
      const requestId = this.#asked?.withdraw(
        ({ instance, id }) =>
          instance === from && isRequestId(theirs) && idKey(id) === idKey(theirs),
      );
      if (requestId !== undefined) send?.({ ...message, params: { ...message.params, requestId } });
    } else if (message.method !== 'notifications/message' || this.#wantsLog(message)) {
      send?.(message);
    }
  }

  /** Takes the client's response back to the server that asked. */
  respond({ id, answer }: Response): void {
    const asked = this.#asked?.take(id);
    if (asked === undefined) return;
    const passed = answer.result ? { result: withoutAcleMeta(answer.result) } : answer;
    asked.instance.respond(asked.id, passed);
  }

  /** Only an instance that is this client's alone hears its notifications. */
  notify(message: Notification): void {
    const params = message.params && withoutAcleMeta(message.params);
    for (const instance of this.#used ?? []) {
      if (instance.clients.size === 1) instance.notify(otherMethod(message.method), params);
    }
  }

  /** Sessions that share an instance may have asked for different levels. */
  #wantsLog({ params }: Notification): boolean {
    const rank = (body?: JsonObject): number =>
      LEVELS.findIndex((at) => at === objectOf(body)['level']);
    return rank(params) < 0 || rank(params) >= rank(this.#level);
  }
}
