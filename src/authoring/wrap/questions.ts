import { fileURLToPath } from 'node:url';

import { orUndefined } from '../../core/errors/errors.js';
import { canElicit } from '../../core/host/elicited-approval.js';
import { randomId } from '../../core/json/digest.js';
import { isArray, type Json, type JsonObject, objectOf, textOf } from '../../core/json/json.js';
import { hostId } from '../../core/mcp/acle-meta.js';
import { type Exchange, PendingRequests } from '../../core/mcp/conversation.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import {
  type Answer,
  notification,
  type RequestId,
  type Response,
} from '../../core/mcp/message.js';
import { statelessProfile } from '../../core/mcp/revision.js';
import { roundKey } from '../../core/mcp/spanning.js';

const CHOICES = ['session', 'always', 'no'] as const;
export type Choice = (typeof CHOICES)[number];

const WAIT_MS = { question: DEFAULT_LIMITS.approvalSeconds * 1000, roots: 5000, poll: 200 };
const INPUT = 'acle_permission';
const FORM = {
  type: 'object',
  properties: {
    allow: {
      type: 'string',
      title: 'Allow this?',
      description: '"session" lasts until the client stops this server.',
      enum: [...CHOICES],
      default: 'no',
    },
  },
  required: ['allow'],
};

/** A `tools/call` that is under way, and so a way to its client. */
interface OpenCall {
  readonly params: JsonObject;
  exchange: Exchange;
  answer?: Promise<Answer>;
  /** In the stateless era, answers the request that is open now, while the call goes on. */
  interrupt?: (answer: Answer) => void;
}

type Settle = (result: Json | undefined) => void;

/**
 * What acle itself asks a client. The ids and states are random and never reach the server, so no
 * answer to a request of the server's can pass for one of these.
 */
export class Questions {
  /** Those of the session, once the client has opened one. */
  capabilities: JsonObject = {};
  readonly #calls = new Set<OpenCall>();
  readonly #requests = new PendingRequests<Settle>(hostId);
  readonly #rounds = new Map<string, { call: OpenCall; settle: Settle }>();
  #roots: Promise<string[]> | undefined;

  /** Runs a call, or takes up the one whose question these params answer. */
  during(params: JsonObject, exchange: Exchange, run: () => Promise<Answer>): Promise<Answer> {
    const isRound = params['requestState'] !== undefined;
    const round = isRound ? this.#rounds.get(roundKey(params, params)) : undefined;
    const call = round?.call ?? { params, exchange };
    if (round) {
      const first = call.exchange;
      exchange.onCancel(() => first.cancel());
      round.settle(objectOf(params['inputResponses'])[INPUT]);
    } else this.#calls.add(call);
    return new Promise((resolve, reject) => {
      call.interrupt = resolve;
      (call.answer ??= run().finally(() => this.#calls.delete(call))).then(resolve, reject);
    });
  }

  get canAsk(): boolean {
    return this.#asker() !== undefined;
  }

  /** Undefined if no answer came. Ask one at a time. */
  async ask(message: string): Promise<Choice | undefined> {
    const call = this.#asker();
    if (call === undefined) return undefined;
    const request = { method: 'elicitation/create', params: { message, requestedSchema: FORM } };
    const asking = statelessProfile(call.params)
      ? this.#inRound(call, request)
      : this.#send(call, request, WAIT_MS.question);
    const { action, content } = objectOf(await asking);
    if (action === 'decline') return 'no';
    return action === 'accept'
      ? CHOICES.find((it) => it === objectOf(content)['allow'])
      : undefined;
  }

  /** The folders that the client says the user works in. */
  roots(): Promise<string[]> {
    const [call] = this.#calls;
    if (!call || this.capabilities['roots'] === undefined) return Promise.resolve([]);
    return (this.#roots ??= this.#send(call, { method: 'roots/list' }, WAIT_MS.roots).then(
      (result) => {
        const { roots } = objectOf(result);
        const uris = (isArray(roots) ? roots : []).map((it) => textOf(objectOf(it), 'uri') ?? '');
        return uris.flatMap((uri) => orUndefined(() => fileURLToPath(uri)) ?? []);
      },
    ));
  }

  forgetRoots(): void {
    this.#roots = undefined;
  }

  /** False if the response is to someone else's request. */
  take({ id, answer }: Response): boolean {
    const settle = this.#requests.take(id);
    settle?.(answer.result ?? {});
    return settle !== undefined;
  }

  /** The client has gone, which answers every open question with no. */
  close(): void {
    this.#calls.clear();
    for (const settle of this.#requests.values()) settle(undefined);
    for (const { settle } of this.#rounds.values()) settle(undefined);
  }

  #asker(): OpenCall | undefined {
    return [...this.#calls].findLast(
      ({ params, exchange, interrupt }) =>
        interrupt &&
        !exchange.cancelled &&
        canElicit(statelessProfile(params)?.capabilities ?? this.capabilities),
    );
  }

  async #send(
    { exchange }: OpenCall,
    request: { method: string; params?: JsonObject },
    limitMs: number,
  ): Promise<Json | undefined> {
    let id: RequestId = '';
    const result = await answerWithin(limitMs, exchange, (settle) => {
      id = this.#requests.add(settle);
      exchange.emit({ kind: 'request', id, ...request });
    });
    const isWithdrawn = this.#requests.delete(id) && this.#calls.size > 0;
    if (isWithdrawn) exchange.emit(notification('notifications/cancelled', { requestId: id }));
    return result;
  }

  async #inRound(call: OpenCall, request: JsonObject): Promise<Json | undefined> {
    const requestState = `acle-${randomId()}`;
    const key = roundKey(call.params, { requestState });
    const result = await answerWithin(WAIT_MS.question, call.exchange, (settle) => {
      this.#rounds.set(key, { call, settle });
      const inputRequests = { [INPUT]: request };
      call.interrupt?.({ result: { resultType: 'input_required', inputRequests, requestState } });
      call.interrupt = undefined;
    });
    this.#rounds.delete(key);
    // Nobody waits for this call any more, so it must not go on to run.
    if (call.interrupt === undefined) call.exchange.cancel();
    return result;
  }
}

/** The exchange's one action on a cancellation belongs to the call, so this looks for itself. */
function answerWithin(
  limitMs: number,
  exchange: Exchange,
  send: (settle: Settle) => void,
): Promise<Json | undefined> {
  return new Promise((resolve) => {
    const deadline = performance.now() + limitMs;
    const timer = setInterval(() => {
      if (exchange.cancelled || performance.now() > deadline) settle(undefined);
    }, WAIT_MS.poll).unref();
    const settle: Settle = (result) => {
      clearInterval(timer);
      resolve(result);
    };
    send(settle);
  });
}
