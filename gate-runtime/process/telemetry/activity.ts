import { LRUCache } from 'lru-cache';

import { isArray, type JsonObject, textOf } from '../../../src/core/json/json.js';
import type { GateParts } from '../../http/conversation.js';

/** One server of a gate process, as its metrics and admin routes see it. */
export interface WatchedServer extends Pick<GateParts, 'trust' | 'audit' | 'pool' | 'approvals'> {
  /** Its name in the configuration, or else its manifest's. */
  readonly name: string;
  readonly url: string;
}

const KEPT = 2000;
const LATENCIES = 500;
const ENDPOINTS = 100;
/** Each holds one of a fixed set of words, so it is safe as a metric's label. */
const OUTCOME_IN: Readonly<Record<string, string>> = { denial: 'code', end: 'reason' };
const DETAIL_IN: Readonly<Record<string, string>> = { drift: 'name', file: 'path', policy: 'id' };

/** An audit entry in short. It has no place for arguments or results. */
export type Happening = {
  /** Rises by one with each that is kept. A call is kept when it ends. */
  readonly seq: number;
  readonly at: number;
  readonly server: string;
  readonly event: string;
  readonly call?: string;
  readonly subject?: string;
  readonly tool?: string;
  readonly risk?: string;
  readonly lease?: string;
  readonly instance?: string;
  /** A call's outcome, a denial's code, a verdict, or why an instance ended. */
  readonly outcome?: string;
  /** The rule, endpoint or definition concerned. */
  readonly detail?: string;
  readonly ms?: number;
};

export type Totals = {
  readonly calls: number;
  readonly denials: number;
  /** From intent to outcome, of the latest calls. */
  readonly p50?: number;
  readonly p95?: number;
  /** The latest first. */
  readonly endpoints: readonly { endpoint: string; count: number; verdict: string }[];
};

class Tally {
  calls = 0;
  denials = 0;
  readonly latencies: number[] = [];
  readonly endpoints = new LRUCache<string, { count: number; verdict: string }>({ max: ENDPOINTS });

  saw(endpoint: string, verdict: string): void {
    const count = (this.endpoints.get(endpoint)?.count ?? 0) + 1;
    this.endpoints.set(endpoint, { count, verdict });
  }
}

/** What a gate process has done lately, in bounded memory. It hears every audit entry. */
export class Activity {
  readonly #running = new Map<string | undefined, { intent: Happening; since: number }>();
  readonly #recent: Happening[] = [];
  readonly #tallies = new Map<string, Tally>();
  #count = 0;

  constructor(private readonly onHappening?: (happening: Happening) => void) {}

  note(server: string, event: string, facts: JsonObject): void {
    if (event === 'receipt') return;
    if (event === 'outcome') {
      this.#end(server, facts);
      return;
    }
    const happening = this.#happening(server, event, facts);
    if (event === 'intent') {
      this.#running.set(happening.call, { intent: happening, since: performance.now() });
      return;
    }
    const { detail, outcome } = happening;
    if (event === 'denial') this.#tally(server).denials += 1;
    if (event === 'egress' && detail && outcome) this.#tally(server).saw(detail, outcome);
    this.#keep(happening);
  }

  /** Oldest first. */
  running(): Happening[] {
    const now = performance.now();
    return [...this.#running.values()].map(({ intent, since }) => ({ ...intent, ms: now - since }));
  }

  /** The last `limit` of those after `seq`, oldest first. */
  since(seq: number, limit: number): Happening[] {
    const count = Math.max(0, Math.min(this.#count - seq, limit, KEPT));
    const first = this.#count - count;
    return Array.from({ length: count }, (_, at) => this.#recent[(first + at) % KEPT] ?? []).flat();
  }

  totals(server: string): Totals {
    const { calls, denials, latencies, endpoints } = this.#tally(server);
    const sorted = latencies.toSorted((a, b) => a - b);
    const [p50, p95] = [0.5, 0.95].map((share) => sorted[Math.ceil(share * sorted.length) - 1]);
    const seen = [...endpoints.entries()].map(([endpoint, use]) => ({ endpoint, ...use }));
    return { calls, denials, p50, p95, endpoints: seen };
  }

  #end(server: string, facts: JsonObject): void {
    const call = textOf(facts, 'call');
    const began = this.#running.get(call);
    if (began === undefined) return;
    this.#running.delete(call);
    const [ms, tally] = [performance.now() - began.since, this.#tally(server)];
    tally.latencies[tally.calls++ % LATENCIES] = ms;
    const contacted = isArray(facts['contacted']) ? facts['contacted'] : [];
    for (const endpoint of contacted) if (typeof endpoint === 'string') tally.saw(endpoint, 'ok');
    const outcome = textOf(facts, 'outcome');
    this.#keep(Object.assign(began.intent, { seq: this.#count + 1, at: Date.now(), outcome, ms }));
  }

  #happening(server: string, event: string, facts: JsonObject): Happening {
    const text = (name: string): string | undefined => textOf(facts, name);
    return {
      seq: this.#count + 1,
      at: Date.now(),
      server,
      event: event === 'intent' ? 'call' : event,
      call: text('call'),
      subject: text('subject'),
      tool: text('tool') ?? text('method'),
      risk: text('risk'),
      lease: text('lease'),
      instance: text('instance') ?? text('workload'),
      outcome: text(OUTCOME_IN[event] ?? 'verdict'),
      detail: text(DETAIL_IN[event] ?? 'rule') ?? text('endpoint'),
    };
  }

  #keep(happening: Happening): void {
    this.#recent[this.#count++ % KEPT] = happening;
    this.onHappening?.(happening);
  }

  #tally(server: string): Tally {
    const tally = this.#tallies.get(server) ?? new Tally();
    this.#tallies.set(server, tally);
    return tally;
  }
}
