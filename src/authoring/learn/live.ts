import type { Asker } from '../../../gate-runtime/upstream/peer.js';
import { otherMethod } from '../../core/admission/permit.js';
import { messageOf } from '../../core/errors/errors.js';
import { isArray } from '../../core/json/json.js';
import {
  type Channel,
  type Conversation,
  type Exchange,
  PendingRequests,
} from '../../core/mcp/conversation.js';
import {
  type Answer,
  isRequestId,
  type Notification,
  type Request,
  type RequestId,
  type Response,
} from '../../core/mcp/message.js';
import { sessionProfile, statelessProfile } from '../../core/mcp/revision.js';
import { type Consent, describeUnasked } from './consent.js';
import { Learner } from './learner.js';
import type { Proposal } from './proposal.js';
import type { LearnTarget } from './run.js';

interface Parts {
  readonly proposal: Proposal;
  readonly consent: Consent;
  readonly target: LearnTarget;
  save(): Promise<void>;
}

/** Stands between a real client and the server, and learns from the calls that the client makes. */
export class LiveSession implements Conversation<void> {
  #learner: Learner | undefined;
  /** Who waits for each of the client's answers: the server, or a question of acle's own. */
  readonly #waiting = new PendingRequests<{ origin?: RequestId; take(answer: Answer): void }>();

  constructor(
    private readonly channel: Channel,
    private readonly parts: Parts,
  ) {}

  async answer({ id, method, params }: Request, exchange: Exchange): Promise<Answer> {
    const learner = (this.#learner ??= this.#open(params));
    if (method === 'initialize' || method === 'server/discover') {
      try {
        return { result: (await learner.start()).result };
      } catch (error) {
        // A client that finds the newer era missing goes on to try the older.
        this.#learner = undefined;
        throw error;
      }
    }
    const asker: Asker = { id, session: this, exchange, related: (it) => this.#relay(it) };
    if (method !== 'tools/call') return learner.request(otherMethod(method), params, asker);
    return this.#call(learner, params, asker);
  }

  accept(message: Notification | Response): Promise<void> {
    if (message.kind === 'response') {
      this.#waiting.take(message.id)?.take(message.answer);
    } else if (message.method !== 'notifications/initialized') {
      this.#learner?.running?.peer.notify(otherMethod(message.method), message.params);
    }
    return Promise.resolve();
  }

  async close(): Promise<void> {
    this.parts.consent.ask = () => Promise.resolve(undefined);
    for (const waiter of this.#waiting.values()) waiter.take({ error: { code: 0, message: '' } });
    await this.#learner?.close();
  }

  /** What was learnt is saved before the client has its answer, since a client may kill this. */
  async #call(learner: Learner, params: Request['params'], asker: Asker): Promise<Answer> {
    const { consent, target } = this.parts;
    const save = (): Promise<void> =>
      this.parts.save().catch((error: unknown) => target.log.warn(messageOf(error)));
    const answer = await learner.call(params ?? {}, asker).finally(() => {
      this.#logRules();
      return save();
    });
    const refused = consent.unasked.filter(({ tool }) => tool === params?.['name']);
    const { result } = answer;
    if (refused.length === 0 || result?.['isError'] !== true) return answer;
    // Few people read a server's log, so the cause goes where the failure is shown.
    const note = { type: 'text', text: `acle: ${describeUnasked(refused)}` };
    const content = isArray(result['content']) ? result['content'] : [];
    return { result: { ...result, content: [...content, note] } };
  }

  /** The summary at the end may never be printed. The log drops what it has already said. */
  #logRules(): void {
    const { proposal, target } = this.parts;
    const { warnings, gaps } = proposal.rules;
    for (const text of [...warnings, ...gaps.map(({ message }) => message)]) target.log.warn(text);
  }

  #open(params: Request['params']): Learner {
    const { proposal, consent, target } = this.parts;
    const stateless = statelessProfile(params);
    const profile = stateless ?? sessionProfile(params);
    if (!stateless && 'elicitation' in profile.capabilities) {
      consent.ask = (question) => this.#elicit(question);
    }
    return new Learner(proposal, consent, target, { profile, unprompted: (it) => this.#relay(it) });
  }

  /** The client owns the terminal, so it is the one to ask the person. */
  async #elicit(question: string): Promise<boolean | undefined> {
    const requestedSchema = { type: 'object', properties: {} };
    const params = { message: `acle: ${question}`, requestedSchema };
    const { result } = await new Promise<Answer>((take) => {
      this.#send({ method: 'elicitation/create', params }, { take });
    });
    const action = result?.['action'];
    return action === 'accept' || action === 'decline' ? action === 'accept' : undefined;
  }

  /** Ids are replaced, so that a server can't take the answer to one of acle's questions. */
  #relay(message: Request | Notification): void {
    if (message.kind === 'request') {
      const peer = this.#learner?.running?.peer;
      const take = (answer: Answer): void => peer?.respond(message.id, answer);
      this.#send(message, { origin: message.id, take });
      return;
    }
    if (message.method !== 'notifications/cancelled') {
      this.channel.send(message);
      return;
    }
    const cancelled = message.params?.['requestId'];
    if (!isRequestId(cancelled)) return;
    const requestId = this.#waiting.withdraw(({ origin }) => origin === cancelled);
    if (requestId !== undefined)
      this.channel.send({ ...message, params: { ...message.params, requestId } });
  }

  #send(
    { method, params }: Pick<Request, 'method' | 'params'>,
    waiter: { origin?: RequestId; take(answer: Answer): void },
  ): void {
    this.channel.send({ kind: 'request', id: this.#waiting.add(waiter), method, params });
  }
}
