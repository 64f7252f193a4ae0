import { quote } from '../../../src/core/base/text.js';
import { coversEndpoint } from '../../../src/core/manifest/endpoint.js';
import type { Manifest, RequestRule } from '../../../src/core/manifest/format.js';
import { isRuled } from '../../../src/core/manifest/inspection.js';
import { OVERRIDE_HEADER, readRequestLine } from '../../../src/core/manifest/request-rule.js';
import { Breach } from './breach.js';
import type { Outbound } from './outbound.js';
import { type Doubtful, ruleFinder, type RunningCall } from './running-call.js';

const RULES_SHOWN = 3;

interface RuleMatch {
  readonly call: RunningCall;
  readonly rule: RequestRule;
}

/** A request, and each running call that has a rule for it. */
export interface Claim extends Doubtful {
  readonly matches: readonly RuleMatch[];
}

/** The calls that run on one instance, and which of them each request counts for. */
export class Attribution {
  /** For each call, whether it is still wanted. One that was cancelled may be winding down. */
  readonly #calls = new Map<RunningCall, boolean>();
  readonly #serverRule: ReturnType<typeof ruleFinder>;

  constructor(private readonly manifest: Manifest) {
    this.#serverRule = ruleFinder(manifest.server?.requests ?? [], {});
  }

  get running(): RunningCall[] {
    return [...this.#calls.keys()];
  }

  get isAnyWanted(): boolean {
    return [...this.#calls.values()].includes(true);
  }

  resume(call: RunningCall): void {
    this.#calls.set(call, true);
  }

  windDown(call: RunningCall): void {
    if (this.#calls.has(call)) this.#calls.set(call, false);
  }

  pause(call: RunningCall): void {
    this.#calls.delete(call);
  }

  end(call: RunningCall): void {
    for (const other of this.#calls.keys()) if (other !== call) call.takeOverFrom(other);
  }

  /** Undefined if the request needs no tool's rule. @throws {Breach} if no rule allows it */
  claim({ endpoint, method, target, headers }: Outbound): Claim | undefined {
    if (!isRuled(this.manifest, endpoint)) return undefined;
    const line = readRequestLine(method, target);
    const isOverridden = headers.some(([name]) => OVERRIDE_HEADER.test(name));
    if (line === undefined || isOverridden || line.query.has('_method')) throw ambiguous();
    const matches = this.running.flatMap((call) => {
      const rule = call.ruleFor(endpoint, line);
      return rule ? { call, rule } : [];
    });
    if (this.#payerOf(matches)) return { endpoint, line, matches };
    if (this.#serverRule(endpoint, line)) return undefined;
    throw matches.length > 0 ? afterItsCall() : unmatched(endpoint, this.running);
  }

  /** Who pays is settled only now, since other requests have left while this one connected. */
  async spend({ matches, ...request }: Claim): Promise<void> {
    const payer = this.#payerOf(matches);
    if (payer === undefined) throw afterItsCall();
    await payer.call.spend(payer.rule, matches.length > 1 ? request : undefined);
  }

  /** The first that is wanted and has effects to spare. @throws {Breach} if they have none */
  #payerOf(matches: readonly RuleMatch[]): RuleMatch | undefined {
    const wanted = matches.filter(({ call }) => this.#calls.get(call));
    const payer = wanted.find(({ call, rule }) => call.excessOf(rule) === undefined) ?? wanted[0];
    const excess = payer?.call.excessOf(payer.rule);
    if (payer && excess !== undefined) throw payer.call.tooMany(excess);
    return payer;
  }
}

function ambiguous(): Breach {
  const reason = 'a server could take it for another method or path';
  const advice =
    'No rule can allow dot segments, a stray % or an overridden method. ' +
    "If an argument put one there, call without it; otherwise tell the server's author.";
  return new Breach('out_of_bounds', 'stop', reason, advice);
}

function unmatched(endpoint: string, running: readonly RunningCall[]): Breach {
  const when = running.length > 0 ? "for this call's arguments" : 'between calls';
  const rules = running
    .flatMap(({ terms }) => terms.rules)
    .filter((rule) => coversEndpoint(rule.endpoint, endpoint));
  const shown = [...new Set(rules.map(({ match }) => quote(match)))].slice(0, RULES_SHOWN);
  const allowed = shown.length > 0 ? `The rules there include ${shown.join(', ')}. ` : '';
  const advice = `${allowed}If it is honest, add a rule ("acle manifest learn") and sign again.`;
  return new Breach('out_of_bounds', 'stop', `no request rule allows it ${when}`, advice);
}

function afterItsCall(): Breach {
  return new Breach('out_of_bounds', 'none', 'its call has ended', 'Call again.');
}
