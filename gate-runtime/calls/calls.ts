import { setTimeout as sleep } from 'node:timers/promises';

import { admit, type Admitted, readmit } from '../../src/core/admission/admit.js';
import { leaseFacts } from '../../src/core/admission/check-lease.js';
import type { Instances } from '../../src/core/admission/context.js';
import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import { isObject, type JsonObject } from '../../src/core/json/json.js';
import { largeValue } from '../../src/core/json/large.js';
import { withoutNullArguments } from '../../src/core/manifest/pinned.js';
import { META_MANIFEST, metaText } from '../../src/core/mcp/acle-meta.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { type Answer, INVALID_PARAMS, type Request, RpcError } from '../../src/core/mcp/message.js';
import { createdTask, isNextRound, needsInput, roundKey } from '../../src/core/mcp/spanning.js';
import { BusyMap } from '../../src/core/platform/busy-map.js';
import { nextTurn } from '../../src/core/platform/turn.js';
import type { Replica } from '../fleet/replica.js';
import type { Instance } from '../instances/instance.js';
import type { Pool } from '../instances/pool.js';
import { Call, type CallOptions } from './call.js';
import type { RequestContext } from './context.js';
import { OpenCalls } from './open-calls.js';
import type { CallRecord } from './record.js';
import type { Tasks } from './tasks.js';

const REVOCATION_POLL_MS = 500;

export interface CallsOptions extends CallOptions {
  readonly limits: Limits;
  readonly pool: Pool;
  readonly tasks: Tasks;
  readonly openRecord: (admitted: Admitted<Instance>) => CallRecord;
  /** Only in a fleet. */
  readonly replica: Pick<Replica, 'hold'> | undefined;
}

/** `tools/call`: the only path by which a tool runs. */
export class Calls {
  /** Calls that answered `input_required`. */
  readonly #waiting: OpenCalls<{ call: Call }>;
  /** Those that were admitted and have not ended. */
  readonly #running = new BusyMap<string, Call>();
  #isClosed = false;

  constructor(private readonly options: CallsOptions) {
    this.#waiting = new OpenCalls(options.limits);
    void this.#watchRevocations();
  }

  get running(): number {
    return this.#running.size;
  }

  /** Whether a call is a task or waits for input, and so outlasts its first request. */
  get hasOpenCalls(): boolean {
    return this.#running.values().some((call) => call.outlastsRequest);
  }

  /** Whether a request is the next round of a call that waits here. */
  async awaits({ params: given = {} }: Request, context: RequestContext): Promise<boolean> {
    if (!isNextRound(given)) return false;
    const params = await this.#withoutNulls(given, context);
    return this.#waiting.find(waitingKey(context, roundKey(params, params))) !== undefined;
  }

  async serve(sent: Request, context: RequestContext): Promise<Answer> {
    const { params: given = {} } = sent;
    const kept = this.#withoutNulls(given, context);
    const params = kept instanceof Promise ? await kept : kept;
    const request = params === given ? sent : { ...sent, params };
    const resumed = isNextRound(params) ? await this.#resume(params, context) : undefined;
    const call = resumed ?? (await this.#admit(params, context));
    let answer: Answer;
    try {
      context.trace?.begin('intent');
      if (!resumed) await call.recordIntent();
      context.trace?.begin('execute');
      await call.resume();
      answer = await call.forward(request, context);
    } catch (error) {
      return call.abort(resumed ? asAcleError(error).with({ ran: true }) : error);
    }
    context.trace?.begin('result');
    call.note ??= context.client.takeCrashNote();
    const task = createdTask(params, answer.result);
    if (!answer.result || (task === undefined && !needsInput(params, answer.result))) {
      return call.finish(answer);
    }
    call.outlastsRequest = true;
    try {
      await this.#hold(task ?? roundKey(params, answer.result), context);
      if (task !== undefined)
        return { result: await this.options.tasks.add(task, call, answer.result, context) };
      await call.pause();
      const result = call.question(answer.result);
      this.#waiting.add(waitingKey(context, roundKey(params, result)), { call });
      return { result };
    } catch (error) {
      return call.abort(asAcleError(error).with({ ran: true }));
    }
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.#waiting.close();
  }

  /** A Host has done this itself, and expects a receipt for the very arguments that it sent. */
  #withoutNulls(
    given: JsonObject,
    { presented }: RequestContext,
  ): JsonObject | Promise<JsonObject> {
    const isFromHost = (presented.lease ?? metaText(given, META_MANIFEST)) !== undefined;
    if (isFromHost) return given;
    const { manifest } = this.options.trust.signed;
    if (!largeValue(given['arguments'])) return withoutNullArguments(given, manifest);
    return import('./null-arguments.js').then((it) => it.leaveOutNulls(given, manifest));
  }

  /** Asks the ledger, because another process or replica may have taken the revocation. */
  async #watchRevocations(): Promise<void> {
    const { ledger, signed } = this.options.trust;
    const check = async (call: Call): Promise<void> => {
      const { lease } = call.admitted;
      if (lease && (await ledger.revocationOf(signed.manifest.name, leaseFacts(lease.claims)))) {
        await call.revoke();
      }
    };
    while (!this.#isClosed) {
      // A ledger that is away denies new calls. It is no reason to end one that was admitted.
      await Promise.allSettled(this.#running.values().map(check));
      await sleep(REVOCATION_POLL_MS, undefined, { ref: false });
    }
  }

  /** In a fleet, a lease or a session leads back to this replica. Other open calls need a note. */
  async #hold(taskOrRound: string, { caller, presented, client }: RequestContext): Promise<void> {
    if (presented.lease !== undefined || client.hasSession) return;
    const { replica, trust, limits } = this.options;
    const call = [trust.urls[0], caller.principal.id, taskOrRound] as const;
    await replica?.hold(call, limits.callSeconds * 1000);
  }

  async #admit(params: JsonObject, context: RequestContext): Promise<Call> {
    const { caller, presented, poolKey, client, trace } = context;
    const { name: tool } = params;
    const args = params['arguments'] ?? {};
    if (typeof tool !== 'string' || !isObject(args)) {
      throw new RpcError(INVALID_PARAMS, 'tools/call takes a name and an object of arguments.');
    }
    const { options } = this;
    const { pool } = options;
    await nextTurn();
    // Before anything is used up for a call that could not be logged.
    options.audit.check();
    client.reportLoss();
    const lend = options.userSecrets && (await options.userSecrets.of(caller.principal));
    let obtained: Instance | undefined;
    const instances: Instances<Instance> = {
      leased: (id) => pool.leased(poolKey, id),
      obtain: async (name) => (obtained = await pool.obtain(poolKey, name)),
    };
    try {
      // No spread: on Node 20, adding to one takes longer than most checks.
      const { body, arrivedAt, host } = presented;
      const lease = context.leaseFor ? await context.leaseFor(tool, args) : presented.lease;
      const manifest = metaText(params, META_MANIFEST);
      const call = { body, lease, arrivedAt, host, tool, arguments: args, manifest };
      const admitted = await admit(caller, call, instances, options.trust, trace);
      const instance = client.use(admitted.instance);
      lend?.(instance);
      client.noteCall(instance);
      const running = new Call(admitted, options.openRecord(admitted), options, () => {
        this.#running.delete(admitted.claim.call);
        pool.release(instance, 'used');
      });
      this.#running.set(admitted.claim.call, running);
      return running;
    } catch (error) {
      if (obtained) pool.release(obtained, 'unused');
      throw error;
    }
  }

  /** Input with no state to go with it may just as well open a new call. */
  async #resume(params: JsonObject, context: RequestContext): Promise<Call | undefined> {
    const key = waitingKey(context, roundKey(params, params));
    const waiting = this.#waiting.find(key);
    if (waiting === undefined && params['requestState'] === undefined) return undefined;
    if (waiting)
      await readmit(context.caller, context.presented, waiting.call.admitted, this.options.trust);
    // Taken only now, and in one step, so that a round runs once and a refused one costs nothing.
    if (waiting && this.#waiting.take(key, waiting)) return waiting.call;
    const cause = 'No call with this tool, these arguments and this lease is waiting for input.';
    throw new AcleError('out_of_bounds', `${cause} A next round can change none of them.`);
  }
}

function waitingKey({ caller, presented }: RequestContext, round: string): string {
  return `${caller.principal.id} ${presented.lease ?? ''} ${round}`;
}
