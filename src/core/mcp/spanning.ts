import { digestJson } from '../json/digest.js';
import { isObject, type JsonObject, objectOf } from '../json/json.js';
import {
  type Answer,
  INVALID_PARAMS,
  METHOD_NOT_FOUND,
  MISSING_CAPABILITY,
  type Request,
  RpcError,
} from './message.js';
import { statedRevision, statelessProfile, TASKS_EXTENSION } from './revision.js';

/* One tool call may span several requests: as a task, or in rounds of `input_required`. */

/**
 * The id of the task that a call became. Only what the client will take for a task counts, so a
 * final result can't slip past the output guard by looking like one.
 */
export function createdTask(
  params: JsonObject,
  result: JsonObject | undefined,
): string | undefined {
  let task: JsonObject | undefined;
  if (statedRevision(params) !== undefined) task = result?.['resultType'] === 'task' ? result : {};
  else if (params['task'] !== undefined) task = objectOf(result?.['task']);
  return typeof task?.['taskId'] === 'string' ? task['taskId'] : undefined;
}

export function needsInput(params: JsonObject, result: JsonObject | undefined): boolean {
  return statedRevision(params) !== undefined && result?.['resultType'] === 'input_required';
}

/** What a server answers about a task that the caller does not have. */
export function noSuchTask({ method, params }: Request): RpcError {
  const stateless = statelessProfile(params);
  if (method === (stateless ? 'tasks/result' : 'tasks/update')) {
    return new RpcError(METHOD_NOT_FOUND, `This revision of MCP has no method ${method}.`);
  }
  if (stateless && !(TASKS_EXTENSION in objectOf(stateless.capabilities['extensions']))) {
    const data = { requiredCapabilities: { extensions: { [TASKS_EXTENSION]: {} } } };
    return new RpcError(MISSING_CAPABILITY, 'The client did not declare tasks.', data);
  }
  return new RpcError(INVALID_PARAMS, 'There is no such task.');
}

export function hasEnded(task: JsonObject): boolean {
  return ['completed', 'failed', 'cancelled'].some((status) => status === task['status']);
}

/** The call's answer, where a task's state holds it, as in the stateless era. */
export function answerInTask({ result, error }: JsonObject): Answer | undefined {
  if (isObject(result)) return { result };
  return isObject(error) ? { error } : undefined;
}

/** Whether a `tools/call` presents itself as the next round of an earlier one. */
export function isNextRound(params: JsonObject): boolean {
  return params['requestState'] !== undefined || params['inputResponses'] !== undefined;
}

/** Equal for a call and its next round only if tool, arguments and the server's state are. */
export function roundKey(params: JsonObject, stateFrom: JsonObject): string {
  return digestJson([
    params['name'] ?? null,
    digestJson(params['arguments'] ?? {}),
    stateFrom['requestState'] ?? null,
  ]);
}
