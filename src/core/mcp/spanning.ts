import { digestJson } from '../base/digest.js';
import { isObject, type JsonObject, objectOf } from '../base/json.js';
import type { Answer } from './message.js';

/* One tool call may span several requests: as a task, or in rounds of `input_required`. */

/** The id of the task that a server made in place of a result, in either era. */
export function createdTask(result: JsonObject | undefined): string | undefined {
  const task = result?.['resultType'] === 'task' ? result : objectOf(result?.['task']);
  return typeof task['taskId'] === 'string' ? task['taskId'] : undefined;
}

export function needsInput(result: JsonObject | undefined): result is JsonObject {
  return result?.['resultType'] === 'input_required';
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
    params['arguments'] ?? {},
    stateFrom['requestState'] ?? null,
  ]);
}
