import { LRUCache } from 'lru-cache';

import type { Question } from '../../src/core/admission/request-lease.js';
import type { JsonObject } from '../../src/core/json/json.js';
import type { Exchange } from '../../src/core/mcp/conversation.js';
import type { Request } from '../../src/core/mcp/message.js';
import type { ApprovalOptions, Approver, Pending, Questions, Yes } from './questions.js';

/** Requests that wait for a person. The code for that loads with the first one. */
export class Approvals {
  /** The yes that each lease was issued on, for as long as a lease lives. */
  readonly byLease = new LRUCache<string, Yes>({ max: 1000, ttl: 60_000 });
  #questions: Questions | undefined;
  #isReplaced = false;

  constructor(private readonly options: ApprovalOptions) {}

  /** In a fleet, those of every replica. */
  async pending(): Promise<JsonObject[]> {
    const { shared, url } = this.options;
    return shared?.pending(url) ?? this.waitingHere();
  }

  waitingHere(): Pending[] {
    return this.#questions?.waiting() ?? [];
  }

  /** False if nothing waits under that id any more. With no `approver`, an administrator decides. */
  async decide(id: string, verdict: 'approved' | 'denied', approver?: Approver): Promise<boolean> {
    return (await this.#load()).decide(id, verdict, approver);
  }

  /** Settles on a yes. `request` is the client's. @throws `approval_required` otherwise */
  ask(question: Question, exchange: Exchange, request: Request): Promise<Yes> {
    // A call that ran unheard would run twice, since its client will make it again.
    return exchange.whileConnected(async () =>
      (await this.#load()).ask(question, exchange, request),
    );
  }

  /** Takes over the questions and the kept answers of the server that a reload replaces. */
  succeed(old: Approvals): void {
    [this.#questions, old.#questions] = [old.#questions, undefined];
    old.#isReplaced = true;
    this.#questions?.handOver(this.options);
  }

  close(): void {
    this.#questions?.close();
  }

  async #load(): Promise<Questions> {
    const { Questions, reloaded } = await import('./questions.js');
    if (this.#isReplaced) throw reloaded();
    return (this.#questions ??= new Questions(this.options));
  }
}
