import { isDeepStrictEqual } from 'node:util';

import { type AcleError, asAcleError } from '../../../src/core/errors/errors.js';
import { type JsonObject, own } from '../../../src/core/json/json.js';
import { coversEndpoint } from '../../../src/core/manifest/endpoint.js';
import type { RequestRule } from '../../../src/core/manifest/format.js';
import { type Content, contentFault } from '../../../src/core/manifest/request-content.js';
import { bindRule, type RequestLine } from '../../../src/core/manifest/request-rule.js';
import type { ObservedRequests } from '../../../src/core/receipt/receipt.js';
import { withDefaults } from '../../../src/core/schema/argument.js';
import { quote } from '../../../src/core/text/text.js';
import { Breach } from './breach.js';
import type { Arguments } from './flows.js';

const MAX_REFUSALS = 20;
const MAX_DOUBTFUL = 64;

export type Effects = Readonly<Record<string, number>>;

export interface CallTerms extends Arguments {
  readonly rules: readonly RequestRule[];
  /** The most of each effect that one call may have. */
  readonly effects: Effects;
  /** Whether a broken rule or flow is only recorded. */
  readonly isObserved: boolean;
  /** Draws on the caller's budgets. @throws `budget_exhausted` */
  charge(effects: Effects): Promise<void>;
}

/** A request that takes a rule to allow it. */
export interface Claim {
  readonly endpoint: string;
  readonly line: RequestLine;
  readonly content: Content;
}

/** Some rules, as one call's arguments fill them in. */
export class BoundRules {
  readonly #bound: { rule: RequestRule; matches: (line: RequestLine) => boolean }[];
  /** A request is looked up again once it has connected, and its content is compared only once. */
  readonly #faults = new WeakMap<Claim, [RequestRule, string | undefined][]>();

  /** @param filled the arguments with their defaults, which a body may hold */
  constructor(
    rules: readonly RequestRule[],
    args: JsonObject,
    private readonly filled = args,
  ) {
    this.#bound = rules.map((rule) => ({ rule, matches: bindRule(rule.match, args) }));
  }

  /** The first rule that allows a request. */
  find(claim: Claim): RequestRule | undefined {
    return this.#candidates(claim).find(([, fault]) => fault === undefined)?.[0];
  }

  /** For a request that no rule allows: what is wrong with its content, if its line has a rule. */
  faultOf(claim: Claim): string | undefined {
    return this.#candidates(claim)[0]?.[1];
  }

  #candidates(claim: Claim): [RequestRule, string | undefined][] {
    const { endpoint, line, content } = claim;
    const found =
      this.#faults.get(claim) ??
      this.#bound
        .filter(({ rule, matches }) => coversEndpoint(rule.endpoint, endpoint) && matches(line))
        .map(({ rule }): [RequestRule, string | undefined] => [
          rule,
          contentFault(rule, content, this.filled),
        ]);
    this.#faults.set(claim, found);
    return found;
  }
}

/** What one call may request, and what it has. */
export class RunningCall {
  readonly rules: BoundRules;
  /** The first refusal that fails the call. */
  failure: AcleError | undefined;
  readonly #sent = new Map<RequestRule, number>();
  readonly #effects = new Map<string, number>();
  readonly #refused: ObservedRequests['refused'] = [];
  readonly #secrets = new Set<string>();
  /** Of the requests counted here, those that another call could have made. */
  readonly #doubtful = new Map<Claim, RequestRule>();

  constructor(
    readonly terms: CallTerms,
    inputSchema: JsonObject = {},
  ) {
    const { rules, arguments: args } = terms;
    this.rules = new BoundRules(rules, args, withDefaults(inputSchema, args));
  }

  /** The effect of which this request would be one too many. */
  excessOf({ effects = {} }: RequestRule): string | undefined {
    return Object.entries(effects).find(
      ([name, count]) =>
        (this.#effects.get(name) ?? 0) + count > (own(this.terms.effects, name) ?? 0),
    )?.[0];
  }

  /**
   * For a request that was found to be no excess in this same turn. It counts before the ledger is
   * asked, so that two at once can't share the last one.
   */
  async spend(rule: RequestRule, doubtful?: Claim): Promise<void> {
    this.#count(rule, 1);
    try {
      if (rule.effects) await this.terms.charge(rule.effects);
    } catch (error) {
      this.#count(rule, -1);
      const { code, message } = asAcleError(error);
      throw new Breach(code, 'fail', "the caller's budget could not be charged for it", message);
    }
    if (doubtful && rule.effects && this.#doubtful.size < MAX_DOUBTFUL) {
      this.#doubtful.set(doubtful, rule);
    }
  }

  /**
   * For a call that ends with effects to spare. A request that it could have made, and that was
   * counted for another call, was most likely its own, and the other has yet to make one.
   */
  takeOverFrom(other: RunningCall): void {
    for (const [request, theirs] of other.#doubtful) {
      const rule = this.rules.find(request);
      if (rule === undefined || this.excessOf(rule) !== undefined) continue;
      // Equal effects mean that the ledger was charged the same.
      if (!isDeepStrictEqual(rule.effects, theirs.effects)) continue;
      other.#doubtful.delete(request);
      other.#count(theirs, -1);
      this.#count(rule, 1);
    }
  }

  tooMany(effect: string): Breach {
    const { tool, effects } = this.terms;
    const reason = `a call of ${quote(tool)} may have only ${own(effects, effect) ?? 0} × ${quote(effect)}`;
    const advice = 'If it needs more, raise its "effects" and sign again.';
    return new Breach('budget_exhausted', 'stop', reason, advice);
  }

  noteSecret(name: string): void {
    this.#secrets.add(name);
  }

  noteRefusal(refusal: ObservedRequests['refused'][number]): void {
    if (this.#refused.length < MAX_REFUSALS) this.#refused.push(refusal);
  }

  /** Rules stand for the requests, whose paths may hold arguments. */
  get observed(): ObservedRequests {
    const sent = [...this.#sent].filter(([, count]) => count > 0);
    return {
      sent: sent.map(([{ endpoint, match }, count]) => ({ endpoint, match, count })),
      effects: Object.fromEntries([...this.#effects].filter(([, count]) => count > 0)),
      secrets: [...this.#secrets],
      refused: [...this.#refused],
    };
  }

  #count(rule: RequestRule, step: 1 | -1): void {
    this.#sent.set(rule, (this.#sent.get(rule) ?? 0) + step);
    for (const [name, count] of Object.entries(rule.effects ?? {})) {
      this.#effects.set(name, (this.#effects.get(name) ?? 0) + step * count);
    }
  }
}
