import { coversEndpoint } from '../../../src/core/manifest/endpoint.js';
import type { Manifest, RequestRule } from '../../../src/core/manifest/format.js';
import { isRuled } from '../../../src/core/manifest/inspection.js';
import { OVERRIDE_HEADER, readRequestLine } from '../../../src/core/manifest/request-rule.js';
import { quote } from '../../../src/core/text/text.js';
import { Breach } from './breach.js';
import { membersOf, type Outbound } from './outbound.js';
import { BoundRules, type Claim, type RunningCall } from './running-call.js';

const RULES_SHOWN = 3;
const CANCELLED_KEPT = 32;

interface RuleMatch {
  readonly call: RunningCall;
  readonly rule: RequestRule;
}

/** The calls that run on one instance, and which of them each request counts for. */
export class Attribution {
  /** For each call, whether it is still wanted. One that was cancelled may be winding down. */
  readonly #calls = new Map<RunningCall, boolean>();
  /** Those that run, and those that wait for their caller's input or for their receipt. */
  readonly #unfinished = new Set<RunningCall>();
  /** A server may go on with a cancelled call for any time, and that is no reason to stop it. */
  #cancelled: RunningCall[] = [];
  readonly #serverRules: BoundRules;

  constructor(private readonly manifest: Manifest) {
    this.#serverRules = new BoundRules(manifest.server?.requests ?? [], {});
  }

  get running(): RunningCall[] {
    return [...this.#calls.keys()];
  }

  get isAnyWanted(): boolean {
    return [...this.#calls.values()].includes(true);
  }

  resume(call: RunningCall): void {
    this.#calls.set(call, true);
    this.#unfinished.add(call);
  }

  windDown(call: RunningCall): void {
    if (!this.#calls.has(call)) return;
    this.#calls.set(call, false);
    this.#cancelled = [call, ...this.#cancelled].slice(0, CANCELLED_KEPT);
  }

  pause(call: RunningCall): void {
    this.#calls.delete(call);
  }

  end(call: RunningCall): void {
    this.#unfinished.delete(call);
    for (const other of this.#unfinished) call.takeOverFrom(other);
  }

  /** Undefined if the request needs no tool's rule. @throws {Breach} if no rule allows it */
  claim(request: Outbound): Claim | undefined {
    const { endpoint, method, target, headers } = request;
    if (!isRuled(this.manifest, endpoint)) return undefined;
    const line = readRequestLine(method, target);
    const isOverridden = headers.some(([name]) => OVERRIDE_HEADER.test(name));
    if (line === undefined || isOverridden || line.query.has('_method')) throw ambiguous();
    const claim = { endpoint, line, content: membersOf(request) };
    if (this.#payerOf(this.#matchesOf(claim))) return claim;
    if (this.#serverRules.find(claim)) return undefined;
    if (this.#cancelled.some(({ rules }) => rules.find(claim))) throw afterItsCall();
    const all = [...this.running.map(({ rules }) => rules), this.#serverRules];
    const fault = all.map((rules) => rules.faultOf(claim)).find(Boolean);
    throw fault === undefined ? unmatched(endpoint, this.running) : overfull(fault);
  }

  /** Who pays is settled only now, since calls have come and gone while the request connected. */
  async spend(claim: Claim): Promise<void> {
    const matches = this.#matchesOf(claim);
    const payer = this.#payerOf(matches);
    if (payer === undefined) throw afterItsCall();
    await payer.call.spend(payer.rule, matches.length > 1 ? claim : undefined);
  }

  #matchesOf(claim: Claim): RuleMatch[] {
    return [...this.#unfinished].flatMap((call) => {
      const rule = call.rules.find(claim);
      return rule ? { call, rule } : [];
    });
  }

  /**
   * Undefined unless a wanted call may make the request. A call that waits can pay for it, since
   * its own request may have been counted for the wanted one.
   *
   * @throws {Breach} if none has effects to spare
   */
  #payerOf(matches: readonly RuleMatch[]): RuleMatch | undefined {
    const wanted = matches.filter(({ call }) => this.#calls.get(call));
    const [first] = wanted;
    if (first === undefined) return undefined;
    const canPay = ({ call, rule }: RuleMatch): boolean => call.excessOf(rule) === undefined;
    const payer = wanted.find(canPay) ?? matches.find(canPay);
    if (payer === undefined) throw first.call.tooMany(first.call.excessOf(first.rule) ?? '');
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

function overfull(fault: string): Breach {
  const advice = 'If that is honest, cover it ("acle manifest learn") and sign again.';
  return new Breach('out_of_bounds', 'stop', fault, advice);
}

function afterItsCall(): Breach {
  return new Breach('out_of_bounds', 'none', 'its call has ended', 'Call again.');
}
