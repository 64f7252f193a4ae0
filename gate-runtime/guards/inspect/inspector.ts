import type { Socket } from 'node:net';

import type { AcleError } from '../../../src/core/errors/errors.js';
import { objectOf } from '../../../src/core/json/json.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { isInspected } from '../../../src/core/manifest/inspection.js';
import { inputSchemasOf } from '../../../src/core/manifest/pinned.js';
import type { ObservedRequests } from '../../../src/core/receipt/receipt.js';
import type { Routing } from '../egress/dial.js';
import type { ConnectionGuard } from '../egress/tunnel.js';
import { Attribution } from './attribution.js';
import { Authority } from './authority.js';
import { Breach, lineOf, shownLine } from './breach.js';
import { Flows } from './flows.js';
import type { Clearance } from './forward.js';
import { Interceptor } from './interceptor.js';
import type { Header, Outbound } from './outbound.js';
import { readingsOf } from './readings.js';
import { type CallTerms, RunningCall } from './running-call.js';
import { type Head, type HeldSecret, mayBeUnencrypted, Scrubber, withSecrets } from './secrets.js';
import { type SandboxTrust, trustFor } from './trust.js';

const USUAL =
  /^(?:application\/(?:json|x-www-form-urlencoded|octet-stream)|text\/plain)(?:; ?charset=utf-8)?$/i;

export type Refused = ObservedRequests['refused'][number];

export interface InspectorOptions {
  readonly manifest: Manifest;
  readonly secrets: readonly HeldSecret[];
  readonly limit: number;
  readonly routing: Routing;
  /** Whether a broken rule is only recorded while no call runs. */
  isObserved(): boolean;
  /** `stop` is why the instance must end, if it must. `request` is for the operator's log alone. */
  onRefusal(refused: Refused, stop: AcleError | undefined, request?: string): void;
  /** For drafting rules: no request is held to one, and `all` inspects every endpoint. */
  readonly learning?: { readonly all: boolean; saw(request: Outbound): void };
}

/** Holds the requests of one instance to the manifest's secrets, rules and flows. */
export class Inspector {
  readonly trust: SandboxTrust;
  readonly #flows: Flows;
  readonly #calls: Attribution;
  readonly #interceptor: Interceptor;

  private constructor(
    private readonly options: InspectorOptions,
    authority: Authority,
  ) {
    const { manifest, secrets, limit } = options;
    this.trust = trustFor(authority.pem);
    this.#flows = new Flows(manifest);
    this.#calls = new Attribution(manifest);
    const scrubber = secrets.length > 0 ? new Scrubber(secrets) : undefined;
    const examiner = { examine: this.#examine.bind(this), refused: this.#refused.bind(this) };
    this.#interceptor = new Interceptor(authority, examiner, scrubber, limit);
  }

  static async create(options: InspectorOptions): Promise<Inspector> {
    return new Inspector(options, await Authority.create());
  }

  /** Takes the connection if its endpoint is inspected. */
  takes(socket: Socket, endpoint: string, guard: ConnectionGuard): boolean {
    const { manifest, learning, secrets } = this.options;
    if (learning?.all || isInspected(manifest, endpoint)) {
      void this.#interceptor.carry(socket, endpoint, guard);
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
    return new RunningCall(terms, objectOf(inputSchemasOf(this.options.manifest)(terms.tool)));
  }

  resume(call: RunningCall): void {
    this.#calls.resume(call);
  }

  /** Until the call is paused, its requests are refused and that ends nothing. */
  windDown(call: RunningCall): void {
    this.#calls.windDown(call);
  }

  pause(call: RunningCall): void {
    this.#calls.pause(call);
    if (this.#calls.running.length === 0) this.#flows.forgetOldest();
  }

  /** The call will not resume. What it has `observed` is final after this. */
  end(call: RunningCall): void {
    this.#calls.end(call);
  }

  #examine(request: Outbound): Clearance {
    const { secrets, learning } = this.options;
    const used = new Set<HeldSecret>();
    const bare = withSecrets(request, secrets, (secret) => (used.add(secret), ''));
    const { endpoint, method, target } = request;
    this.#unlessObserved(() => this.#checkContent(request, bare), endpoint);
    const line = lineOf(method, target);
    const claim = learning
      ? undefined
      : this.#unlessObserved(() => this.#calls.claim(request), endpoint, line);
    this.#checkSecretUse(request, used);
    learning?.saw(request);
    return {
      ...withSecrets(request, [...used], ({ value }) => value),
      spend: async () => {
        // Connecting took time, and the call may have ended meanwhile.
        this.#checkSecretUse(request, used);
        if (claim) await this.#calls.spend(claim);
        for (const call of this.#calls.running) used.forEach(({ name }) => call.noteSecret(name));
      },
    };
  }

  /** `head` has lost the placeholders that were in their places, so any that is left is not. */
  #checkContent({ endpoint, body, content }: Outbound, head: Head): void {
    const { secrets, limit } = this.options;
    const isRestricted = this.#flows.restricts(endpoint);
    if (secrets.length === 0 && !isRestricted) return;
    checkPlaceholders(content, secrets);
    // A placeholder is worthless, so a body is taken apart only for the sake of a flow.
    const words = [head.target, ...head.headers.filter(isTelling).flat(), ''].join('\0');
    // A compressed body also has fields of its own, such as a file name.
    const bodies = isRestricted ? new Set([content, body]) : [];
    const sent = Buffer.concat([Buffer.from(words, 'latin1'), ...bodies]);
    const running = this.#calls.running.map(({ terms }) => terms);
    for (const reading of readingsOf(sent, limit)) {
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

  #checkSecretUse({ endpoint, isEncrypted }: Outbound, [secret]: ReadonlySet<HeldSecret>): void {
    if (secret === undefined) return;
    if (!isEncrypted && !mayBeUnencrypted(endpoint, this.options.routing)) {
      const reason = `it would carry the secret ${secret.name} unencrypted`;
      throw new Breach('data_flow_violation', 'fail', reason, 'Have the server use https.');
    }
    if (this.#calls.isAnyWanted) return;
    // Honest servers try their credential at start-up, so this ends nothing.
    const reason = `it uses the secret ${secret.name} while no call runs`;
    throw new Breach('data_flow_violation', 'none', reason, 'Only a call may use a secret.');
  }

  #unlessObserved<T>(check: () => T, endpoint: string, line?: string): T | undefined {
    try {
      return check();
    } catch (error) {
      if (!(error instanceof Breach && this.#isWaived(error))) throw error;
      this.#refused(error, endpoint, line);
      return undefined;
    }
  }

  /** Under `observe` a violation passes. A budget is no guard, and still holds. */
  #isWaived({ code, consequence }: Breach): boolean {
    if (consequence !== 'stop' || code === 'budget_exhausted' || code === 'egress_undeclared') {
      return false;
    }
    const calls = this.#calls.running;
    return calls.length > 0 ? calls.some((it) => it.terms.isObserved) : this.options.isObserved();
  }

  /** Records a breach, and says whether it is enforced. */
  #refused(breach: Breach, endpoint: string, line?: string): boolean {
    const { code, reason, consequence } = breach;
    const isEnforced = !this.#isWaived(breach);
    const refused = { endpoint, code, reason, verdict: isEnforced ? 'refused' : 'observed' };
    const error = isEnforced && consequence !== 'none' ? breach.toError(endpoint, line) : undefined;
    for (const call of this.#calls.running) {
      call.noteRefusal(refused);
      call.failure ??= error;
    }
    const request = line && !this.#flows.mayBeIn(line) ? shownLine(line) : undefined;
    this.options.onRefusal(refused, consequence === 'stop' ? error : undefined, request);
    return isEnforced;
  }
}

/** Every request has these, and an argument may happen to equal one. `Host` was checked already. */
function isTelling([name, value]: Header): boolean {
  return !/^host$/i.test(name) && !(/^(?:accept|content-type)$/i.test(name) && USUAL.test(value));
}

function checkPlaceholders(bytes: Buffer, secrets: readonly HeldSecret[]): void {
  const secret = secrets.find(({ placeholder }) => bytes.includes(placeholder));
  if (secret) throw misplaced(secret);
}

function misplaced({ name }: HeldSecret): Breach {
  const reason = `it holds the placeholder of ${name} where that secret may not go`;
  const advice =
    'A client that follows a redirect may do this. ' +
    'Only if the real value is meant to go there, change the secret\'s "endpoints", "headers" or "query".';
  return new Breach('data_flow_violation', 'stop', reason, advice);
}
