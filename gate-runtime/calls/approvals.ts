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
  async ask(question: Question, exchange: Exchange, request: Request): Promise<Yes> {
    return (await this.#load()).ask(question, exchange, request);
  }

  close(): void {
    this.#questions?.close();
  }

  async #load(): Promise<Questions> {
    const { Questions } = await import('./questions.js');
    return (this.#questions ??= new Questions(this.options));
  }
}
