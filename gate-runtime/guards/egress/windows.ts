import type { GuardMode } from '../../../src/core/policy/boundary.js';
import { decide, type Grant, grantsOf, type Terms } from './decide.js';
import { type Attempt, AttemptSet } from './journal.js';

const CONTACT_LIMIT = 1024;

/** What one call opened, and what happened while it ran. */
export interface CallRecord {
  readonly grants: readonly Grant[];
  readonly mode: GuardMode;
  readonly contacted: Set<string>;
  readonly attempts: AttemptSet;
  exact: boolean;
}

interface Standing {
  readonly always: readonly string[];
  readonly blocked: readonly string[];
  readonly mode: GuardMode;
  onAttempt(attempt: Attempt): void;
}

/** Reports an attempt under the mode, and to the calls, of the moment at which it was made. */
export type Report = (endpoint: string, reason: string, verdict?: Attempt['verdict']) => void;

/** The calls in flight in one instance. What is open is the union of what they open. */
export class Windows {
  readonly #calls = new Set<CallRecord>();
  readonly #told = new AttemptSet();
  readonly #always: readonly Grant[];
  #mode: GuardMode;
  #terms: Terms | undefined;

  constructor(private readonly standing: Standing) {
    this.#always = grantsOf(standing.always);
    this.#mode = standing.mode;
  }

  /** The same object until a call begins or ends, or the mode changes. */
  get terms(): Terms {
    if (this.#terms) return this.#terms;
    const { blocked } = this.standing;
    const calls = [...this.#calls];
    const modes = calls.length === 0 ? [this.#mode] : calls.map((call) => call.mode);
    const open = [...this.#always, ...calls.flatMap((call) => call.grants)];
    return (this.#terms = { open, blocked, observing: modes.includes('observe') });
  }

  setMode(mode: GuardMode): void {
    this.#mode = mode;
    this.#terms = undefined;
  }

  begin(grants: readonly Grant[], mode: GuardMode): CallRecord {
    const exact = this.#calls.size === 0;
    for (const other of this.#calls) other.exact = false;
    const call = { grants, mode, exact, contacted: new Set<string>(), attempts: new AttemptSet() };
    this.#calls.add(call);
    this.#terms = undefined;
    return call;
  }

  end(call: CallRecord): void {
    this.#calls.delete(call);
    this.#terms = undefined;
  }

  /** Notes that data may flow to an endpoint, and that it was only observed if nothing declares it. */
  contact(endpoint: string): void {
    for (const { contacted } of this.#calls) {
      if (contacted.size < CONTACT_LIMIT) contacted.add(endpoint);
    }
    if (decide(endpoint, this.terms).kind !== 'declared') {
      this.reporter()(endpoint, 'not declared', 'observed');
    }
  }

  reporter(): Report {
    const calls = [...this.#calls];
    const usual = this.terms.observing ? 'observed' : 'violation';
    return (endpoint, reason, verdict = usual) => {
      const attempt = { endpoint, reason, verdict };
      for (const call of calls) call.attempts.add(attempt);
      if (this.#told.add(attempt)) this.standing.onAttempt(attempt);
    };
  }
}
