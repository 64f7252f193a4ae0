import type { Question } from '../../src/core/admission/request-lease.js';
import { AcleError, cancellation } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { randomId } from '../../src/core/json/digest.js';
import type { JsonObject } from '../../src/core/json/json.js';
import { APPROVAL_PENDING } from '../../src/core/mcp/acle-meta.js';
import type { Exchange } from '../../src/core/mcp/conversation.js';
import { notification } from '../../src/core/mcp/message.js';
import type { Clock } from '../../src/core/platform/clock.js';
import type { AuditLog } from '../audit/chain.js';
import type { FleetApprovals } from '../fleet/approvals.js';

const MAX_PENDING_EACH = 20;

export type Pending = Question & {
  readonly id: string;
  readonly expiresAt: number;
};

type Verdict = 'approved' | 'denied' | 'expired' | 'withdrawn' | 'stopped';

export interface ApprovalOptions {
  readonly url: string;
  readonly clock: Clock;
  readonly seconds: number;
  readonly audit: AuditLog;
  readonly log: Log;
  /** In a fleet, the questions of every replica. */
  readonly shared: FleetApprovals | undefined;
}

/** Lease requests that wait for an administrator. One yes covers one call, and silence denies. */
export class Approvals {
  readonly #waiting = new Map<string, Pending & { settle: (verdict: Verdict) => void }>();

  constructor(private readonly options: ApprovalOptions) {}

  /** In a fleet, those of every replica. */
  async pending(): Promise<JsonObject[]> {
    const { shared, url } = this.options;
    return shared?.pending(url) ?? this.waitingHere();
  }

  waitingHere(): Pending[] {
    return [...this.#waiting.values()].map(({ settle, ...pending }) => pending);
  }

  /** False if nothing waits under that id any more. */
  async decide(id: string, verdict: 'approved' | 'denied'): Promise<boolean> {
    const { shared, url } = this.options;
    if (shared) return shared.decide(url, id, verdict);
    const waiting = this.#waiting.get(id);
    waiting?.settle(verdict);
    return waiting !== undefined;
  }

  close(): void {
    for (const { settle } of this.#waiting.values()) settle('stopped');
  }

  /** Settles on a yes. @throws `approval_required` otherwise */
  async ask(question: Question, exchange: Exchange): Promise<void> {
    const { audit, seconds } = this.options;
    const { subject, tool, rule } = question;
    if (
      this.waitingHere().filter((other) => other.subject === subject).length >= MAX_PENDING_EACH
    ) {
      throw refuse(rule, `${MAX_PENDING_EACH} of this caller's calls wait for it already`);
    }
    const id = randomId();
    const verdict = await this.#wait(id, question, exchange);
    audit.append('approval', { approval: id, subject, tool, rule, verdict });
    if (verdict === 'withdrawn') throw cancellation();
    if (verdict === 'denied') throw refuse(rule, 'it was denied');
    if (verdict === 'stopped') throw refuse(rule, 'the gate stopped before anyone gave it');
    if (verdict === 'expired') {
      throw refuse(rule, `nobody gave it with "acle approve" within ${seconds} s`);
    }
  }

  async #wait(id: string, question: Question, exchange: Exchange): Promise<Verdict> {
    const { url, clock, seconds, log, shared } = this.options;
    const pending = { ...question, id, expiresAt: clock() + seconds * 1000 };
    const ended = new AbortController();
    let timer: NodeJS.Timeout | undefined;
    try {
      return await new Promise<Verdict>((resolve, reject) => {
        const settle = (verdict: Verdict): void => {
          this.#waiting.delete(id);
          resolve(verdict);
        };
        exchange.onCancel(() => settle('withdrawn'));
        timer = setTimeout(settle, seconds * 1000, 'expired');
        this.#waiting.set(id, { ...pending, settle });
        shared
          ?.ask(url, pending, ended.signal)
          .then((decision) => decision && settle(decision), reject);
        exchange.emit(notification(APPROVAL_PENDING, { id, rule: question.rule, seconds }));
        const facts = { event: 'approval_pending', approval: id };
        log.info('A call waits for approval. Run "acle approve" to see it.', facts);
      });
    } finally {
      clearTimeout(timer);
      this.#waiting.delete(id);
      ended.abort();
    }
  }
}

function refuse(rule: string, why: string): AcleError {
  const message = `This call needs approval, and ${why}. Rule: ${rule}.`;
  return new AcleError('approval_required', message, { rule });
}
