import { randomId } from '../../src/core/base/digest.js';
import { AcleError } from '../../src/core/base/errors.js';
import type { JsonObject } from '../../src/core/base/json.js';
import { APPROVAL_PENDING } from '../../src/core/mcp/acle-meta.js';
import { cancellation, type Exchange } from '../../src/core/mcp/conversation.js';
import { notification } from '../../src/core/mcp/message.js';
import type { Runtime } from './runtime.js';

const MAX_PENDING_EACH = 20;

/** What a person is shown. It lives in memory only, since arguments may be confidential. */
export interface Question {
  readonly subject: string;
  readonly tool: string;
  readonly arguments: JsonObject;
  readonly endpoints: readonly string[];
  readonly effects: Readonly<Record<string, number>>;
  readonly rule: string;
}

export interface Pending extends Question {
  readonly id: string;
  readonly expiresAt: number;
}

type Verdict = 'approved' | 'denied' | 'expired' | 'withdrawn';

/** Lease requests that wait for an administrator. One yes covers one call, and silence denies. */
export class Approvals {
  readonly #waiting = new Map<string, Pending & { settle(verdict: Verdict): void }>();

  constructor(private readonly runtime: Runtime) {}

  pending(): Pending[] {
    return [...this.#waiting.values()].map(({ settle, ...pending }) => pending);
  }

  /** False if nothing waits under that id any more. */
  decide(id: string, verdict: 'approved' | 'denied'): boolean {
    const waiting = this.#waiting.get(id);
    waiting?.settle(verdict);
    return waiting !== undefined;
  }

  /** Settles on a yes. @throws `approval_required` otherwise */
  async ask(question: Question, exchange: Exchange): Promise<void> {
    const { audit, limits, trust, trafficLog } = this.runtime;
    const { subject, tool, rule } = question;
    if (this.pending().filter((other) => other.subject === subject).length >= MAX_PENDING_EACH) {
      throw refuse(rule, `${MAX_PENDING_EACH} of this caller's calls wait for it already`);
    }
    const id = randomId();
    const waitMs = limits.approvalSeconds * 1000;
    const verdict = await new Promise<Verdict>((resolve) => {
      const settle = (given: Verdict): void => {
        clearTimeout(timer);
        this.#waiting.delete(id);
        resolve(given);
      };
      exchange.onCancel(() => settle('withdrawn'));
      const timer = setTimeout(settle, waitMs, 'expired');
      this.#waiting.set(id, { ...question, id, expiresAt: trust.clock() + waitMs, settle });
      exchange.emit(notification(APPROVAL_PENDING, { id, rule, seconds: limits.approvalSeconds }));
      trafficLog.info(`A call waits for approval. Run "acle approve" to see it.`);
    });
    audit.append('approval', { approval: id, subject, tool, rule, verdict });
    if (verdict === 'withdrawn') throw cancellation();
    if (verdict === 'denied') throw refuse(rule, 'it was denied');
    if (verdict === 'expired') {
      throw refuse(rule, `nobody gave it with "acle approve" within ${limits.approvalSeconds} s`);
    }
  }
}

function refuse(rule: string, why: string): AcleError {
  const message = `This call needs approval, and ${why}. Rule: ${rule}.`;
  return new AcleError('approval_required', message, { rule });
}
