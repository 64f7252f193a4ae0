import { readmit } from '../../src/core/admission/admit.js';
import type { Trust } from '../../src/core/admission/context.js';
import { asAcleError } from '../../src/core/errors/errors.js';
import { isArray, type JsonObject, objectOf } from '../../src/core/json/json.js';
import { weightOf } from '../../src/core/json/large.js';
import type { Outlet } from '../../src/core/mcp/conversation.js';
import { Limits } from '../../src/core/mcp/limits.js';
import {
  type Answer,
  type Notification,
  type Request,
  toRpcError,
} from '../../src/core/mcp/message.js';
import { isStateless } from '../../src/core/mcp/revision.js';
import { answerInTask, hasEnded, noSuchTask } from '../../src/core/mcp/spanning.js';
import type { Client } from '../instances/client.js';
import type { Instance } from '../instances/instance.js';
import type { Call } from './call.js';
import type { RequestContext } from './context.js';
import { OpenCalls } from './open-calls.js';

interface Task {
  readonly call: Call;
  readonly client: Client;
}

/**
 * Calls that became tasks. However a task's result is fetched or announced, it leaves through
 * {@link Call.finish}, so it passes the same guards and gets the same receipt as any other.
 */
export class Tasks {
  readonly #byOwner: OpenCalls<Task>;
  readonly #byInstance = new WeakMap<Instance, Map<string, WeakRef<Task>>>();

  constructor(
    private readonly trust: Trust,
    limits: Limits,
    private readonly shareInstances: boolean,
  ) {
    this.#byOwner = new OpenCalls(limits);
  }

  /** Returns the guarded form of the result that announced the task. */
  async add(
    id: string,
    call: Call,
    created: JsonObject,
    context: RequestContext,
  ): Promise<JsonObject> {
    const { instance } = call.admitted;
    const task = { call, client: context.client };
    call.taskId = id;
    this.#byOwner.add(ownerKey(context, id), task);
    call.onResult = (answer) => this.#byOwner.addResult(task, weightOf(answer));
    const known = this.#byInstance.get(instance) ?? new Map<string, WeakRef<Task>>();
    if (known.size % 100 === 0) {
      for (const [other, ref] of known) if (ref.deref() === undefined) known.delete(other);
    }
    this.#byInstance.set(instance, known.set(id, new WeakRef(task)));
    return this.#guardState(call, created);
  }

  /** The caller's own task that a request names. */
  find({ params }: Request, context: RequestContext): Task | undefined {
    const taskId = params?.['taskId'];
    return typeof taskId === 'string' ? this.#byOwner.find(ownerKey(context, taskId)) : undefined;
  }

  async serve(request: Request, context: RequestContext): Promise<Answer> {
    const task = this.find(request, context);
    if (task === undefined) throw noSuchTask(request);
    const { call } = task;
    try {
      await readmit(context.caller, context.presented, call.admitted, this.trust);
      const answer = await call.forward(request, context);
      if (request.method === 'tasks/result') return await call.finish(answer);
      if (!answer.result) return call.output.screenAnswer(answer);
      return { result: await this.#guardState(call, answer.result) };
    } catch (error) {
      const failure = asAcleError(error).with({ ran: true });
      const fatal = failure.code === 'egress_undeclared' || !call.admitted.instance.isReady;
      if (fatal && !call.hasEnded) return call.abort(await reasonOfEnd(call, failure));
      throw failure;
    }
  }

  /** Narrows a `tasks/list` to the caller's own, with no result riding along. */
  own(result: JsonObject, context: RequestContext): JsonObject {
    const listed = isArray(result['tasks']) ? result['tasks'].map(objectOf) : [];
    const tasks = listed
      .filter(
        ({ taskId }) => typeof taskId === 'string' && this.#byOwner.find(ownerKey(context, taskId)),
      )
      .map((task) => ({ ...task, result: undefined, error: undefined }));
    return { ...result, tasks };
  }

  /** A task's new state, sent on `via` or else to the session that made the task. */
  notified(from: Instance, message: Request | Notification, via: Outlet | undefined): void {
    const { params = {} } = message;
    const { taskId } = params;
    const task =
      typeof taskId === 'string' ? this.#byInstance.get(from)?.get(taskId)?.deref() : undefined;
    if (task === undefined || (via && this.shareInstances)) return;
    this.#guardState(task.call, params).then(
      (guarded) => task.client.deliver({ ...message, params: guarded }, from, via),
      // The owner meets the same failure when it next asks.
      () => undefined,
    );
  }

  close(): Promise<void> {
    return this.#byOwner.close();
  }

  async #guardState(call: Call, state: JsonObject): Promise<JsonObject> {
    const answer = answerInTask(state);
    const bare = call.interim({ ...state, result: undefined, error: undefined });
    if (answer) {
      return call.finish(answer).then(
        (guarded) => ({ ...bare, ...guarded }),
        (error: unknown) => ({ ...bare, status: 'failed', error: toRpcError(error) }),
      );
    }
    if (!hasEnded(state)) return bare;
    // In the session era the result is still to be fetched. In the other, there will be none.
    if (isStateless(call.admitted.instance.profile)) {
      await call.finish({ error: { status: state['status'] } });
    } else {
      await call.pause();
    }
    return bare;
  }
}

function ownerKey({ caller, poolKey }: RequestContext, taskId: string): string {
  return `${caller.principal.id} ${poolKey.owner?.id ?? poolKey.profile.revision} ${taskId}`;
}

/** What ended the instance says more than the refusal that followed from it. */
async function reasonOfEnd({ admitted: { instance } }: Call, failure: Error): Promise<Error> {
  return instance.isReady ? failure : (await instance.ended).with({ ran: true });
}
