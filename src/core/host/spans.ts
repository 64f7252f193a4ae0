import { LRUCache } from 'lru-cache';

import { asAcleError } from '../errors/errors.js';
import type { JsonObject } from '../json/json.js';
import type { Exchange } from '../mcp/conversation.js';
import { DEFAULT_LIMITS } from '../mcp/limits.js';
import type { Answer, Request } from '../mcp/message.js';
import { denialIn, toRpcError } from '../mcp/rpc-error.js';
import { answerInTask, createdTask, needsInput, noSuchTask, roundKey } from '../mcp/spanning.js';
import type { GateLink } from './gate-link.js';
import type { OpenCall } from './open-call.js';

const KEPT = { max: 10_000, ttl: DEFAULT_LIMITS.callSeconds * 1000 };

/** A Host's calls that outlast their request, so that each goes on under its own lease. */
export class Spans {
  readonly #tasks = new LRUCache<string, OpenCall>(KEPT);
  /** Equal calls may wait for input side by side. */
  readonly #waiting = new LRUCache<string, OpenCall[]>(KEPT);

  /** Keeps the call if this answer leaves it open, and otherwise checks its receipt. */
  settle(call: OpenCall, params: JsonObject, answer: Answer, link: GateLink): Answer {
    const { result } = answer;
    const task = createdTask(params, result);
    if (result && task !== undefined) {
      this.#tasks.set(taskKey(link, task), call);
      return { result: checkedState(call, result) };
    }
    if (result && needsInput(params, result)) {
      const key = roundKey(params, result);
      this.#waiting.set(key, [...(this.#waiting.get(key) ?? []), call]);
    } else {
      call.conclude(answer);
    }
    return answer;
  }

  /** The call that these params are the next round of. */
  resume(params: JsonObject): OpenCall | undefined {
    const key = roundKey(params, params);
    const calls = this.#waiting.get(key);
    if (calls?.length === 1) this.#waiting.delete(key);
    return calls?.pop();
  }

  /** A request about a task that a call of this client made. */
  async askOfTask(request: Request, link: GateLink, exchange: Exchange): Promise<Answer> {
    const call = this.#tasks.get(taskKey(link, request.params?.['taskId']));
    if (call === undefined) throw noSuchTask(request);
    const answer = await call.send(request, link, exchange);
    if (request.method === 'tasks/result') call.conclude(answer);
    else if (answer.result) return { result: checkedState(call, answer.result) };
    return answer;
  }

  /** A task's state in a notification. A result in it is passed on only with its receipt. */
  notified(state: JsonObject, link: GateLink): JsonObject {
    const call = this.#tasks.get(taskKey(link, state['taskId']));
    return call ? checkedState(call, state) : { ...state, result: undefined };
  }
}

function taskKey(link: GateLink, id: JsonObject[string]): string {
  return `${link.session ?? ''} ${typeof id === 'string' ? id : ''}`;
}

function checkedState(call: OpenCall, state: JsonObject): JsonObject {
  const answer = answerInTask(state);
  try {
    if (answer && !denialIn(answer.error)) call.conclude(answer);
    return state;
  } catch (error) {
    return { ...state, status: 'failed', result: undefined, error: toRpcError(asAcleError(error)) };
  }
}
