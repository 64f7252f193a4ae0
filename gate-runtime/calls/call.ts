import { setTimeout as sleep } from 'node:timers/promises';
import type { Admitted } from '../../src/core/admission/admit.js';
import { otherMethod } from '../../src/core/admission/permit.js';
import { AcleError, asAcleError, type ErrorCode } from '../../src/core/errors/errors.js';
import { type Json, type JsonObject, own } from '../../src/core/json/json.js';
import {
  META_DENIAL,
  META_RECEIPT,
  metaText,
  withNote,
  withoutAcleMeta,
} from '../../src/core/mcp/acle-meta.js';
import type { Answer, Request } from '../../src/core/mcp/message.js';
import { paramsFor, withMeta } from '../../src/core/mcp/revision.js';
import { guardModes } from '../../src/core/policy/settings.js';
import { extendStream, nest, type Nested } from '../../src/core/receipt/receipt.js';
import type { EgressWindow } from '../guards/egress/guard.js';
import type { Attempt } from '../guards/egress/journal.js';
import { OutputGuard } from '../guards/output.js';
import type { Instance } from '../instances/instance.js';
import type { CallMonitor } from '../instances/monitors.js';
import { checkAttempts } from '../instances/violation.js';
import type { CallWatch } from '../instances/watch.js';
import type { CallFiles } from '../sandbox/call-files.js';
import type { Asker } from '../upstream/peer.js';
import type { RequestContext, ServingOptions } from './context.js';
import type { CallRecord } from './record.js';
import type { Relay } from './relay.js';

/** A server that is told to cancel gets this long to wind down before its endpoints close. */
const WIND_DOWN_MS = 2000;
const CUT_SHORT: readonly ErrorCode[] = ['cancelled', 'timeout', 'lease_revoked'];

export interface CallOptions extends ServingOptions {
  readonly relay: Relay;
  readonly shareInstances: boolean;
}

/** One admitted call, from its intent to its receipt, over however many requests it spans. */
export class Call {
  readonly output: OutputGuard;
  /** Set once the server has made a task of the call. */
  taskId: string | undefined;
  /** Set once it is a task, or has asked for input. */
  outlastsRequest = false;
  /** Told of the answer that the call keeps from its end on. */
  onResult: ((answer: Answer) => void) | undefined;
  /** What the gate adds to the call's answer. */
  note: string | undefined;
  readonly #monitor: CallMonitor | undefined;
  readonly #files: CallFiles | undefined;
  readonly #watch: CallWatch | undefined;
  #window: EgressWindow | undefined;
  readonly #egress = { contacted: new Set<string>(), attempts: new Array<Attempt>(), exact: true };
  #isTruncated: true | undefined;
  #stream: string | undefined;
  #upstream: Nested | undefined;
  #ending: Promise<Answer> | undefined;
  #wasForwarded = false;
  #revoked: AcleError | undefined;

  constructor(
    readonly admitted: Admitted<Instance>,
    private readonly record: CallRecord,
    private readonly options: CallOptions,
    private readonly onEnd: () => void,
  ) {
    this.output = new OutputGuard(options.trust.policy(), admitted.tool, admitted.boundary.risk);
    this.#monitor = admitted.instance.monitor(admitted);
    this.#files = admitted.instance.filesOf?.(admitted.arguments);
    this.#watch = admitted.instance.watch?.call(admitted.arguments);
    admitted.instance.uses += 1;
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  recordIntent(): Promise<void> {
    return this.record.intent();
  }

  /** Opens the call's endpoints. They stay open until {@link pause} or the end. */
  resume(): Promise<unknown> | undefined {
    if (this.hasEnded) return undefined;
    const { instance, boundary, tool } = this.admitted;
    const { policy, signed } = this.options.trust;
    const { egress } = guardModes(policy(), tool, boundary.risk);
    const declared = own(signed.manifest.tools, tool)?.endpoints ?? [];
    this.#window ??= instance.egress?.open(boundary.downstream, egress, declared);
    const [watched, locked] = [this.#monitor?.resume(), this.#files?.resume()];
    return locked || this.#watch ? Promise.all([watched, locked, this.#watch?.resume()]) : watched;
  }

  /** Closes them. @throws `egress_undeclared` if the server reached for any other meanwhile */
  async pause(): Promise<void> {
    const window = this.#window;
    this.#window = undefined;
    const seen = await window?.close();
    for (const endpoint of seen?.contacted ?? []) this.#egress.contacted.add(endpoint);
    this.#egress.attempts.push(...(seen?.attempts ?? []));
    this.#egress.exact &&= seen?.exact ?? true;
    this.#isTruncated ??= seen?.truncated;
    const breach = this.#monitor && (await this.#monitor.pause());
    const planted = this.#files && (await this.#files.pause());
    if (this.#egress.attempts.length > 0) checkAttempts(this.#egress.attempts);
    if (breach) throw breach.with({ ran: true });
    if (planted) throw planted.with({ ran: true });
  }

  /** Forwards one of the call's requests. What the server streams meanwhile is chained. */
  forward({ id, method, params = {} }: Request, context: RequestContext): Promise<Answer> {
    const { client, exchange, trace } = context;
    const { instance } = this.admitted;
    if (this.#revoked) return Promise.reject(this.#revoked);
    const emit = (message: Parameters<typeof exchange.emit>[0]): void => {
      // Only `tools/call` itself is chained: a task's requests may overlap, and so have no order.
      if (method === 'tools/call') this.#stream = extendStream(this.#stream, message);
      exchange.emit(message);
    };
    const [bare, carrier] = [withoutAcleMeta(params), trace?.carrier()];
    const sent = carrier ? withMeta(bare, carrier) : bare;
    const asker: Asker = {
      id,
      session: client,
      call: this,
      exchange,
      within: instance.gateKeys && this.#reach(),
      related: (message, answered) => {
        if (this.hasEnded || !this.#isUnchanged()) return;
        const route = { client, output: this.output, emit: answered ? undefined : emit };
        this.options.relay.related(instance, message, route);
      },
    };
    this.#wasForwarded = true;
    if (method === 'tools/call') return instance.call(this.admitted, sent, asker);
    return instance.request(otherMethod(method), sent, asker);
  }

  /** Guards an answer that leaves the call open. */
  interim(result: JsonObject): JsonObject {
    this.output.checkInterim(result);
    return this.output.screen(result);
  }

  /** Guards an `input_required`, which is chained like anything else that the call sends. */
  question(result: JsonObject): JsonObject {
    const params = this.interim(result);
    this.#stream = extendStream(this.#stream, { method: 'input_required', params });
    return params;
  }

  /** Guards the final answer and signs for it. A call ends once: later tries get that ending. */
  finish(answer: Answer): Promise<Answer> {
    return (this.#ending ??= this.#guard(answer).then(
      (guarded) => this.#succeed(guarded),
      (error: unknown) => this.#fail(asAcleError(error).with({ ran: true })),
    ));
  }

  /** Ends the call with a failure, which gets a receipt if the tool ran. */
  abort(error: unknown): Promise<Answer> {
    return (this.#ending ??= this.#fail(asAcleError(error)));
  }

  /** Ends the call because its lease was revoked, and tells the server to stop working on it. */
  async revoke(): Promise<void> {
    if (this.hasEnded) return;
    const { instance } = this.admitted;
    const why = 'The lease was revoked while the call ran, so the call was stopped.';
    const reason = (this.#revoked = new AcleError('lease_revoked', why, { ran: true }));
    const ending = this.abort(reason).catch(() => undefined);
    instance.cancel(this, reason);
    if (this.taskId !== undefined) {
      const params = paramsFor(instance.profile, { taskId: this.taskId });
      instance.request('tasks/cancel', params).catch(() => undefined);
    }
    await ending;
    // A server may ignore a cancellation. So it is stopped, unless that would end others' work.
    if (instance.uses === 0 && !this.options.shareInstances) await instance.end(reason, 'kill');
  }

  /** Every endpoint that this call may reach. */
  #reach(): string[] {
    const { endpoints = [] } = this.options.trust.signed.manifest.server ?? {};
    return [...endpoints, ...this.admitted.boundary.downstream];
  }

  /** Keeps an upstream gate's receipt for this call's own. */
  #nest(receipt: Json | undefined): void {
    const { gateKeys } = this.admitted.instance;
    if (gateKeys) this.#upstream ??= nest(receipt, this.record.request, gateKeys);
  }

  async #guard(answer: Answer): Promise<Answer> {
    this.#nest(metaText(answer.result ?? answer.error, META_RECEIPT));
    await this.pause();
    if (this.#stream !== undefined && !this.#isUnchanged()) throw changedMidCall();
    const { schemas, signed } = this.options.trust;
    const { tool, definition, principal } = this.admitted;
    if (answer.result) await schemas.prepareResult(tool, definition, answer.result, principal.id);
    const checked = answer.result && this.output.checkResult(schemas, definition, answer.result);
    const passed = checked ? { result: checked } : answer;
    const saved = this.#files ? await this.#files.finish(passed, signed.manifest.name) : passed;
    const noted = this.note === undefined ? saved : withNote(saved, this.note);
    const lacking = this.#watch && (await this.#watch.explain(noted, this.#egress));
    if (!lacking) return this.output.screenAnswer(noted);
    const { note, needs } = lacking;
    const { result, error } = this.output.screenAnswer(withNote(noted, note));
    const isNetwork = needs.length > 0 && needs.every(({ flag }) => flag === '--endpoint');
    const denial = { code: isNetwork ? 'egress_undeclared' : 'out_of_bounds', ran: true, needs };
    const told = withMeta(result ?? error, needs.length > 0 ? { [META_DENIAL]: denial } : {});
    return result ? { result: told } : { error: told };
  }

  async #succeed(answer: Answer): Promise<Answer> {
    const outcome = answer.result && answer.result['isError'] !== true ? 'ok' : 'tool_error';
    this.onResult?.(answer);
    const owed = this.admitted.boundary.receipt;
    const receipt = await this.#conclude(outcome, owed, answer).catch((error: unknown) => {
      throw asAcleError(error).with({ ran: true });
    });
    if (receipt === undefined) return answer;
    const signed = withMeta(answer.result ?? answer.error, { [META_RECEIPT]: receipt });
    return answer.result ? { result: signed } : { error: signed };
  }

  async #fail(cause: AcleError): Promise<never> {
    const ran = cause.ran ?? this.#wasForwarded;
    this.#nest(cause.details['receipt']);
    if (ran && CUT_SHORT.includes(cause.code)) {
      const window = this.#window;
      this.#window = undefined;
      this.#egress.exact = false;
      const ended = sleep(WIND_DOWN_MS, undefined, { ref: false }).then(() => window?.close());
      this.#monitor?.windDown(ended);
    }
    // A server that dies of a blocked connection has still tried to make it.
    const failure = await this.pause().then(() => cause, asAcleError);
    const lacking = this.#watch && (await this.#watch.explain(failure, this.#egress));
    const error = lacking
      ? new AcleError(failure.code, `${failure.message}\n${lacking.note}`, {
          ...failure.details,
          needs: lacking.needs,
        })
      : failure;
    const receipt = await this.#conclude(error.code, ran).catch((failure: unknown) => {
      throw asAcleError(failure).with({ ran });
    });
    throw error.with({ ran, receipt });
  }

  async #conclude(outcome: string, sign: boolean, answer?: Answer): Promise<string | undefined> {
    const { claim, instance } = this.admitted;
    instance.uses -= 1;
    if (this.taskId !== undefined) instance.forget(this);
    this.#monitor?.end();
    this.onEnd();
    this.output.report(this.options, { call: claim.call });
    const { contacted, attempts, exact } = this.#egress;
    const seen = {
      stream: this.#stream,
      egress: { contacted: [...contacted], attempts, exact, truncated: this.#isTruncated },
      ...this.#monitor?.facts(exact),
      findings: this.output.findings.map((finding) => ({ ...finding })),
      upstream: this.#upstream,
    };
    return this.record.outcome(outcome, sign, seen, answer);
  }

  #isUnchanged(): boolean {
    const { instance } = this.admitted;
    if (instance.isUnchanged()) return true;
    void instance.end(changedMidCall(), 'kill');
    return false;
  }
}

function changedMidCall(): AcleError {
  const why = 'The workload ended or changed in the middle of the call, so its output was dropped.';
  return new AcleError('workload_mismatch', why);
}
