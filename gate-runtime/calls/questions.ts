import { LRUCache } from 'lru-cache';

import type { Question } from '../../src/core/admission/request-lease.js';
import { AcleError, cancellation } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { digestJson, randomId } from '../../src/core/json/digest.js';
import { objectOf, textOf } from '../../src/core/json/json.js';
import { tryParseJson } from '../../src/core/json/parse-json.js';
import type { Decision } from '../../src/core/ledger/redis/approvals.js';
import { APPROVAL_PENDING, LEASE_METHOD } from '../../src/core/mcp/acle-meta.js';
import type { Exchange } from '../../src/core/mcp/conversation.js';
import { notification, type Request } from '../../src/core/mcp/message.js';
import type { Clock } from '../../src/core/platform/clock.js';
import type { AuditLog } from '../audit/chain.js';
import type { FleetApprovals } from '../fleet/approvals.js';

const MAX_PENDING_EACH = 20;
const PROGRESS_MS = 5000;

/** Who decided with the gate's own home, and no token. */
const ADMINISTRATOR = 'acle:admin';

export type Pending = Question & { readonly id: string; readonly expiresAt: number };

/** As the audit log names them. */
export type Approver = { readonly approver: string; readonly approverName?: string | undefined };
export type Yes = Approver & { readonly approval: string };

type Ending = Decision | 'expired' | 'stopped';

export interface ApprovalOptions {
  readonly url: string;
  readonly clock: Clock;
  readonly seconds: number;
  readonly audit: AuditLog;
  readonly log: Log;
  /** In a fleet, the questions of every replica. */
  readonly shared: FleetApprovals | undefined;
  /** Is told of each new question, and is not waited for. */
  readonly notify: ((pending: Pending) => void) | undefined;
}

interface Open {
  readonly pending: Pending;
  /** Equal for the same call by the same caller under the same rules. */
  readonly call: string;
  readonly end: (ending: Ending) => void;
  /** How often progress was sent. */
  told: number;
  /** The request that waits for the answer. There is none once its client has given up. */
  asker?: { resolve(ending: Ending): void; reject(error: unknown): void } | undefined;
}

/** One yes covers one call, and silence denies. A question outlasts a client that gives up. */
export class Questions {
  readonly #open = new Map<string, Open>();
  /** Each yes that came after its client had left, by the call that it covers. */
  readonly #kept: LRUCache<string, Decision>;

  constructor(private options: ApprovalOptions) {
    this.#kept = new LRUCache({ max: 10_000, ttl: Math.ceil(options.seconds * 1000) });
  }

  waiting(): Pending[] {
    return [...this.#open.values()].map(({ pending }) => pending);
  }

  async decide(
    id: string,
    verdict: 'approved' | 'denied',
    approver: Approver | undefined,
  ): Promise<boolean> {
    const { shared, url } = this.options;
    const decision = approver ? decisionOf(verdict, approver) : verdict;
    if (shared) return shared.decide(url, id, decision);
    const open = this.#open.get(id);
    open?.end(decision);
    return open !== undefined;
  }

  /** The questions stay open, and each request that waits must be checked under the new terms. */
  handOver(options: ApprovalOptions): void {
    this.options = options;
    for (const open of this.#open.values()) {
      open.asker?.reject(reloaded());
      open.asker = undefined;
    }
  }

  close(): void {
    for (const { end } of this.#open.values()) end('stopped');
  }

  async ask(question: Question, exchange: Exchange, request: Request): Promise<Yes> {
    const { options } = this;
    const { shared, url, seconds } = options;
    const { principal, tool, rule, endpoints, effects, by = null } = question;
    const call = digestJson([principal, tool, question.arguments, rule, endpoints, effects, by]);
    const kept = shared ? await shared.take(url, call) : this.#kept.get(call);
    this.#kept.delete(call);
    if (kept) return { approval: '', ...approverIn(kept) };

    if (exchange.cancelled) throw cancellation();
    if (this.options !== options) throw reloaded();
    const left = [...this.#open.values()].find((it) => it.call === call && !it.asker);
    const open = left ?? this.#put(question, call);
    const ending = await this.#await(open, exchange, request);
    if (ending.startsWith('approved')) return { ...approverIn(ending), approval: open.pending.id };
    if (ending === 'stopped') throw refuse(rule, 'the gate stopped before anyone gave it');
    if (ending !== 'expired') throw refuse(rule, 'it was denied');
    throw refuse(rule, `nobody gave it with "acle approve" within ${seconds} s`);
  }

  #put(question: Question, call: string): Open {
    const { url, clock, seconds, log, shared, notify } = this.options;
    if (
      this.waiting().filter(({ principal }) => principal === question.principal).length >=
      MAX_PENDING_EACH
    ) {
      throw refuse(question.rule, `${MAX_PENDING_EACH} of this caller's calls wait for it already`);
    }
    const pending = { ...question, id: randomId(), expiresAt: clock() + seconds * 1000 };
    const ended = new AbortController();
    const remove = (): boolean => {
      clearTimeout(timer);
      ended.abort();
      return this.#open.delete(pending.id);
    };
    const fail = (error: unknown): void => open.asker?.reject(error);
    const end = (ending: Ending): void =>
      void (remove() && this.#conclude(open, ending).catch(fail));
    const open: Open = { pending, call, end, told: 0 };
    const timer = setTimeout(end, seconds * 1000, 'expired');
    this.#open.set(pending.id, open);
    shared?.ask(url, pending, ended.signal).then(
      (decision) => decision && end(decision),
      (error: unknown) => remove() && fail(error),
    );
    log.info('A call waits for approval. Run "acle approve" to see it.', {
      event: 'approval_pending',
      approval: pending.id,
    });
    notify?.(pending);
    return open;
  }

  /** A yes that can't be logged counts for nothing. */
  async #conclude({ pending, call, asker }: Open, ending: Ending): Promise<void> {
    const { shared, url, clock, seconds } = this.options;
    const [verdict = ''] = ending.split(':');
    const isDecided = verdict === 'approved' || verdict === 'denied';
    if (isDecided || asker) this.#log(pending, verdict, isDecided ? approverIn(ending) : undefined);
    asker?.resolve(ending);
    if (asker || verdict !== 'approved') return;
    const yes = decisionOf(verdict, { ...approverIn(ending), approval: pending.id });
    if (shared) await shared.keep(url, call, yes, clock() + seconds * 1000);
    else this.#kept.set(call, yes);
  }

  async #await(open: Open, exchange: Exchange, { method, params }: Request): Promise<Ending> {
    const { id, rule } = open.pending;
    const { progressToken } = objectOf(params?.['_meta']);
    const tell = (): void => {
      // Progress must rise, and the tool's own comes after this.
      const progress = {
        progressToken,
        progress: (open.told += 1) / 1e6,
        message: `Waiting for approval ${id}`,
      };
      if (progressToken !== undefined)
        exchange.emit(notification('notifications/progress', progress));
    };
    const timer = setInterval(tell, PROGRESS_MS);
    try {
      return await new Promise<Ending>((resolve, reject) => {
        exchange.onCancel(() => {
          if (!this.#open.has(id)) return;
          open.asker = undefined;
          reject(cancellation());
        });
        open.asker = { resolve, reject };
        // Only a Host knows this notification.
        if (method === LEASE_METHOD)
          exchange.emit(
            notification(APPROVAL_PENDING, { id, rule, seconds: this.options.seconds }),
          );
        tell();
      });
    } catch (error) {
      if (exchange.cancelled) this.#log(open.pending, 'withdrawn');
      throw error;
    } finally {
      clearInterval(timer);
    }
  }

  #log({ id, subject, name, tool, rule }: Pending, verdict: string, approver?: Approver): void {
    this.options.audit.append('approval', {
      approval: id,
      subject,
      name,
      tool,
      rule,
      verdict,
      ...approver,
    });
  }
}

function decisionOf(verdict: 'approved' | 'denied', by: Approver | Yes): Decision {
  return `${verdict}:${Buffer.from(JSON.stringify(by)).toString('base64url')}`;
}

function approverIn(decision: string): Approver & Partial<Yes> {
  const by = objectOf(tryParseJson(Buffer.from(decision.split(':')[1] ?? '', 'base64url')));
  const approval = textOf(by, 'approval');
  return {
    approver: textOf(by, 'approver') ?? ADMINISTRATOR,
    approverName: textOf(by, 'approverName'),
    ...(approval && { approval }),
  };
}

/** A Host asks again on this code. For any other client, the gate does. */
export function reloaded(): AcleError {
  const message = 'The server was reloaded while this waited for approval. Ask again.';
  return new AcleError('manifest_changed', message, { ran: false, reloaded: true });
}

function refuse(rule: string, why: string): AcleError {
  const message = `This call needs approval, and ${why}. Rule: ${rule}.`;
  return new AcleError('approval_required', message, { rule });
}
