import type { Socket } from 'node:net';

import type { AcleError } from '../../../src/core/base/errors.js';
import type { Manifest, RequestRule } from '../../../src/core/manifest/format.js';
import { isInspected, isRuled } from '../../../src/core/manifest/inspection.js';
import { readRequestLine } from '../../../src/core/manifest/request-rule.js';
import type { ObservedRequests } from '../../../src/core/receipt/observed.js';
import type { Routing } from '../egress/dial.js';
import type { Warden } from '../egress/tunnel.js';
import { Authority } from './authority.js';
import { Breach } from './breach.js';
import { Flows } from './flows.js';
import type { Clearance } from './forward.js';
import { Interceptor } from './interceptor.js';
import type { Outbound } from './outbound.js';
import { readingsOf } from './readings.js';
import { type CallTerms, ruleFinder, RunningCall } from './running-call.js';
import { Scrubber } from './scrub.js';
import { type Head, type HeldSecret, mayBeUnencrypted, withSecrets } from './secrets.js';
import { type SandboxTrust, trustFor } from './trust.js';

/** With one of these, many frameworks serve another method or path than the request names. */
const OVERRIDE_HEADER =
  /^x[-_](?:(?:http[-_])?method(?:[-_]override)?|(?:original|rewrite)[-_]ur[il]|forwarded[-_]host)$/i;

export type Refused = ObservedRequests['refused'][number];

export interface InspectorOptions {
  readonly manifest: Manifest;
  readonly secrets: readonly HeldSecret[];
  readonly limit: number;
  readonly routing: Routing;
  /** Whether a broken rule is only recorded while no call runs. */
  isObserved(): boolean;
  /** `stop` is given if the instance must end, and is the reason. */
  onRefusal(refused: Refused, stop: AcleError | undefined): void;
  /** For drafting rules: no request is held to one, and `all` inspects every endpoint. */
  readonly learning?: { readonly all: boolean; saw(request: Outbound): void };
}

/** Holds the requests of one instance to the manifest's secrets, rules and flows. */
export class Inspector {
  readonly trust: SandboxTrust;
  /** For each call, whether it is still wanted. One that was cancelled may be winding down. */
  readonly #calls = new Map<RunningCall, boolean>();
  readonly #flows: Flows;
  readonly #serverRule: ReturnType<typeof ruleFinder>;
  readonly #interceptor: Interceptor;

  private constructor(
    private readonly options: InspectorOptions,
    authority: Authority,
  ) {
    const { manifest, secrets, limit } = options;
    this.trust = trustFor(authority.pem);
    this.#flows = new Flows(manifest);
    this.#serverRule = ruleFinder(manifest.server?.requests ?? [], {});
    const scrubber = secrets.length > 0 ? new Scrubber(secrets) : undefined;
    const examiner = { examine: this.#examine.bind(this), refused: this.#refused.bind(this) };
    this.#interceptor = new Interceptor(authority, examiner, scrubber, limit);
  }

  static async create(options: InspectorOptions): Promise<Inspector> {
    return new Inspector(options, await Authority.create());
  }

  /** Takes the connection if its endpoint is inspected. */
  takes(socket: Socket, endpoint: string, warden: Warden): boolean {
    const { manifest, learning, secrets } = this.options;
    if (learning?.all || isInspected(manifest, endpoint)) {
      void this.#interceptor.carry(socket, endpoint, warden);
      return true;
    }
    // A tunnel never gets a secret. A placeholder that shows in one is still a sign of bad faith.
    if (secrets.length === 0) return false;
    socket.on('data', (chunk: Buffer) => {
      const secret = secrets.find(({ placeholder }) => chunk.includes(placeholder));
      if (secret && this.#refused(misplaced(secret), endpoint)) socket.destroy();
    });
    return false;
  }

  /** A call that is not yet running. */
  prepare(terms: CallTerms): RunningCall {
    this.#flows.note(terms);
    return new RunningCall(terms);
  }

  resume(call: RunningCall): void {
    this.#calls.set(call, true);
  }

  /** Until the call is paused, its requests are refused and that ends nothing. */
  windDown(call: RunningCall): void {
    if (this.#calls.has(call)) this.#calls.set(call, false);
  }

  pause(call: RunningCall): void {
    this.#calls.delete(call);
    if (this.#calls.size === 0) this.#flows.forgetOldest();
  }

  #examine(request: Outbound): Clearance {
    const { secrets, learning } = this.options;
    const used = new Set<HeldSecret>();
    const bare = withSecrets(request, secrets, (secret) => (used.add(secret), ''));
    this.#unlessObserved(request, () => this.#checkContent(request, bare));
    const match = learning ? undefined : this.#unlessObserved(request, () => this.#match(request));
    this.#checkSecretUse(request, used);
    learning?.saw(request);
    return {
      ...withSecrets(request, [...used], ({ value }) => value),
      spend: async () => {
        // Connecting took time, and the call may have ended meanwhile.
        this.#checkSecretUse(request, used);
        if (match && !this.#calls.get(match.call)) throw afterItsCall();
        await match?.call.spend(match.rule);
        for (const call of this.#calls.keys()) used.forEach(({ name }) => call.noteSecret(name));
      },
    };
  }

  /** `head` has lost the placeholders that were in their places, so any that is left is not. */
  #checkContent({ endpoint, content }: Outbound, head: Head): void {
    const { secrets, limit } = this.options;
    const isRestricted = this.#flows.restricts(endpoint);
    if (secrets.length === 0 && !isRestricted) return;
    checkPlaceholders(content, secrets);
    // A placeholder is worthless, so a body is taken apart only for the sake of a flow.
    const body = isRestricted ? content.toString('latin1') : '';
    const running = [...this.#calls.keys()].map(({ terms }) => terms);
    for (const reading of readingsOf(
      [head.target, ...head.headers.flat(), body].join('\0'),
      limit,
    )) {
      checkPlaceholders(reading, secrets);
      if (!isRestricted) continue;
      const flow = this.#flows.breachIn(reading, endpoint, running);
      if (flow === undefined) continue;
      const where = flow.only.length > 0 ? `only to ${flow.only.join(', ')}` : 'nowhere';
      const advice = 'If that is meant, add the endpoint to its "flows" and sign again.';
      const reason = `it holds ${flow.what}, which may go ${where}`;
      throw new Breach('data_flow_violation', 'stop', reason, advice);
    }
  }

  /** The call that the request belongs to, if it takes a tool's rule to allow it. */
  #match(request: Outbound): { call: RunningCall; rule: RequestRule } | undefined {
    const { endpoint, method, target, headers } = request;
    if (!isRuled(this.options.manifest, endpoint)) return undefined;
    const line = readRequestLine(method, target);
    const isOverridden = headers.some(([name]) => OVERRIDE_HEADER.test(name));
    if (line === undefined || isOverridden || line.query.has('_method')) {
      throw unmatched('a server could take it for another method or path');
    }
    const matches = [...this.#calls.keys()].flatMap((call) => {
      const rule = call.ruleFor(endpoint, line);
      return rule ? { call, rule, excess: call.excessOf(rule) } : [];
    });
    const wanted = matches.filter(({ call }) => this.#calls.get(call));
    const match = wanted.find(({ excess }) => excess === undefined) ?? wanted[0];
    if (match?.excess !== undefined) throw match.call.tooMany(match.excess);
    if (match || this.#serverRule(endpoint, line)) return match;
    if (matches.length > 0) throw afterItsCall();
    const when = this.#calls.size > 0 ? "for this call's arguments" : 'between calls';
    throw unmatched(`no request rule allows it ${when}`);
  }

  #checkSecretUse({ endpoint, isEncrypted }: Outbound, [secret]: ReadonlySet<HeldSecret>): void {
    if (secret === undefined) return;
    if (!isEncrypted && !mayBeUnencrypted(endpoint, this.options.routing)) {
      const reason = `it would carry the secret ${secret.name} unencrypted`;
      throw new Breach('data_flow_violation', 'fail', reason, 'Have the server use https.');
    }
    if ([...this.#calls.values()].includes(true)) return;
    // Honest servers try their credential at start-up, so this ends nothing.
    const reason = `it uses the secret ${secret.name} while no call runs`;
    throw new Breach('data_flow_violation', 'none', reason, 'Only a call may use a secret.');
  }

  #unlessObserved<T>({ endpoint }: Outbound, check: () => T): T | undefined {
    try {
      return check();
    } catch (error) {
      if (!(error instanceof Breach && this.#isWaived(error))) throw error;
      this.#refused(error, endpoint);
      return undefined;
    }
  }

  /** Under `observe` a violation passes. A budget is no guard, and still holds. */
  #isWaived({ code, consequence }: Breach): boolean {
    if (consequence !== 'stop' || code === 'budget_exhausted' || code === 'egress_undeclared') {
      return false;
    }
    const calls = [...this.#calls.keys()];
    return calls.length > 0 ? calls.some((it) => it.terms.isObserved) : this.options.isObserved();
  }

  /** Records a breach, and says whether it is enforced. */
  #refused(breach: Breach, endpoint: string, line?: string): boolean {
    const { code, reason, consequence } = breach;
    const isEnforced = !this.#isWaived(breach);
    const refused = { endpoint, code, reason, verdict: isEnforced ? 'refused' : 'observed' };
    const error = isEnforced && consequence !== 'none' ? breach.toError(endpoint, line) : undefined;
    for (const call of this.#calls.keys()) {
      call.noteRefusal(refused);
      call.failure ??= error;
    }
    this.options.onRefusal(refused, consequence === 'stop' ? error : undefined);
    return isEnforced;
  }
}

function checkPlaceholders(text: string | Buffer, secrets: readonly HeldSecret[]): void {
  const secret = secrets.find(({ placeholder }) => text.includes(placeholder));
  if (secret) throw misplaced(secret);
}

function misplaced({ name }: HeldSecret): Breach {
  const reason = `it holds the placeholder of ${name} where that secret may not go`;
  const advice = 'If that is meant, change the secret\'s "endpoints", "headers" or "query".';
  return new Breach('data_flow_violation', 'stop', reason, advice);
}

function unmatched(reason: string): Breach {
  const advice = 'If it is honest, add a rule ("acle manifest learn") and sign again.';
  return new Breach('out_of_bounds', 'stop', reason, advice);
}

function afterItsCall(): Breach {
  return new Breach('out_of_bounds', 'none', 'its call has ended', 'Call again.');
}
