import type { GuardMode } from '../../../src/core/policy/boundary.js';
import { decide, type Grant, grantsOf, type EgressRules } from './decide.js';
import { type Attempt } from './journal.js';

const CONTACT_LIMIT = 1024;
/** A call's attempts travel in its receipt. An instance's go to the audit log. */
const ATTEMPT_LIMITS = { call: 256, instance: 10_000 };

/** What one call opened, and what happened while it ran. */
export interface CallRecord {
  readonly opens: { readonly declared: readonly string[]; readonly endpoints: readonly string[] };
  readonly mode: GuardMode;
  readonly contacted: Set<string>;
  readonly attempts: AttemptSet;
  exact: boolean;
  /** False once `contacted` or `attempts` had no room for one. */
  complete: boolean;
}

export interface Standing {
  readonly always: readonly string[];
  readonly blocked: readonly string[];
  /** The mode between calls. */
  readonly mode: GuardMode;
  /** The verdict on what is merely undeclared. It is `violation` unless that may be asked for. */
  readonly undeclared?: 'blocked';
  /** Told of each distinct attempt once, during a call or between calls. */
  onAttempt(attempt: Attempt): void;
  /** Told once for each verdict that its further attempts go untold. */
  onTooMany?(verdict: Attempt['verdict'], limit: number): void;
}

/** Reports an attempt under the mode, and to the calls, of the moment at which it was made. */
export type Report = (endpoint: string, reason: string, verdict?: Attempt['verdict']) => void;

/** Distinct attempts. Each verdict has its own bound, so that no flood can hide a violation. */
export class AttemptSet {
  /** Made at the first attempt, which most calls never see. */
  #byVerdict: Record<Attempt['verdict'], Map<string, Attempt>> | undefined;
  readonly #overflowed: Attempt['verdict'][] = [];

  /** `onFull` hears of the first attempt of each verdict that is not kept. */
  constructor(
    private readonly limit = ATTEMPT_LIMITS.call,
    private readonly onFull?: (verdict: Attempt['verdict']) => void,
  ) {}

  /** Whether the attempt is new and was kept. */
  add(attempt: Attempt): boolean {
    this.#byVerdict ??= { violation: new Map(), observed: new Map(), blocked: new Map() };
    const known = this.#byVerdict[attempt.verdict];
    const key = `${attempt.endpoint} ${attempt.reason}`;
    if (known.has(key) || this.#overflowed.includes(attempt.verdict)) return false;
    if (known.size >= this.limit) {
      this.#overflowed.push(attempt.verdict);
      this.onFull?.(attempt.verdict);
      return false;
    }
    known.set(key, attempt);
    return true;
  }

  list(): Attempt[] {
    if (this.#byVerdict === undefined) return [];
    return Object.values(this.#byVerdict).flatMap((known) => [...known.values()]);
  }
}

/** The calls in flight in one instance. What is open is the union of what they open. */
export class Windows {
  #calls: readonly CallRecord[] = [];
  readonly #told = new AttemptSet(ATTEMPT_LIMITS.instance, (verdict) =>
    this.standing.onTooMany?.(verdict, ATTEMPT_LIMITS.instance),
  );
  #always: readonly Grant[];
  #blocked: readonly string[];
  #mode: GuardMode;
  #rules: EgressRules | undefined;

  constructor(private readonly standing: Standing) {
    this.#always = grantsOf(standing.always);
    this.#blocked = standing.blocked;
    this.#mode = standing.mode;
  }

  /** The same object until a call begins or ends, or the mode changes. */
  get rules(): EgressRules {
    if (this.#rules) return this.#rules;
    const blocked = this.#blocked;
    const calls = this.#calls;
    const modes = calls.length === 0 ? [this.#mode] : calls.map((call) => call.mode);
    const open = [
      ...this.#always,
      ...calls.flatMap(({ opens }) => grantsOf(opens.declared, opens.endpoints)),
    ];
    return (this.#rules = { open, blocked, observing: modes.includes('observe') });
  }

  setMode(mode: GuardMode): void {
    this.#mode = mode;
    this.#rules = undefined;
  }

  setEndpoints(always: readonly string[], blocked: readonly string[]): void {
    [this.#always, this.#blocked, this.#rules] = [grantsOf(always), blocked, undefined];
  }

  begin(opens: CallRecord['opens'], mode: GuardMode): CallRecord {
    const exact = this.#calls.length === 0;
    for (const other of this.#calls) other.exact = false;
    const attempts = new AttemptSet(ATTEMPT_LIMITS.call, () => (call.complete = false));
    const call: CallRecord = { opens, mode, exact, complete: true, contacted: new Set(), attempts };
    this.#calls = [...this.#calls, call];
    this.#rules = undefined;
    return call;
  }

  end(call: CallRecord): void {
    this.#calls = this.#calls.filter((it) => it !== call);
    this.#rules = undefined;
  }

  /** Notes that data may flow to an endpoint, and that it was only observed if nothing declares it. */
  contact(endpoint: string): void {
    for (const call of this.#calls) {
      if (call.contacted.size < CONTACT_LIMIT) call.contacted.add(endpoint);
      else if (!call.contacted.has(endpoint)) call.complete = false;
    }
    if (decide(endpoint, this.rules).kind !== 'declared') {
      this.reporter()(endpoint, 'not declared', 'observed');
    }
  }

  /** `misuse` is of an open endpoint, which no grant would put right. */
  reporter(of: 'undeclared' | 'misuse' = 'undeclared'): Report {
    const calls = this.#calls;
    const enforced = (of === 'undeclared' ? this.standing.undeclared : undefined) ?? 'violation';
    const usual = this.rules.observing ? 'observed' : enforced;
    return (endpoint, reason, verdict = usual) => {
      const attempt = { endpoint, reason, verdict };
      for (const call of calls) call.attempts.add(attempt);
      if (this.#told.add(attempt)) this.standing.onAttempt(attempt);
    };
  }
}
